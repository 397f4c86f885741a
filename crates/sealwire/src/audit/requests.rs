//! What can be asked of one log. Each request is answered here, whoever asks: a reader of the
//! directory, a command on the control socket, or a remote auditor. Those check access and encode.

use sealwire_log::internal::{Omitted, ReaderExt, TaskNames};
use sealwire_log::{Filter, Follower, LogError, Omissions, Reader, Row};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::excerpt::{self, Excerpt, Subject};
use super::{Evidence, Group, Rows};
use crate::model::runtime::blocking;
use crate::{Digest, Error, Head, Node, Position, Result};

/// A question about a log. Answering it changes nothing.
pub(crate) trait LogRequest: Send + Sized + 'static {
    /// Its name on the control socket.
    const NAME: &'static str;
    /// Whether it proves something, so that the log should first be signed to its end.
    const NEEDS_HEAD: bool = false;
    type Answer: Send + 'static;

    /// It blocks.
    fn answer(self, log: &Snapshot) -> Result<Self::Answer>;

    async fn ask(self, node: &Node) -> Result<Self::Answer> {
        let log = Snapshot::of_node(node, Self::NEEDS_HEAD).await?;
        blocking(move || self.answer(&log)).await
    }
}

/// A log, and its size when it was asked. The reader may go on growing.
pub(crate) struct Snapshot {
    pub reader: Reader,
    pub size: u64,
}

impl Snapshot {
    pub fn new(reader: Reader) -> Self {
        Self { size: reader.size(), reader }
    }

    pub async fn of_node(node: &Node, needs_head: bool) -> Result<Self> {
        if !needs_head {
            return Ok(Self::new(node.reader().await?));
        }
        let size = node.head().await?.size;
        Ok(Self { reader: node.reader().await?, size })
    }

    pub fn is_signed(&self) -> bool {
        self.reader.head().is_some_and(|head| head.size >= self.size)
    }
}

/// The rows that a [`Query`] or a [`Follow`] found.
pub(crate) struct Matches {
    pub rows: Rows,
    /// The first entry that was not looked at.
    pub end: u64,
}

/// The envelopes that meet a filter.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    pub(crate) filter: Filter,
    /// The log's size at the first page. What is logged later is left out.
    pub(crate) size: Option<u64>,
}

impl Query {
    /// Over all that is logged when it is asked.
    pub fn new(filter: Filter) -> Self {
        Self { filter, size: None }
    }
}

impl LogRequest for Query {
    const NAME: &str = "query";
    type Answer = Matches;

    fn answer(self, log: &Snapshot) -> Result<Matches> {
        let end = self.size.unwrap_or(log.size);
        let omitted = Omitted::default();
        let rows = log.reader.query_into(&self.filter, omitted.clone()).map(|row| Ok(row?));
        let rows = rows.take_while(
            move |row| !matches!(row, Ok(Row { position, .. }) if position.entry() >= end),
        );
        Ok(Matches { rows: Rows::new(rows, omitted), end })
    }
}

/// The envelopes that have come to meet a filter since some entry.
#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    /// Its limit is ignored.
    pub filter: Filter,
    /// With none, the answer has no rows, and says only where to begin.
    pub from: Option<u64>,
}

impl LogRequest for Follow {
    const NAME: &str = "follow";
    type Answer = Matches;

    fn answer(self, log: &Snapshot) -> Result<Matches> {
        let Some(from) = self.from else {
            return Ok(Matches {
                rows: Rows::new(std::iter::empty(), Omitted::default()),
                end: log.size,
            });
        };
        let mut follower = Follower::new(self.filter, from);
        let rows = follower.poll(&log.reader).map(|row| Ok(row?));
        Ok(Matches { rows: Rows::new(rows, follower.omitted), end: follower.next })
    }
}

/// How many envelopes meet a filter, for each combination of values.
#[derive(Debug, Serialize, Deserialize)]
pub struct Count(pub Filter, pub Vec<Group>);

/// What a [`Count`] found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    /// Each combination of values, with its count.
    pub counts: Vec<(Vec<Option<String>>, u64)>,
    pub omissions: Omissions,
}

impl LogRequest for Count {
    const NAME: &str = "count";
    type Answer = Counts;

    fn answer(self, log: &Snapshot) -> Result<Self::Answer> {
        let Self(filter, groups) = self;
        let mut rows = Query::new(Group::narrow(filter, &groups)).answer(log)?.rows;
        let counts = super::count(&mut rows, &groups)?.into_iter().collect();
        Ok(Counts { counts, omissions: rows.omissions() })
    }
}

/// The log's signed head, with the proof that it extends the head of this size.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShowHead(pub u64);

impl LogRequest for ShowHead {
    const NAME: &str = "head";
    const NEEDS_HEAD: bool = true;
    type Answer = (Head, Vec<Digest>);

    fn answer(self, log: &Snapshot) -> Result<Self::Answer> {
        let Self(earlier) = self;
        let head = log.reader.head().ok_or(LogError::Closed)?;
        if earlier > head.size {
            let size = head.size;
            return Err(Error::Invalid(format!(
                "the log has {size} entries, so it does not extend {earlier}"
            )));
        }
        let proof = log.reader.prove_consistency(earlier, head.size).map_err(LogError::from)?;
        Ok((head, proof))
    }
}

/// The proof that an envelope or an entry is in the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prove {
    /// Where it is.
    pub position: Position,
    /// Whether the proof discloses the payload.
    pub with_payload: bool,
}

impl LogRequest for Prove {
    const NAME: &str = "prove";
    const NEEDS_HEAD: bool = true;
    type Answer = Evidence;

    fn answer(self, log: &Snapshot) -> Result<Evidence> {
        Evidence::prove(&log.reader, self.position, self.with_payload)
    }
}

/// One task's envelopes, with the proof that they are in the log.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShowTask {
    pub task: Subject,
    pub with_payloads: bool,
}

impl LogRequest for ShowTask {
    const NAME: &str = "task";
    const NEEDS_HEAD: bool = true;
    type Answer = Excerpt;

    fn answer(self, log: &Snapshot) -> Result<Excerpt> {
        excerpt::of_task(&log.reader, &self.task, self.with_payloads, log.size)
    }
}

/// The tasks that caused an envelope of this one, or that one of its requests caused.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RelatedTasks(pub Subject);

impl LogRequest for RelatedTasks {
    const NAME: &str = "related";
    type Answer = Vec<Uuid>;

    fn answer(self, log: &Snapshot) -> Result<Vec<Uuid>> {
        excerpt::related_tasks(&log.reader, &self.0)
    }
}

/// The name that this log has for a task.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NameTask(pub Uuid);

impl LogRequest for NameTask {
    const NAME: &str = "task-name";
    type Answer = Option<String>;

    fn answer(self, log: &Snapshot) -> Result<Option<String>> {
        Ok(TaskNames::new(log.reader.clone()).get(self.0)?)
    }
}
