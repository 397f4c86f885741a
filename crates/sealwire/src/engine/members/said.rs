//! What members say, turned into the inputs that this process's own callers and handlers give.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use sealwire_log::LogError;
use sealwire_proto::Position;
use sealwire_proto::history::History;
use sealwire_proto::member::{MemberId, Name};
use sealwire_proto::record::Event;

use crate::engine::core::Deferred;
use crate::engine::input::{Call, Input};
use crate::engine::job::{Emitted, Signal, Step, units_of};
use crate::engine::link::{Caller, LinkEvent, Mark, Outlet, Up, Wait};
use crate::engine::outgoing::{Listener, Report, Waiter};
use crate::engine::output::{Output, Responder};
use crate::engine::scheduler::{Holding, Standing};
use crate::engine::session::SessionId;
use crate::engine::{Command, Engine, Result};
use crate::model::limits::DESCRIPTION_BYTES_MAX;
use crate::model::limits::{REMOTE_UNREAD_MAX, UNSURE_ENTRIES_MAX};

/// What a member brings to the engine that it starts when it takes the log.
pub struct Carried {
    pub holding: Vec<Holding>,
    /// Calls that may have been logged, from entry `from` on.
    pub unsure: Vec<(Call, Waiter)>,
    pub from: u64,
}

/// For the calls of a returning member that may have been logged.
pub(super) struct Unsure {
    calls: HashSet<u64>,
    sent: Sent,
}

/// Those of the calls in question that were sent. `None` if there were too many to look at.
type Sent = Option<HashMap<Mark, Position>>;

/// A remote member may always have this many entries searched. Longer searches are spaced out by
/// `SEARCH_COST` an entry, so that they leave the engine most of its time.
const SHORT_SEARCH: u64 = 4096;
const SEARCH_COST: Duration = Duration::from_micros(100);

impl Engine {
    pub(super) fn hear_member(&mut self, link: SessionId, all: Vec<Up>) -> Result {
        let mut handed_back = Vec::new();
        let mut all = all.into_iter().peekable();
        while let Some(up) = all.next() {
            let Some(known) = self.members.links.get(&link) else { break };
            let (name, outlet) = (known.name, known.outlet.clone());
            let member = name.id;
            match up {
                Up::Resume { holding, unsure, from } => {
                    self.resume_member(link, holding, unsure, from)?
                }
                Up::Heard(jobs) => outlet.note_heard(jobs),
                Up::Describe { pattern, json } => {
                    let offers = self.core.ledger.member(member).map(|it| &it.handlers[..]);
                    let is_its_own =
                        offers.unwrap_or_default().iter().any(|it| it.pattern == pattern);
                    if is_its_own && json.len() <= DESCRIPTION_BYTES_MAX {
                        self.descriptions.add(member, pattern, json);
                    }
                }
                Up::Resumed => self.finish_resuming(link),
                Up::Begun(request) => self.scheduler.note_begun(member, request),
                Up::HandedBack(request) => {
                    handed_back.push(request);
                    if !matches!(all.peek(), Some(Up::HandedBack(_))) {
                        let all = std::mem::take(&mut handed_back);
                        self.scheduler.note_handed_back(&mut self.core, member, all);
                    }
                }
                Up::Emit(emitted) => self.hear_emitted(member, emitted)?,
                Up::Outlives(request) => {
                    self.scheduler.signal(member, request).inspect(|signal| signal.hold());
                }
                Up::Returned(request) => self.scheduler.note_returned(member, request),
                Up::Call { id, call, wait } => {
                    self.hear_call(link, name, outlet, id, *call, wait)?
                }
                Up::Forget(id) => outlet.forget(id),
                Up::Command { id, mut command } => {
                    let responder = Responder::Member(outlet, id);
                    match self.check_command(name, &mut command) {
                        Ok(()) => {
                            if matches!(*command, Command::Configure(_)) {
                                self.core.setup.configured.notify_one();
                            }
                            self.handle(Input::Command(command, responder))?;
                        }
                        Err(reason) => responder.send(Output::Invalid(reason)),
                    }
                }
                Up::Query { id, query } => {
                    let responder = Responder::Member(outlet, id);
                    match self.check_query(name, &query) {
                        Ok(()) => self.handle(Input::Query(query, responder))?,
                        Err(reason) => responder.send(Output::Invalid(reason)),
                    }
                }
                Up::Retire => {
                    self.scheduler.retire_member(&mut self.core, member);
                    self.inbound.recheck_all();
                }
                Up::Leave(begun) => self.expel(member, Some(begun))?,
            }
            self.route()?;
        }
        match self.members.links.get(&link).filter(|known| known.name.key.is_some()) {
            Some(known) if known.outlet.unsent() > REMOTE_UNREAD_MAX => {
                self.dismiss(known.name.id, "it does not read what it asks for".into())
            }
            _ => Ok(()),
        }
    }

    fn resume_member(
        &mut self,
        link: SessionId,
        holding: Vec<(Position, u64)>,
        unsure: Vec<(u64, Mark)>,
        from: u64,
    ) -> Result {
        let known = self.members.links.get(&link);
        let Some(known) = known.filter(|it| !it.has_resumed && it.unsure.is_none()) else {
            return Ok(());
        };
        let (member, outlet) = (known.name.id, known.outlet.clone());
        let entries = self.core.log.size().saturating_sub(from).min(UNSURE_ENTRIES_MAX);
        if known.name.key.is_some() && !unsure.is_empty() && entries > SHORT_SEARCH {
            if self.core.pace < self.members.next_search {
                // It dials again.
                return self.hear_link(link, LinkEvent::Closed);
            }
            self.members.next_search = self.core.pace + SEARCH_COST * entries as u32;
        }
        let hold = |(request, parts)| Holding {
            request,
            parts,
            signal: Arc::new(Signal::begun_at(request, outlet.clone())),
        };
        self.scheduler.resume(&mut self.core, member, holding.into_iter().map(hold).collect())?;
        let (calls, marks) = unsure.into_iter().unzip();
        let sent = self.sent_since(from, &marks)?;
        if let Some(known) = self.members.links.get_mut(&link) {
            known.unsure = Some(Unsure { calls, sent });
        }
        Ok(())
    }

    fn finish_resuming(&mut self, link: SessionId) {
        if let Some(known) = self.members.links.get_mut(&link)
            && known.unsure.take().is_some()
        {
            known.has_resumed = true;
            self.scheduler.set_standing(&mut self.core, known.name.id, Standing::Present);
        }
    }

    pub(in crate::engine) fn resume_own(&mut self, carried: Carried) -> Result {
        let Carried { holding, unsure, from } = carried;
        let own = self.core.setup.service.id;
        self.scheduler.resume(&mut self.core, own, holding)?;
        self.scheduler.set_standing(&mut self.core, own, Standing::Present);
        let sent = self.sent_since(from, &unsure.iter().filter_map(|it| it.0.mark()).collect())?;
        for (call, waiter) in unsure {
            if let Some(waiter) = self.join_if_sent(&sent, &call, waiter, true) {
                self.take(Input::Call(call, waiter))?;
            }
        }
        Ok(())
    }

    fn sent_since(&mut self, from: u64, wanted: &HashSet<Mark>) -> Result<Sent> {
        if wanted.is_empty() {
            return Ok(None);
        }
        self.seal_all()?;
        let log = &self.core.log;
        if log.size().saturating_sub(from) > UNSURE_ENTRIES_MAX || from < log.archived()? {
            return Ok(None);
        }
        let mut sent = HashMap::default();
        for number in from..log.size() {
            let entry = log.entry(number)?;
            let Event::Sent(entry) = entry.event() else { continue };
            if entry.burst.route.lane.stream.carries_requests() {
                sent.extend(entry.burst.messages().filter_map(|message| {
                    let mark = (message.envelope.commitment, message.envelope.deadline);
                    wanted.contains(&mark).then(|| (mark, Position::new(number, message.index)))
                }));
            }
        }
        Ok(Some(sent))
    }

    /// Gives `waiter` back if `call` was never logged.
    fn join_if_sent(
        &mut self,
        sent: &Sent,
        call: &Call,
        waiter: Waiter,
        may_follow: bool,
    ) -> Option<Waiter> {
        let Some(mark) = call.mark() else { return Some(waiter) };
        let Some(sent) = sent else {
            let cause = "this process was cut off from its log for too long to tell whether the \
                request was sent";
            waiter.finish(Report::NoRoom(LogError::elsewhere(cause)));
            return None;
        };
        let Some(&first) = sent.get(&mark) else {
            return Some(waiter);
        };
        if may_follow {
            self.core.defer(Deferred::Join { first, waiter });
        } else {
            let cause = Some("this member no longer has the request that it was made for".into());
            waiter.finish(Report::Unknown { position: first, cause });
        }
        None
    }

    fn hear_emitted(&mut self, member: MemberId, mut emitted: Emitted) -> Result {
        let Some(signal) = self.scheduler.signal(member, emitted.request).cloned() else {
            return Ok(());
        };
        if let Step::Part(units) = &mut emitted.step {
            *units = emitted.slot.as_ref().map_or(1, units_of);
            match signal.room.try_acquire_many(*units) {
                Ok(room) => room.forget(),
                Err(_) => return self.dismiss(member, "it emits more than it has room for".into()),
            }
        }
        signal.begin(|| ());
        self.take(Input::Emit(emitted, signal))
    }

    fn hear_call(
        &mut self,
        link: SessionId,
        name: Name,
        outlet: Arc<Outlet>,
        id: u64,
        mut call: Call,
        wait: Wait,
    ) -> Result {
        let allowed = self.check_call(name, &mut call, &outlet)?;
        let bytes =
            if let Call::Submit { unsealed, .. } = &call { unsealed.slot.size() } else { 0 };
        let Wait { is_stream, wants_only_logged, wants_ending, withdraws, until } = wait;
        let listener = Listener::Member(Box::new(Caller::new(outlet, id, name, is_stream, bytes)));
        let waiter =
            Waiter { wants_only_logged, wants_ending, withdraws, ..Waiter::new(listener, until) };
        let unsure = self.members.links.get_mut(&link).and_then(|known| known.unsure.take());
        let waiter = match unsure.as_ref().filter(|unsure| unsure.calls.contains(&id)) {
            Some(unsure) => self.join_if_sent(&unsure.sent, &call, waiter, allowed.is_ok()),
            None => Some(waiter),
        };
        if let Some(known) = self.members.links.get_mut(&link) {
            known.unsure = unsure;
        }
        match (waiter, allowed) {
            (Some(waiter), Ok(())) => self.take(Input::Call(call, waiter))?,
            (Some(waiter), Err(reason)) => waiter.finish(Report::Invalid(reason)),
            (None, _) => {}
        }
        Ok(())
    }
}
