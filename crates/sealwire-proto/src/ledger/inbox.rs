//! Received requests that have not ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Ledger;
use crate::admission::is_charged;
use crate::burst::Message;
use crate::envelope::Kind;
use crate::member::MemberId;
use crate::record::{Entry, Logged, Received, Sent};
use crate::{Ending, Position, wire_enum, wire_struct};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Queued,
    /// By version 1, which had no members.
    Claimed,
    /// Its claim has outlived its member, so its handler may have had effects.
    Orphaned,
    /// It repeats the idempotency key of this request, whose replies and ending it will get.
    Joined(Position),
    /// `was_orphaned`: an earlier run may have had effects.
    Assigned {
        member: MemberId,
        was_orphaned: bool,
    },
}
wire_enum!(Progress {
    0 => Queued,
    1 => Claimed,
    2 => Orphaned,
    3 => Joined(first),
    4 => Assigned { member, was_orphaned },
});

impl Progress {
    /// The member that has its claim.
    #[inline]
    pub fn member(self) -> Option<MemberId> {
        if let Self::Assigned { member, .. } = self { Some(member) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OpenRequest {
    pub progress: Progress,
    /// Replies sent so far.
    pub parts: u64,
    pub is_cancelled: bool,
    /// The last renewal.
    pub renewal: Option<Position>,
}
wire_struct!(OpenRequest { progress, parts, is_cancelled, renewal });

#[derive(Debug)]
struct OpenBurst {
    entry: Arc<Entry>,
    requests: Vec<Option<OpenRequest>>,
    open: usize,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    bursts: BTreeMap<u64, OpenBurst>,
    /// Requests that have ended safe to retry, and have not had their charges back yet.
    pub refundable: BTreeMap<Position, Logged>,
}

impl Inbox {
    /// Whether the burst had any request to open.
    pub fn open(
        &mut self,
        number: u64,
        entry: &Arc<Entry>,
        received: &Received,
        rules: u64,
    ) -> bool {
        let mut requests = vec![None; received.burst.count()];
        for (message, first) in received.accepted() {
            let progress = match first {
                None => Progress::Queued,
                Some(first) if rules >= 2 || message.envelope.wants_reply() => {
                    Progress::Joined(first)
                }
                Some(_) => continue,
            };
            let request = OpenRequest { progress, parts: 0, is_cancelled: false, renewal: None };
            requests[message.index] = Some(request);
        }
        self.insert(number, entry.clone(), requests)
    }

    pub fn insert(
        &mut self,
        number: u64,
        entry: Arc<Entry>,
        requests: Vec<Option<OpenRequest>>,
    ) -> bool {
        let open = requests.iter().flatten().count();
        if open > 0 {
            self.bursts.insert(number, OpenBurst { entry, requests, open });
        }
        open > 0
    }

    pub fn bursts(&self) -> Vec<(u64, Vec<Option<OpenRequest>>)> {
        self.bursts.iter().map(|(&number, burst)| (number, burst.requests.clone())).collect()
    }

    fn change(&mut self, request: Position, change: impl FnOnce(&mut OpenRequest)) {
        let burst = self.bursts.get_mut(&request.entry());
        if let Some(Some(open)) = burst.and_then(|burst| burst.requests.get_mut(request.index())) {
            change(open);
        }
    }

    pub fn claim(&mut self, request: Position) {
        self.change(request, |open| open.progress = Progress::Claimed);
    }

    pub fn assign(&mut self, request: Position, member: MemberId) {
        self.change(request, |open| {
            let was_orphaned = open.progress != Progress::Queued;
            open.progress = Progress::Assigned { member, was_orphaned };
        });
    }

    pub fn release(&mut self, request: Position) {
        self.change(request, |open| {
            open.progress = match open.progress {
                Progress::Assigned { was_orphaned: true, .. } => Progress::Orphaned,
                _ => Progress::Queued,
            };
        });
    }

    pub fn control(&mut self, request: Position, control: &Logged) {
        self.change(request, |open| match control.message().envelope.kind {
            Kind::Cancel(_) => open.is_cancelled = true,
            _ => open.renewal = Some(control.position()),
        });
    }

    pub fn close(&mut self, request: Position, ending: Ending) {
        let Some(burst) = self.bursts.get_mut(&request.entry()) else { return };
        let closed = burst.requests.get_mut(request.index()).and_then(Option::take);
        burst.open -= usize::from(closed.is_some());
        // A joined request was charged nothing.
        if ending.safe_to_retry
            && closed.is_some_and(|open| !matches!(open.progress, Progress::Joined(_)))
            && let Some(logged) = Logged::new(request, burst.entry.clone())
            && is_charged(logged.message())
        {
            self.refundable.insert(request, logged);
        }
        if burst.open == 0 {
            self.bursts.remove(&request.entry());
        }
    }

    pub fn note_replies(&mut self, sent: &Sent) {
        for (message, about) in sent.messages() {
            match (&message.envelope.kind, about) {
                (Kind::Reply { ending: Some(ending), .. }, Some(request)) => {
                    self.close(request, *ending)
                }
                (Kind::Reply { .. }, Some(request)) => self.change(request, |open| open.parts += 1),
                _ => {}
            }
        }
    }

    pub fn orphan(&mut self, is_orphaned: impl Fn(Progress) -> bool) {
        let requests =
            self.bursts.values_mut().flat_map(|burst| burst.requests.iter_mut().flatten());
        for request in requests.filter(|request| is_orphaned(request.progress)) {
            request.progress = Progress::Orphaned;
        }
    }
}

impl Ledger {
    #[inline]
    pub fn open_request(&self, request: Position) -> Option<(Message<'_>, &OpenRequest)> {
        let burst = self.inbox.bursts.get(&request.entry())?;
        let open = burst.requests.get(request.index())?.as_ref()?;
        Some((burst.entry.burst()?.message(request.index())?, open))
    }

    /// An open request that may outlive the borrow of the ledger.
    #[inline]
    pub fn logged_request(&self, request: Position) -> Option<Logged> {
        Logged::new(request, self.inbox.bursts.get(&request.entry())?.entry.clone())
    }

    /// The open requests of entries from `first_entry` on, in the order in which they came.
    pub fn open_requests(
        &self,
        first_entry: u64,
    ) -> impl Iterator<Item = (Position, Message<'_>, &OpenRequest)> {
        self.inbox.bursts.range(first_entry..).flat_map(|(&number, burst)| {
            burst.requests.iter().enumerate().filter_map(move |(index, open)| {
                let open = open.as_ref()?;
                Some((Position::new(number, index), burst.entry.burst()?.message(index)?, open))
            })
        })
    }
}
