//! Commands that count, follow, prove, erase and archive.

use std::path::PathBuf;

use sealwire_log::internal::ReaderExt;
use sealwire_log::{Erasure, Filter, Follower, LogError, Reader};
use sealwire_proto::cbor::Wire;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use super::{Command, Host, Output};
use crate::audit::{self, Archived, Erased, Evidence, Group, Local, Source, Subject};
use crate::model::runtime::blocking;
use crate::{Digest, Error, Position, Result, Time};

/// Yields how many envelopes meet a filter, for each combination of values.
#[derive(Debug, Serialize, Deserialize)]
pub struct Count(pub Filter, pub Vec<Group>);

impl Command for Count {
    const NAME: &str = "count";
    const IS_SLOW: bool = true;
    type Item = (Vec<Option<String>>, u64);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let reader = host.reader().await?;
        blocking(move || {
            let counts = audit::count(reader.query(&self.0).map(|row| Ok(row?)), &self.1)?;
            counts.into_iter().try_for_each(|count| output.blocking_send(count))
        })
        .await
    }
}

/// Yields the rows that have come to meet a filter since entry `from`. With none it yields no rows,
/// only where to begin.
#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    pub filter: Filter,
    pub from: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FollowNews {
    /// Lines of JSON.
    Rows(String),
    /// The last item.
    GoOn { from: u64, is_running: bool },
}

impl Command for Follow {
    const NAME: &str = "follow";
    type Item = FollowNews;

    async fn run(self, host: &mut Host, output: Output<FollowNews>) -> Result<()> {
        let (reader, is_running) = (host.reader().await?, host.running().is_some());
        blocking(move || {
            let mut follower = Follower::new(self.filter, self.from.unwrap_or(reader.size()));
            let mut rows =
                self.from.map(|_| follower.poll(&reader)).into_iter().flatten().peekable();
            while rows.peek().is_some() {
                let line = |row| serde_json::to_string(&row).expect("a row is JSON") + "\n";
                let lines = rows.by_ref().take(1024).map(|row| row.map(line));
                output.blocking_send(FollowNews::Rows(lines.collect::<Result<_, _>>()?))?;
            }
            output.blocking_send(FollowNews::GoOn { from: follower.next, is_running })
        })
        .await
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

/// A reader whose kept head covers all that was logged. It needs the key only after a crash. Of a
/// node on another machine, it has the last head that was kept.
async fn signed_reader(host: &mut Host) -> Result<Reader> {
    let reader = host.reader().await?;
    let is_signed = reader.head().is_some_and(|head| head.size >= reader.size());
    if host.is_read_only() || host.running().is_none() && is_signed {
        return Ok(reader);
    }
    let node = host.node().await?;
    node.head().await?;
    node.reader().await
}

/// Yields the log's head as a signed note, with the proof that it extends the head of this size.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShowHead(pub u64);

impl Command for ShowHead {
    const NAME: &str = "head";
    type Item = (String, Vec<Digest>);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let reader = signed_reader(host).await?;
        let head = reader.head().ok_or(LogError::Closed)?;
        if self.0 > head.size {
            let (asked, size) = (self.0, head.size);
            return Err(Error::Invalid(format!(
                "the log has {size} entries, so it does not extend {asked}"
            )));
        }
        let proof = reader.prove_consistency(self.0, head.size).map_err(LogError::from)?;
        output.send((head.note(), proof)).await
    }
}

/// Yields the text of [`Evidence::prove`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Prove {
    pub position: Position,
    pub with_payload: bool,
}

impl Command for Prove {
    const NAME: &str = "prove";
    type Item = String;

    async fn run(self, host: &mut Host, output: Output<String>) -> Result<()> {
        let reader = signed_reader(host).await?;
        let proof = blocking(move || Evidence::prove(&reader, self.position, self.with_payload));
        output.send(proof.await?.to_string()).await
    }
}

/// Yields the encoding of [`Source::excerpt`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShowTask {
    pub task: Subject,
    pub with_payloads: bool,
}

impl Command for ShowTask {
    const NAME: &str = "task";
    const IS_SLOW: bool = true;
    type Item = ByteBuf;

    async fn run(self, host: &mut Host, output: Output<ByteBuf>) -> Result<()> {
        let log = Local::of(&host.node().await?);
        let excerpt = blocking(move || Ok(log.excerpt(&self.task, self.with_payloads)?.encode()));
        output.send(ByteBuf::from(excerpt.await?)).await
    }
}

/// Yields [`Source::related_tasks`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RelatedTasks(pub Subject);

impl Command for RelatedTasks {
    const NAME: &str = "related";
    const IS_SLOW: bool = true;
    type Item = Vec<Uuid>;

    async fn run(self, host: &mut Host, output: Output<Vec<Uuid>>) -> Result<()> {
        let log = Local::of(&host.node().await?);
        output.send(blocking(move || log.related_tasks(&self.0)).await?).await
    }
}

/// See [`Node::erase`](crate::Node::erase).
#[derive(Debug, Serialize, Deserialize)]
pub struct Erase(pub Erasure);

impl Command for Erase {
    const NAME: &str = "erase";
    const IS_SLOW: bool = true;
    type Item = Erased;

    async fn run(self, host: &mut Host, output: Output<Erased>) -> Result<()> {
        output.send(host.node().await?.erase(self.0).await?).await
    }
}

/// See [`Node::archive`](crate::Node::archive). The node's process reads the path.
#[derive(Debug, Serialize, Deserialize)]
pub struct Archive {
    pub to: PathBuf,
    pub before: Option<Time>,
}

impl Command for Archive {
    const NAME: &str = "archive";
    const IS_SLOW: bool = true;
    type Item = Archived;

    async fn run(self, host: &mut Host, output: Output<Archived>) -> Result<()> {
        let before = self.before.unwrap_or(Time::NEVER);
        output.send(host.node().await?.archive(self.to, before).await?).await
    }
}
