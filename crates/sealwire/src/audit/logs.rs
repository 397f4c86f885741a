//! Many logs as one: their rows in the order of their clocks, and all that they call things.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::sync::Arc;

use sealwire_log::internal::{Omitted, TaskNames};
use sealwire_log::{Filter, Omissions, Row};
use sealwire_proto::cache::Cache;
use serde::Serialize;
use uuid::Uuid;

use super::{Rows, Source};
use crate::{Aliases, Identity, Result};

/// The names that are remembered from rows, for the rows of other logs.
const SEEN_NAMES_MAX: usize = 100_000;

/// A row, with whose log it is from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// The log's owner.
    pub node: Option<Identity>,
    /// The envelope.
    #[serde(flatten)]
    pub row: Row,
}

/// Gives rows the names of their tasks, from their originators' logs among some sources. It sees the
/// names that a log had when it was first asked.
pub struct Names {
    sources: Vec<(Identity, Arc<dyn Source>, Option<TaskNames>)>,
    seen: Cache<Uuid, String>,
}

impl Names {
    /// It reads nothing yet.
    pub fn new(sources: &[Arc<dyn Source>]) -> Self {
        let local = sources.iter().filter(|source| source.as_local().is_some());
        let sources = local.filter_map(|it| Some((it.owner()?, it.clone(), None))).collect();
        Self { sources, seen: Cache::new(SEEN_NAMES_MAX) }
    }

    /// Sets `task_name`, if any of the logs has it.
    pub fn fill(&mut self, row: &mut Row) -> Result<()> {
        let Some(task) = row.task else { return Ok(()) };
        let seen = self.seen.get(&task);
        let is_seen = seen.is_some();
        row.task_name = row.task_name.take().or(seen);
        for (owner, source, names) in &mut self.sources {
            let Some(local) = source.as_local() else { continue };
            if row.task_name.is_none() && row.originator == Some(*owner) {
                let names = match names {
                    Some(names) => names,
                    None => names.insert(TaskNames::new(local.reader()?)),
                };
                row.task_name = names.get(task)?;
            }
        }
        if let Some(name) = row.task_name.as_ref().filter(|_| !is_seen) {
            self.seen.insert(task, name.clone(), 1);
        }
        Ok(())
    }
}

/// The rows of many logs, oldest first. Taking the next one blocks.
pub struct Merged {
    logs: Vec<Log>,
    names: Option<Names>,
    remaining: u64,
}

struct Log {
    name: String,
    owner: Option<Identity>,
    rows: Peekable<Rows>,
    omitted: Omitted,
}

/// The envelopes in all `sources` that meet `filter`, in the order of their clocks. An envelope comes
/// once for each node that logged it, however many copies of that node's log are given.
pub fn query(sources: &[Arc<dyn Source>], filter: &Filter) -> Result<Merged> {
    let open = |source: &Arc<dyn Source>| {
        let rows = source.rows(filter)?;
        let omitted = rows.omitted.clone();
        Ok(Log { name: source.name(), owner: source.owner(), rows: rows.peekable(), omitted })
    };
    Ok(Merged {
        logs: sources.iter().map(open).collect::<Result<_>>()?,
        names: (!filter.without_names).then(|| Names::new(sources)),
        remaining: filter.limit.unwrap_or(u64::MAX),
    })
}

impl Merged {
    /// Each source's name, with why its rows so far may not be all. Whole ones are left out.
    pub fn omissions(&self) -> Vec<(String, Omissions)> {
        notable(self.all_omissions())
    }

    pub(super) fn all_omissions(&self) -> Vec<(String, Omissions)> {
        self.logs.iter().map(|log| (log.name.clone(), log.omitted.get())).collect()
    }

    /// Its [omissions](Self::omissions) in sentences.
    pub fn warnings(&self) -> Vec<String> {
        warnings(self.omissions())
    }
}

/// Those that are worth telling. An argument that any log has was not misspelt.
pub(super) fn notable(mut all: Vec<(String, Omissions)>) -> Vec<(String, Omissions)> {
    if all.iter().any(|(_, omissions)| omissions.has_arguments == Some(true)) {
        all.iter_mut().for_each(|(_, omissions)| omissions.has_arguments = None);
    }
    all.retain(|(_, omissions)| !omissions.is_empty());
    all
}

/// Each log's omissions in sentences, after its name.
pub(super) fn warnings(omissions: impl IntoIterator<Item = (String, Omissions)>) -> Vec<String> {
    let sentences = |(name, omissions): (String, Omissions)| {
        omissions.warnings().into_iter().map(move |warning| format!("{name}: {warning}"))
    };
    omissions.into_iter().flat_map(sentences).collect()
}

impl Iterator for Merged {
    type Item = Result<Found>;

    /// An error comes before any row.
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let heads = self.logs.iter_mut().enumerate().filter_map(|(index, log)| {
            // Copies of one log then come to each envelope together.
            let head = log.rows.peek()?.as_ref().ok();
            Some((head.map(|row| (row.time, log.owner, row.position)), index))
        });
        let (_, first) = heads.min()?;
        let node = self.logs[first].owner;
        let mut row = match self.logs[first].rows.next()? {
            Ok(row) => row,
            Err(error) => return Some(Err(error)),
        };
        for (index, log) in self.logs.iter_mut().enumerate() {
            let is_copy = |other: &Result<Row>| {
                other
                    .as_ref()
                    .is_ok_and(|it| (it.position, it.digest) == (row.position, row.digest))
            };
            if index != first
                && log.owner == node
                && let Some(Ok(copy)) = log.rows.next_if(is_copy)
            {
                row = std::cmp::max_by_key(copy, row, knowledge);
            }
        }
        let named = self.names.as_mut().map_or(Ok(()), |names| names.fill(&mut row));
        Some(named.map(|()| Found { node, row }))
    }
}

/// Of two copies of a log, the later knows more of what became of an envelope.
fn knowledge(row: &Row) -> impl Ord + use<> {
    (row.outcome.is_some(), row.verdict.is_some(), row.loss.is_some(), row.payload.is_some())
}

/// `known`, with a name for each source's owner after its file, and then the names in the sources'
/// own settings. A name that they give to different identities is left out.
pub fn names(sources: &[Arc<dyn Source>], mut known: Aliases) -> Aliases {
    let local = || sources.iter().filter_map(|source| source.as_local());
    // A directory is named after its node more often than an export is.
    let mut labelled = Vec::from_iter(local());
    labelled.sort_by_key(|log| log.taken.is_some());
    let labels =
        labelled.into_iter().filter_map(|log| Some((log.label.to_lowercase(), log.owner()?)));
    let peers = local().flat_map(|log| log.peers.iter());
    let peers = peers.map(|(name, peer)| (name.to_owned(), peer.identity()));
    for offered in [Vec::from_iter(labels), Vec::from_iter(peers)] {
        let mut meanings = BTreeMap::<&str, BTreeSet<Identity>>::new();
        for (name, identity) in &offered {
            meanings.entry(name).or_default().insert(*identity);
        }
        let mut named = BTreeSet::from_iter(known.iter().map(|(_, peer)| peer.identity()));
        let taken = BTreeSet::from_iter(known.iter().map(|(name, _)| name.to_owned()));
        for (name, identity) in &offered {
            let is_free = meanings[&**name].len() == 1 && !taken.contains(name);
            // A file's name need not be fit for a peer.
            if is_free
                && !named.contains(identity)
                && known.insert(name, (*identity).into()).is_ok()
            {
                named.insert(*identity);
            }
        }
    }
    known
}
