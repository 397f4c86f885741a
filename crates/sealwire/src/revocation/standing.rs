//! Finding the grants that a signer who is no root shows with a revocation.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::Reader;
use sealwire_proto::grant::{Chain, Link};
use sealwire_proto::history::Fact;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::revocation::Target;
use sealwire_proto::{Identity, Time};
use uuid::Uuid;

use crate::runtime::blocking;
use crate::{Directory, Node, Result};

/// How much of a task, and of the log's end, is searched. The revocation waits for the search.
const SEARCHED_ENTRIES: usize = 1000;
const SEARCHED_BYTES: usize = 16 << 20;

/// The first link of `chain` that `holder` holds, which is the one that a receiver looks at.
fn held<'a>(chain: &'a Chain, holder: &Identity) -> Option<&'a Chain> {
    let ancestry = std::iter::successors(Some(chain), |link| link.parent());
    ancestry.filter(|link| link.terms().holder == *holder).last()
}

/// Standing authority ranks first, and then the later grant: an earlier one may have been revoked.
pub(crate) fn rank(chain: &Chain) -> (bool, Time) {
    let terms = held(chain, &chain.terms().holder).unwrap_or(chain).terms();
    (terms.task.is_none(), terms.issued)
}

/// From each root, the latest standing grant and the latest task-bound one that an identity holds.
#[derive(Clone, Default)]
pub(crate) struct Held(BTreeMap<(Identity, bool), Chain>);

impl Held {
    pub fn note(&mut self, chain: &Chain, own: &Identity) {
        let root = chain.root();
        if let Some(link) = held(chain, own).filter(|_| root != *own) {
            let key = (root, link.terms().task.is_none());
            let kept = self.0.entry(key).or_insert_with(|| link.clone());
            if link.terms().issued > kept.terms().issued {
                *kept = link.clone();
            }
        }
    }

    /// Those to show, each with a revocation of its own, since a receiver may honour only one.
    pub fn for_target(self, target: &Target) -> Vec<Chain> {
        // Whoever holds only a task-bound grant is below that task's originator.
        let reaches =
            |link: &Link| link.terms().task.is_none() || !matches!(target, Target::Task(_));
        self.0.into_values().filter(|link| reaches(link)).collect()
    }
}

/// What a node's run, directory and log know that bears on a revocation.
pub(crate) struct Seen {
    pub held: Held,
    /// Those who have a task of the UUID that was searched for.
    pub originators: BTreeSet<Identity>,
}

impl Seen {
    pub async fn search(node: &Node, task: Option<Uuid>) -> Result<Self> {
        let mut seen = Self { held: node.issuer().held(), originators: BTreeSet::new() };
        let (own, log) = (node.identity(), node.reader().await?);
        let directory = node.core.builder.directory.clone();
        blocking(move || {
            let mut note = |chain: &Chain| {
                let bound = chain.terms().task.filter(|id| Some(id.uuid) == task);
                seen.originators.extend(bound.map(|id| id.originator));
                seen.held.note(chain, &own);
            };
            let kept = directory.as_ref().map(Directory::standing).transpose()?;
            kept.iter().flatten().for_each(|grant| note(grant.chain()));
            search_log(&log, task, note).map(|()| seen)
        })
        .await
    }
}

fn search_log(log: &Reader, task: Option<Uuid>, mut note: impl FnMut(&Chain)) -> Result<()> {
    let of_task = task.map(|task| log.postings_from(Fact::task(&task), 0, SEARCHED_ENTRIES));
    let latest = log.size().saturating_sub(SEARCHED_ENTRIES as u64)..log.size();
    for numbers in [of_task.transpose()?.unwrap_or_default(), latest.rev().collect()] {
        let mut bytes = 0;
        for number in numbers {
            let entry = log.entry(number)?;
            each_chain(&entry, &mut note);
            bytes += entry.burst().map_or(0, |burst| burst.size());
            if bytes > SEARCHED_BYTES {
                break;
            }
        }
    }
    Ok(())
}

/// Those of refused envelopes are left out, since anybody can send one.
fn each_chain(entry: &Entry, note: impl FnMut(&Chain)) {
    let messages: Vec<_> = match entry.event() {
        Event::Received(received) => received.accepted().collect(),
        Event::Sent(sent) => sent.messages().collect(),
        _ => Vec::new(),
    };
    let chains = messages.iter().flat_map(|(one, _)| one.scope.chain.iter().chain(one.delegated()));
    chains.for_each(note);
}
