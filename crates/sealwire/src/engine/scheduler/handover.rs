//! What becomes of claims as their members come, go and return.
//!
//! A member forgets a request that it has begun only once the log no longer has it as that member's.
//! So a claim that a returning member does not name never began, and is released.

use std::sync::Arc;

use foldhash::HashSet;
use sealwire_proto::history::History;
use sealwire_proto::member::{Member, MemberId};
use sealwire_proto::record::Logged;
use sealwire_proto::{Position, TaskId};

use super::roster::{OWN, Slots, Standing};
use super::{Active, Run, Scheduler, Seat, State};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::job::Signal;
use crate::engine::link::{Down, Outlet};
use crate::{MemberState, MemberStatus};

/// A request whose handler a member has begun.
pub struct Holding {
    pub request: Position,
    /// How many of its parts the member knows to be durable. It emits the rest again.
    pub parts: u64,
    pub signal: Arc<Signal>,
}

impl Scheduler {
    /// Has the claims of a member in another process wait for it.
    pub fn expect(&mut self, member: &Member) {
        if !member.handlers.is_empty() && self.roster.place(member.id).is_none() {
            self.roster.add(member);
        }
    }

    pub fn link(&mut self, member: MemberId, outlet: Arc<Outlet>, slots: Slots) {
        if let Some(place) = self.roster.place(member) {
            let worker = &mut self.roster[place];
            (worker.outlet, worker.slots, worker.standing) = (outlet, slots, Standing::Away);
        }
    }

    /// For a claim from before this engine started.
    pub(super) fn seat_held(&mut self, core: &mut Core, request: Position, member: MemberId) {
        let Some(active) = self.active.get_mut(&request) else { return };
        let Some(place) = self.roster.place(member) else { return self.orphan(core, request) };
        active.options = self.roster[place].options(&active.request.message().scope.capability);
        let signal = Arc::new(Signal::begun_at(request, Outlet::closed()));
        self.seat(request, place, signal, Seat::Own);
    }

    pub fn set_standing(&mut self, core: &mut Core, member: MemberId, standing: Standing) {
        let Some(place) = self.roster.place(member) else { return };
        self.roster[place].standing = standing;
        self.roster.has_freed = true;
        if standing != Standing::Present {
            self.hand_back_all_of(core, place);
        }
    }

    pub fn retire_member(&mut self, core: &mut Core, member: MemberId) {
        let Some(place) = self.roster.place(member) else { return };
        if !std::mem::replace(&mut self.roster[place].is_retiring, true) {
            self.roster.is_stale = true;
            self.hand_back_all_of(core, place);
        }
    }

    /// Takes back every claim of this process whose handler has not begun.
    pub fn hand_back_own(&mut self, core: &mut Core) {
        self.hand_back_all_of(core, OWN);
    }

    fn hand_back_all_of(&mut self, core: &mut Core, place: usize) {
        let mut held = self.held_at(place);
        held.reverse();
        self.hand_back(core, held);
    }

    /// Whether another process takes work, or is expected back to.
    pub fn has_other_takers(&self) -> bool {
        self.roster.iter().any(|(place, worker)| place != OWN && !worker.is_retiring)
    }

    /// Oldest first.
    fn held_at(&self, place: usize) -> Vec<Position> {
        let mut held: Vec<_> = match place {
            OWN => {
                self.active.keys().copied().filter(|it| self.run_at(place, *it).is_some()).collect()
            }
            _ => self.roster[place].held.iter().copied().collect(),
        };
        held.sort_unstable();
        held
    }

    fn run_at(&self, place: usize, request: Position) -> Option<(&Active, &Run)> {
        let active = self.active.get(&request)?;
        match &active.state {
            State::Running(run) if run.worker == place => Some((active, run)),
            _ => None,
        }
    }

    /// Of the run that `member` means when it speaks of `request`, unless that has ended.
    pub fn signal(&self, member: MemberId, request: Position) -> Option<&Arc<Signal>> {
        let (_, run) = self.run_at(self.roster.place(member)?, request)?;
        Some(&run.signal).filter(|signal| signal.is_known())
    }

    /// A request that `member` has been given, with its last renewal.
    pub fn held(&self, member: MemberId, request: Position) -> Option<(&Logged, Option<Logged>)> {
        let (active, run) = self.run_at(self.roster.place(member)?, request)?;
        Some((&active.request, run.signal.renewal.lock().clone()))
    }

    pub fn held_in(&self, member: MemberId, task: TaskId) -> impl Iterator<Item = Position> {
        let held = self.roster.place(member).into_iter().flat_map(|it| &self.roster[it].held);
        held.copied().filter(move |it| self.active.get(it).is_some_and(|it| it.task() == task))
    }

    pub fn is_idle(&self, member: MemberId) -> bool {
        self.roster.place(member).is_none_or(|place| self.roster[place].held.is_empty())
    }

    pub fn note_begun(&mut self, member: MemberId, request: Position) {
        if let Some(signal) = self.signal(member, request) {
            signal.begin(|| ());
            self.roster.has_freed = true;
        }
    }

    pub fn note_handed_back(&mut self, core: &mut Core, member: MemberId, mut all: Vec<Position>) {
        all.retain(|request| self.signal(member, *request).is_some_and(|it| it.is_unbegun()));
        self.release(core, all);
    }

    pub fn note_returned(&mut self, member: MemberId, request: Position) {
        let place = self.roster.place(member);
        let is_meant = |it: &&(_, _, Run)| it.0 == request && Some(it.2.worker) == place;
        if let Some((.., run)) = self.outlived.iter().find(is_meant)
            && run.signal.outlives_request()
        {
            run.signal.let_go(|| ());
        }
    }

    /// Takes a member's word for which of its claims it has begun.
    pub fn resume(&mut self, core: &mut Core, member: MemberId, holding: Vec<Holding>) -> Result {
        let place = self.roster.place(member);
        let named = HashSet::from_iter(holding.iter().map(|held| held.request));
        if let Some(place) = place {
            self.release_unless(core, place, &named);
            // It has not said when their code returned, and will not now.
            self.forget_outlived(place);
        }
        for Holding { request, parts, signal } in holding {
            // It was told to drop parts that only an earlier holder's memory had.
            let has_gap = |(active, _): (&Active, _)| {
                active.has_caller() && parts > active.parts.max(active.parts_sent_before)
            };
            if place.and_then(|place| self.run_at(place, request)).is_some_and(has_gap) {
                self.orphan(core, request);
            }
            let run = self.active.get_mut(&request).and_then(|active| match &mut active.state {
                State::Running(run) if Some(run.worker) == place => {
                    Some((run, &mut active.parts, &mut active.parts_sent_before))
                }
                _ => None,
            });
            let Some((run, emitted, sent)) = run else {
                signal.stop();
                self.unsettled.push((member, request));
                core.require_commit();
                continue;
            };
            // Or the window would wait for it.
            run.signal.begin(|| ());
            run.signal = signal.clone();
            *sent = (*sent).max(*emitted);
            *emitted = parts.min(*sent);
            if run.stopped.is_some() {
                signal.stop();
            }
            if let Some(renewal) = core.ledger.open_request(request).and_then(|it| it.1.renewal) {
                signal.renew(core.log.logged(renewal)?);
            }
        }
        Ok(())
    }

    /// Releases the claims at `place` that are not among those `begun`.
    fn release_unless(&mut self, core: &mut Core, place: usize, begun: &HashSet<Position>) {
        let mut unbegun = self.held_at(place);
        unbegun.retain(|request| !begun.contains(request));
        self.release(core, unbegun);
    }

    /// Ends or moves all that a member had. `begun` is its own last word on that, if it had one.
    pub fn expel(&mut self, core: &mut Core, member: MemberId, begun: Option<Vec<Position>>) {
        let Some(place) = self.roster.place(member) else { return };
        self.hand_back_all_of(core, place);
        if let Some(begun) = begun {
            self.release_unless(core, place, &begun.into_iter().collect());
        }
        for request in self.held_at(place) {
            self.orphan(core, request);
        }
        self.forget_outlived(place);
        self.roster.remove(place);
        self.review_routes(core);
    }

    /// Its handler may have had effects, and will never say how it ended.
    fn orphan(&mut self, core: &mut Core, request: Position) {
        let was_stopped = self.unseat(request).is_some_and(|run| run.stopped.is_some());
        let Some(active) = self.active.get_mut(&request) else { return };
        active.may_have_run = true;
        active.parts_sent_before = active.parts_sent_before.max(std::mem::take(&mut active.parts));
        if was_stopped || active.rerun.is_some() || active.cannot_run_again() {
            self.interrupt(core, request);
        } else {
            self.enqueue(core, request);
        }
    }

    fn forget_outlived(&mut self, place: usize) {
        for (.., run) in self.outlived.iter().filter(|(.., run)| run.worker == place) {
            while run.signal.outlives_request() {
                run.signal.let_go(|| ());
            }
        }
        self.free_outlived();
    }

    #[inline]
    pub(super) fn unseat_linked(&mut self, request: Position, run: &Run) {
        if run.signal.is_mirrored() {
            // Its window and its task then stop waiting for it.
            run.signal.begin(|| ());
            self.roster[run.worker].held.remove(&request);
        }
    }

    /// Tells members which of their requests they may forget. All entries must be durable.
    #[inline]
    pub fn settle(&mut self, core: &Core) {
        let roster = &self.roster;
        self.unsettled.retain(|&(member, request)| {
            let Some(worker) = roster.place(member).map(|place| &roster[place]) else {
                return false;
            };
            let open = core.ledger.open_request(request);
            if open.is_some_and(|(_, open)| open.progress.member() == Some(member)) {
                return true;
            }
            // One that is leaving waits for this.
            if worker.is_retiring {
                worker.outlet.push(Down::Settled(request));
            } else {
                worker.outlet.push_later(Down::Settled(request));
            }
            false
        });
    }

    pub fn describe(&self, member: &mut MemberStatus) {
        let Some(worker) = self.roster.place(member.id).map(|place| &self.roster[place]) else {
            return;
        };
        member.running = (worker.running + worker.borrowed) as u64;
        member.handled = worker.handled;
        member.state = match worker.standing {
            Standing::Away | Standing::Quiet => MemberState::Away,
            Standing::Present if worker.is_retiring => MemberState::Draining,
            Standing::Present => MemberState::Serving,
        };
    }
}
