//! The log requests as commands. Only the form of their answers on the socket is here.

use sealwire_log::{Filter, Omissions, Row};
use sealwire_proto::cbor::Wire;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::{Command, Host, Output};
use crate::audit::requests::{
    Count, Counts, Follow, LogRequest, Matches, NameTask, Prove, Query, RelatedTasks, ShowHead,
    ShowTask,
};
use crate::audit::{self, Local};
use crate::model::runtime::blocking;
use crate::{Digest, Position, Result};

/// Large enough that opening the log again for each page costs little beside it.
const PAGE_BYTES: usize = 8 << 20;
const FOLLOW_BYTES: usize = 1 << 20;

/// Some of a query's rows. The log is free between pages, so a reader that is slow, or that runs a
/// command for each row, holds nobody up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    /// Each [`Row`] as a line of JSON. Reading one back checks its identities again, which costs far
    /// more than the query.
    pub rows: String,
    /// Asks for the rest.
    pub next: Option<Query>,
    /// Of the entries that this page covers.
    pub omissions: Omissions,
}

impl Page {
    fn first(mut matches: Matches, filter: Filter) -> Result<Self> {
        let mut rows = String::new();
        let mut next = None;
        for (count, row) in (1..).zip(&mut matches.rows) {
            let row = row?;
            rows += &json_line(&row);
            if rows.len() >= PAGE_BYTES {
                let limit = filter.limit.map(|limit| limit - count);
                let filter = Filter { after: Some(row.position), limit, ..filter };
                next = Some(Query { filter, size: Some(matches.end) });
                break;
            }
        }
        Ok(Self { rows, next, omissions: matches.rows.omissions() })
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
    GoOn { from: u64, is_running: bool, omissions: Omissions },
}

impl Command for Follow {
    const NAME: &str = <Self as LogRequest>::NAME;
    type Item = FollowNews;

    async fn run(self, host: &mut Host, output: Output<FollowNews>) -> Result<()> {
        let Matches { mut rows, end } = host.ask(self).await?;
        let is_running = host.running().is_some();
        blocking(move || {
            let mut text = String::new();
            for row in &mut rows {
                text += &json_line(&row?);
                if text.len() >= FOLLOW_BYTES {
                    output.blocking_send(FollowNews::Rows(std::mem::take(&mut text)))?;
                }
            }
            if !text.is_empty() {
                output.blocking_send(FollowNews::Rows(text))?;
            }
            output.blocking_send(FollowNews::GoOn {
                from: end,
                is_running,
                omissions: rows.omissions(),
            })
        })
        .await
    }
}

impl Command for Count {
    const NAME: &str = <Self as LogRequest>::NAME;
    const IS_SLOW: bool = true;
    type Item = Counts;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        output.send(host.ask(self).await?).await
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

impl Command for NameTask {
    const NAME: &str = <Self as LogRequest>::NAME;
    type Item = Option<String>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        output.send(host.ask(self).await?).await
    }
}

/// Yields one envelope's [`Details`](crate::audit::Details), with its payloads.
#[derive(Debug, Serialize, Deserialize)]
pub struct Show {
    pub position: Position,
    /// Otherwise they are text for a person.
    pub as_json: bool,
}

impl Command for Show {
    const NAME: &str = "show";
    type Item = String;

    async fn run(self, host: &mut Host, output: Output<String>) -> Result<()> {
        if let Some(node) = host.running() {
            // So that the envelope is under a signed head.
            node.head().await?;
        }
        let reader = host.reader().await?;
        let log = Local::through(host.directory(), reader)?.shared();
        let names = audit::names(std::slice::from_ref(&log), host.directory().config()?.peers);
        let filter = Filter { payloads: true, ..Filter::default() };
        let show = move || {
            let details = audit::show(&log, self.position, &filter, &[], &names)?;
            Ok(match self.as_json {
                true => serde_json::to_string(&details).expect("they are JSON"),
                false => details.to_text(&names),
            })
        };
        output.send(blocking(show).await?).await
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
