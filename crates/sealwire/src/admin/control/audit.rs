//! The log requests as commands. Only the form of their answers on the socket is here.

use sealwire_log::{Filter, Row};
use sealwire_proto::cbor::Wire;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::{Command, Host, Output};
use crate::audit::requests::{
    Count, Follow, LogRequest, Matches, Prove, Query, RelatedTasks, ShowHead, ShowTask,
};
use crate::model::runtime::blocking;
use crate::{Digest, Result};

/// Large enough that opening the log again for each page costs little beside it.
const PAGE_BYTES: usize = 8 << 20;
const FOLLOW_ROWS: usize = 1024;

/// Some of a query's rows. The log is free between pages, so a reader that is slow, or that runs a
/// command for each row, holds nobody up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    /// Each [`Row`] as a line of JSON. Reading one back checks its identities again, which costs far
    /// more than the query.
    pub rows: String,
    /// Asks for the rest.
    pub next: Option<Query>,
}

impl Page {
    fn first(matches: Matches, filter: Filter) -> Result<Self> {
        let mut rows = String::new();
        for (count, row) in (1..).zip(matches.rows) {
            let row = row?;
            rows += &json_line(&row);
            if rows.len() >= PAGE_BYTES {
                let limit = filter.limit.map(|limit| limit - count);
                let filter = Filter { after: Some(row.position), limit, ..filter };
                return Ok(Self { rows, next: Some(Query { filter, size: Some(matches.end) }) });
            }
        }
        Ok(Self { rows, next: None })
    }
}

fn json_line(row: &Row) -> String {
    serde_json::to_string(row).expect("a row is JSON") + "\n"
}

impl Command for Query {
    const NAME: &str = <Self as LogRequest>::NAME;
    type Item = Page;

    async fn run(self, host: &mut Host, output: Output<Page>) -> Result<()> {
        let filter = self.filter.clone();
        let matches = host.ask(self).await?;
        output.send(blocking(move || Page::first(matches, filter)).await?).await
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FollowNews {
    /// Lines of JSON.
    Rows(String),
    /// The last item.
    GoOn { from: u64, is_running: bool },
}

impl Command for Follow {
    const NAME: &str = <Self as LogRequest>::NAME;
    type Item = FollowNews;

    async fn run(self, host: &mut Host, output: Output<FollowNews>) -> Result<()> {
        let Matches { rows, end } = host.ask(self).await?;
        let is_running = host.running().is_some();
        blocking(move || {
            let mut lines = rows.map(|row| Ok(json_line(&row?))).peekable();
            while lines.peek().is_some() {
                let text = lines.by_ref().take(FOLLOW_ROWS).collect::<Result<_>>()?;
                output.blocking_send(FollowNews::Rows(text))?;
            }
            output.blocking_send(FollowNews::GoOn { from: end, is_running })
        })
        .await
    }
}

impl Command for Count {
    const NAME: &str = <Self as LogRequest>::NAME;
    const IS_SLOW: bool = true;
    type Item = (Vec<Option<String>>, u64);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        for count in host.ask(self).await? {
            output.send(count).await?;
        }
        Ok(())
    }
}

impl Command for ShowHead {
    const NAME: &str = <Self as LogRequest>::NAME;
    /// The head is a signed note.
    type Item = (String, Vec<Digest>);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let (head, proof) = host.ask(self).await?;
        output.send((head.note(), proof)).await
    }
}

impl Command for Prove {
    const NAME: &str = <Self as LogRequest>::NAME;
    type Item = String;

    async fn run(self, host: &mut Host, output: Output<String>) -> Result<()> {
        let text = host.ask(self).await?.to_string();
        output.send(text).await
    }
}

impl Command for ShowTask {
    const NAME: &str = <Self as LogRequest>::NAME;
    const IS_SLOW: bool = true;
    type Item = ByteBuf;

    async fn run(self, host: &mut Host, output: Output<ByteBuf>) -> Result<()> {
        let excerpt = host.ask(self).await?;
        output.send(blocking(move || Ok(ByteBuf::from(excerpt.encode()))).await?).await
    }
}

impl Command for RelatedTasks {
    const NAME: &str = <Self as LogRequest>::NAME;
    const IS_SLOW: bool = true;
    type Item = Vec<Uuid>;

    async fn run(self, host: &mut Host, output: Output<Vec<Uuid>>) -> Result<()> {
        output.send(host.ask(self).await?).await
    }
}

/// Has a running node sign all that it has logged. Where none runs it opens nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sign;

impl Command for Sign {
    const NAME: &str = "sign";
    type Item = ();

    async fn run(self, host: &mut Host, output: Output<()>) -> Result<()> {
        if let Some(node) = host.running() {
            node.head().await?;
        }
        output.send(()).await
    }
}
