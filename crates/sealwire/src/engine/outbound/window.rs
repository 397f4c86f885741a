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
use sealwire_proto::{Digest, TaskId};

use crate::engine::Result;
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
    /// The last entry that stored a request of each task, or 0.
    tasks: HashMap<TaskId, u64>,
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

/// What a burst takes of the room for large replies, which all peers share.
pub fn large_reply_bytes(sent: &Sent) -> usize {
    let is_large_reply = sent.burst.route.lane.stream == Stream::LargeReplies;
    if is_large_reply { sent.burst.size() } else { 0 }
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
            self.tasks.extend(sent.burst.scopes().iter().map(|scope| (scope.task, number)));
        }
    }

    /// Whether any request of `task` is stored, so that the next must not overtake it.
    #[inline]
    pub fn has_stored_task(&mut self, task: &TaskId, log: &Log) -> Result<bool> {
        let entries = &self.stored[Traffic::Requests as usize].entries;
        let Some(&first) = entries.front() else {
            return Ok(!self.tasks.is_empty() && self.tasks.get(task) == Some(&UNSEALED));
        };
        if let Some(&last) = self.tasks.get(task) {
            return Ok(last >= first);
        }
        let of_task = log.postings_from(Fact::task(&task.uuid), first, usize::MAX)?;
        let last = of_task.into_iter().rfind(|entry| entries.binary_search(entry).is_ok());
        if self.tasks.len() >= TASKS_MAX {
            self.tasks.retain(|_, last| *last == UNSEALED);
        }
        self.tasks.insert(*task, last.unwrap_or(0));
        Ok(last.is_some())
    }

    /// One more post may be stored for every two that are worked off, so the backlog shrinks.
    pub fn has_room_for_post(&self) -> bool {
        self.worked_off >= 2
    }

    pub fn note_post(&mut self, task: TaskId) {
        self.worked_off = self.worked_off.saturating_sub(2);
        self.tasks.insert(task, UNSEALED);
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

    pub fn large_reply_bytes(&self) -> usize {
        self.held.values().map(|held| large_reply_bytes(sent_of(&held.entry))).sum()
    }
}
