//! What a node logs for its own operator: the names of its tasks, and why handlers failed.

use std::sync::Arc;

use sealwire_proto::cache::Cache;
use sealwire_proto::limits::{BURST_ENVELOPES_MAX, NOTE_BYTES_MAX};
use sealwire_proto::record::{self, Event, Logged, abridged};
use sealwire_proto::{Position, TaskId};
use uuid::Uuid;

use super::Core;

/// The tasks whose names are known to be in the log. Another has its name logged again.
const LOGGED_NAMES_MAX: usize = 100_000;
/// Of the names whose requests have no number yet, as while they wait for credit.
const OFFERED_BYTES_MAX: usize = 16 << 20;

pub struct Notes {
    offered: Cache<Uuid, Arc<str>>,
    logged: Cache<Uuid, ()>,
    /// For the next commit.
    due: Vec<(TaskId, Option<Position>, Arc<str>)>,
}

impl Default for Notes {
    fn default() -> Self {
        let (offered, logged) = (Cache::new(OFFERED_BYTES_MAX), Cache::new(LOGGED_NAMES_MAX));
        Self { offered, logged, due: Vec::new() }
    }
}

impl Core {
    /// The name is logged with the task's next request. A call that the log answers by
    /// itself logs nothing, so it never brings back a name that was erased.
    #[inline]
    pub fn offer_name(&mut self, task: Uuid, name: Arc<str>) {
        let notes = &mut self.notes;
        if notes.logged.get(&task).is_none()
            && notes.offered.get(&task).is_none()
            && name.len() <= NOTE_BYTES_MAX
            && TaskId::uuid_of(&name) == task
        {
            let weight = 128 + name.len();
            notes.offered.insert(task, name, weight);
        }
    }

    /// For a task of this node's for which a grant was issued.
    pub fn note_name(&mut self, name: Arc<str>) {
        let task = TaskId::named(self.ledger.identity(), &name);
        self.offer_name(task.uuid, name);
        self.take_name(task);
        self.must_commit |= !self.notes.due.is_empty();
    }

    #[inline]
    pub(super) fn note_names(&mut self, event: &Event) {
        match event {
            Event::Sent(sent) if sent.burst.route.lane.stream.carries_requests() => {
                sent.burst.scopes().iter().for_each(|scope| self.take_name(scope.task));
            }
            Event::Erased { .. } | Event::Archived { .. } => self.notes.logged.clear(),
            _ => {}
        }
    }

    #[inline]
    fn take_name(&mut self, task: TaskId) {
        let Notes { offered, logged, due } = &mut self.notes;
        if task.originator == self.ledger.identity()
            && let Some(name) = offered.remove(&task.uuid)
        {
            logged.insert(task.uuid, (), 1);
            due.push((task, None, name));
        }
    }

    pub fn note_failure(&mut self, request: &Logged, traceback: String) {
        let task = request.message().scope.task;
        self.notes.due.push((task, Some(request.position()), abridged(traceback).into()));
    }

    pub(super) fn record_notes(&mut self) {
        let mut due = std::mem::take(&mut self.notes.due);
        // What room is left is kept for endings. The operator has the failures as events too.
        due.retain(|(_, request, _)| request.is_none() || !self.room.is_short());
        for some in due.chunks(BURST_ENVELOPES_MAX) {
            let salted = some.iter().map(|(task, at, text)| (*task, *at, &**text, rand::random()));
            self.record(Event::Noted(Box::new(record::Notes::new(salted))));
        }
    }
}
