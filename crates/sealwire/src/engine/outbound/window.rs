//! A session's bursts: those that are on their way, which are in memory, and the numbers of those that
//! are stored, which are only in the journal.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use sealwire_log::Log;
use sealwire_proto::envelope::Stream;
use sealwire_proto::history::Fact;
use sealwire_proto::ledger::Unreceipted;
use sealwire_proto::record::{Entry, Event, Sent};
use sealwire_proto::{Digest, Identity, TaskId};
use uuid::Uuid;

use crate::engine::Result;
use crate::engine::core::Core;
use crate::model::limits::{FLOW_CREDIT, Load};

/// Tasks of which a window remembers whether they have stored requests. The index knows of all.
const TASKS_MAX: usize = 4096;
/// Stands for the entry of a burst that has no seal yet.
const UNSEALED: u64 = u64::MAX;

/// Stored bursts leave in the order of the log, and none of these waits for another.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Requests,
    Replies,
    Control,
}

impl Traffic {
    pub const ALL: [Self; 3] = [Self::Requests, Self::Replies, Self::Control];

    pub fn of(stream: Stream) -> Self {
        match stream {
            Stream::Requests | Stream::LargeRequests => Self::Requests,
            Stream::Replies | Stream::LargeReplies => Self::Replies,
            Stream::Control => Self::Control,
        }
    }
}

#[derive(Default)]
pub struct Window {
    held: HashMap<u64, Held>,
    entries_by_root: HashMap<Digest, u64>,
    stored: [Stored; Traffic::ALL.len()],
    /// The last entry that stored a request of each task, or 0. Tasks go by their UUIDs, as in the index.
    tasks: HashMap<Uuid, u64>,
    /// Stored requests of paused tasks, which others overtake.
    set_aside: HashMap<Uuid, Vec<u64>>,
    /// Stored requests that were receipted, and have not yet made room for a new post.
    worked_off: usize,
}

struct Held {
    entry: Arc<Entry>,
    was_stored: bool,
}

#[derive(Default)]
pub struct Stored {
    /// It may still name bursts that were given up.
    pub entries: VecDeque<u64>,
    /// The first of them, if it was read and could not leave yet.
    pub first: Option<(u64, Arc<Entry>)>,
    /// Those that were read back, and have no receipt.
    pub on_its_way: Load,
}

pub fn sent_of(entry: &Entry) -> &Sent {
    match entry.event() {
        Event::Sent(sent) => sent,
        _ => unreachable!("only sent bursts enter the outbox"),
    }
}

impl Window {
    /// A session begins with all stored.
    pub fn new<'a>(bursts: impl Iterator<Item = &'a Unreceipted>) -> Self {
        let mut window = Self::default();
        for burst in bursts {
            window.stored(Traffic::of(burst.stream)).entries.push_back(burst.entry);
        }
        window
    }

    pub fn stored(&mut self, traffic: Traffic) -> &mut Stored {
        &mut self.stored[traffic as usize]
    }

    #[inline]
    pub fn has_stored(&self, traffic: Traffic) -> bool {
        !self.stored[traffic as usize].entries.is_empty()
    }

    pub fn store(&mut self, number: u64, sent: &Sent) {
        let traffic = Traffic::of(sent.burst.route.lane.stream);
        self.stored(traffic).entries.push_back(number);
        if traffic == Traffic::Requests {
            self.tasks.extend(sent.burst.scopes().iter().map(|scope| (scope.task.uuid, number)));
        }
    }

    /// Whether a stored request of `task` lacks its receipt. Until none does, the next cannot be live.
    /// So among a task's unreceipted bursts, those with a lane of its own always come last.
    #[inline]
    pub fn has_stored_task(&mut self, core: &Core, peer: &Identity, task: &TaskId) -> Result<bool> {
        let stored = &self.stored[Traffic::Requests as usize];
        if stored.entries.is_empty() && stored.on_its_way.count == 0 && self.set_aside.is_empty() {
            return Ok(!self.tasks.is_empty() && self.tasks.get(&task.uuid) == Some(&UNSEALED));
        }
        let Some(bursts) = core.ledger.peer(peer).map(|peer| &peer.unreceipted) else {
            return Ok(false);
        };
        let is_stored = |entry: &u64| {
            bursts.get(*entry).is_some_and(|it| it.stream.carries_requests())
                && !self.is_live(*entry)
        };
        match self.tasks.get(&task.uuid) {
            Some(0) => return Ok(false),
            Some(last) if *last == UNSEALED || is_stored(last) => return Ok(true),
            _ => {}
        }
        let first = bursts.iter().next().map_or(u64::MAX, |burst| burst.entry);
        let of_task = core.log.postings_from(Fact::task(&task.uuid), first, usize::MAX)?;
        let last = of_task.into_iter().rfind(is_stored);
        if self.tasks.len() >= TASKS_MAX {
            self.tasks.retain(|_, last| *last == UNSEALED);
        }
        self.tasks.insert(task.uuid, last.unwrap_or(0));
        Ok(last.is_some())
    }

    /// Lets other stored requests overtake those of `task`, the first of which is entry `first`.
    pub fn set_aside(&mut self, log: &Log, task: &TaskId, first: u64) -> Result {
        let of_task = log.postings_from(Fact::task(&task.uuid), first, usize::MAX)?;
        let aside = self.set_aside.entry(task.uuid).or_default();
        self.stored[Traffic::Requests as usize].entries.retain(|entry| {
            let is_of_task = of_task.binary_search(entry).is_ok();
            aside.extend(is_of_task.then_some(*entry));
            !is_of_task
        });
        Ok(())
    }

    pub fn is_set_aside(&self, task: &TaskId) -> bool {
        self.set_aside.contains_key(&task.uuid)
    }

    pub fn resume(&mut self, task: &TaskId) {
        if let Some(aside) = self.set_aside.remove(&task.uuid) {
            let entries = &mut self.stored(Traffic::Requests).entries;
            entries.extend(aside);
            entries.make_contiguous().sort();
        }
    }

    /// One more post may be stored for every two that are worked off, so the backlog shrinks.
    pub fn has_room_for_post(&self) -> bool {
        self.worked_off >= 2
    }

    pub fn note_post(&mut self, task: TaskId) {
        self.worked_off = self.worked_off.saturating_sub(2);
        self.tasks.insert(task.uuid, UNSEALED);
    }

    pub fn hold(&mut self, number: u64, entry: Arc<Entry>, was_stored: bool) {
        let burst = &sent_of(&entry).burst;
        self.entries_by_root.insert(burst.seal().root, number);
        if was_stored {
            let stored = self.stored(Traffic::of(burst.route.lane.stream));
            stored.on_its_way.add(burst.count(), burst.size());
        }
        self.held.insert(number, Held { entry, was_stored });
    }

    pub fn release(&mut self, number: u64) -> Option<Arc<Entry>> {
        let Held { entry, was_stored } = self.held.remove(&number)?;
        let burst = &sent_of(&entry).burst;
        self.entries_by_root.remove(&burst.seal().root);
        if was_stored {
            let traffic = Traffic::of(burst.route.lane.stream);
            self.stored(traffic).on_its_way.remove(burst.count(), burst.size());
            if traffic == Traffic::Requests {
                self.worked_off = FLOW_CREDIT.count.min(self.worked_off + burst.count());
            }
        }
        Some(entry)
    }

    /// Whether this entry's burst leaves as soon as it is durable.
    pub fn is_live(&self, number: u64) -> bool {
        self.held.get(&number).is_some_and(|held| !held.was_stored)
    }

    pub fn entry_of(&self, root: &Digest) -> Option<u64> {
        self.entries_by_root.get(root).copied()
    }
}
