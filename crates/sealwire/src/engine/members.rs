//! The service's members in other processes: who is linked, who is expected back, and what the log
//! says of them.

mod remote;
mod said;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use sealwire_proto::member::{Member, MemberId, Name, Role};
use sealwire_proto::record::Event;
use sealwire_proto::{Identity, Pattern, Position, Time};

pub use remote::check_form;
use remote::is_revoked;
pub use said::Carried;
use said::Unsure;

use super::link::{Down, Hello, LinkEvent, Outlet};
use super::scheduler::{Slots, Standing};
use super::session::SessionId;
use super::{Engine, Result};
use crate::issuer::counts::count_secret;
use crate::model::limits::{LOCAL_MEMBER_LEASE, MEMBER_HANDLERS_MAX, MEMBER_RETURN};
use crate::model::text::printable;

/// How often those who are away are looked for.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const PROCESS_NAME_BYTES_MAX: usize = 256;

pub struct Members {
    links: HashMap<SessionId, Link>,
    linked: BTreeMap<MemberId, SessionId>,
    /// Those who have no link, each with how long it has been waited for.
    away: BTreeMap<MemberId, Duration>,
    looked: Time,
    /// When a grant or an offer next runs out.
    next_expiry: Time,
    /// By the engine's pace, when a remote member may next have much of the log searched.
    next_search: Time,
    /// See [`Down::Durable`].
    durable: Arc<AtomicU64>,
}

/// Dropping it ends the link.
struct Link {
    name: Name,
    outlet: Arc<Outlet>,
    is_quiet: bool,
    /// Between `Resume` and `Resumed`.
    unsure: Option<Unsure>,
    has_resumed: bool,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.outlet.close();
    }
}

impl Members {
    pub fn new() -> Self {
        Self {
            links: HashMap::default(),
            linked: BTreeMap::new(),
            away: BTreeMap::new(),
            looked: Time::default(),
            next_expiry: Time::NEVER,
            next_search: Time::default(),
            durable: Arc::default(),
        }
    }

    /// Every call in these entries has been placed.
    #[inline]
    pub fn note_durable(&self, entries: u64) {
        self.durable.store(entries, Ordering::SeqCst);
    }

    /// By the engine's pace.
    pub fn next_look(&self) -> Time {
        if self.away.is_empty() { Time::NEVER } else { self.looked + LOOK_INTERVAL }
    }

    pub fn is_linked(&self, member: MemberId) -> bool {
        self.linked.contains_key(&member)
    }

    /// Whether one is linked that could take the log.
    pub fn has_heir(&self) -> bool {
        self.links.values().any(|link| link.name.key.is_none())
    }

    pub fn tell_configured(&self) {
        let own_key = self.links.values().filter(|link| link.name.key.is_none());
        own_key.for_each(|link| link.outlet.push(Down::Configured));
    }

    fn unlink(&mut self, member: MemberId) -> Option<Link> {
        self.links.remove(&self.linked.remove(&member)?)
    }
}

impl Engine {
    /// Logs this process as the one that serves, and waits for the members that the log names.
    pub(super) fn take_up_members(&mut self) {
        let Self { core, members, scheduler, .. } = self;
        core.record(Event::Joined(Box::new(core.setup.service.member(Role::Holder))));
        for member in core.ledger.members().filter(|member| member.role != Role::Holder) {
            scheduler.expect(member);
            if !members.is_linked(member.id) {
                members.away.insert(member.id, Duration::ZERO);
            }
        }
        members.looked = core.pace;
        for (pattern, json) in core.setup.service.descriptions.clone() {
            self.descriptions.add(core.setup.service.id, pattern, json);
        }
        let handlers = self.wanted_handlers();
        self.core.record(Event::Started { handlers });
    }

    /// All that any member serves, or that requests may wait for.
    fn wanted_handlers(&mut self) -> Vec<Pattern> {
        let Self { core, members, .. } = self;
        let mut awaited = Vec::from_iter(core.ledger.awaited_handlers(core.now));
        awaited
            .retain(|(.., grant)| !grant.is_some_and(|it| is_revoked(core, it).unwrap_or(false)));
        let ends = core.ledger.members().map(Member::expires).chain(awaited.iter().map(|it| it.1));
        let ends = ends.chain(core.ledger.awaited_roots().values().copied());
        members.next_expiry = ends.filter(|end| *end > core.now).min().unwrap_or(Time::NEVER);
        let offers = core.ledger.members().flat_map(|member| &member.handlers);
        let patterns = offers.map(|offer| &offer.pattern).chain(awaited.iter().map(|it| it.0));
        let wanted = BTreeSet::from_iter(patterns).into_iter().cloned().collect();
        core.sweep_at(members.next_expiry);
        wanted
    }

    fn log_handlers(&mut self) {
        if self.core.setup.serves {
            let handlers = self.wanted_handlers();
            if handlers != self.core.ledger.policy().handlers() {
                self.core.record(Event::Serves { handlers });
            }
        }
    }

    /// Those that the code of any member's program trusts.
    pub(super) fn roots_in_code(&self) -> Vec<(Identity, Pattern)> {
        let members = self.core.ledger.members().filter(|_| self.core.setup.serves);
        members.flat_map(|member| &member.roots).cloned().collect()
    }

    pub(super) fn hear_link(&mut self, link: SessionId, event: LinkEvent) -> Result {
        if let LinkEvent::Hello(hello, outlet) = event {
            return self.greet_member(link, *hello, outlet);
        }
        let Some(known) = self.members.links.get_mut(&link) else { return Ok(()) };
        let member = known.name.id;
        match event {
            LinkEvent::Hello(..) => {}
            LinkEvent::Said(all, _permit) => {
                if std::mem::take(&mut known.is_quiet) && known.has_resumed {
                    self.scheduler.set_standing(&mut self.core, member, Standing::Present);
                }
                self.hear_member(link, all)?;
            }
            LinkEvent::Quiet => {
                known.is_quiet = true;
                self.scheduler.set_standing(&mut self.core, member, Standing::Quiet);
            }
            LinkEvent::Closed => {
                self.members.unlink(member);
                self.scheduler.set_standing(&mut self.core, member, Standing::Away);
                self.members.away.insert(member, Duration::ZERO);
                self.look_for(member, Duration::ZERO)?;
            }
            LinkEvent::Dead => self.expel(member, None)?,
        }
        Ok(())
    }

    fn greet_member(&mut self, link: SessionId, hello: Hello, outlet: Arc<Outlet>) -> Result {
        let Hello { mut member, at_once, per_task, .. } = hello;
        outlet.follow(self.members.durable.clone());
        if let Err(reason) = self.check_joining(&member)? {
            outlet.push(Down::Dismissed(reason));
            outlet.close();
            return Ok(());
        }
        let Self { core, members, scheduler, .. } = self;
        member.process = printable(&member.process);
        let name = member.name();
        members.unlink(name.id);
        members.away.remove(&name.id);
        members.linked.insert(name.id, link);
        let new = Link {
            name,
            outlet: outlet.clone(),
            is_quiet: false,
            unsure: None,
            has_resumed: false,
        };
        members.links.insert(link, new);
        scheduler.expect(&member);
        scheduler.link(name.id, outlet.clone(), Slots::new(at_once as usize, per_task as usize));
        // It reads no further until it is logged, or its start would not mean that it serves.
        let welcome =
            Down::Welcome { log: core.ledger.log(), count_secret: count_secret(&core.setup.key) };
        core.defer(super::core::Deferred::Tell(outlet, welcome));
        if core.ledger.member(name.id).is_none_or(|known| known.role != member.role) {
            tracing::info!(member = %name.id, role = %member.role, process = member.process, "joined");
            let has_roots = !member.roots.is_empty();
            core.record(Event::Joined(Box::new(member)));
            self.log_handlers();
            if has_roots {
                self.set_roots(self.core.ledger.policy().roots())?;
            }
        }
        self.inbound.recheck_all();
        Ok(())
    }

    fn check_joining(&self, member: &Member) -> Result<std::result::Result<(), String>> {
        let known = self.core.ledger.member(member.id);
        let is_other = |known: &Member| {
            known.name() != member.name()
                || known.role == Role::Holder
                || known.handlers != member.handlers
                || known.expires() != member.expires()
        };
        let served = self.core.ledger.policy().handlers();
        let patterns = member.handlers.iter().map(|offer| &offer.pattern);
        let all = BTreeSet::from_iter(patterns.chain(&served)).len();
        let is_within_limit = member.handlers.len() <= MEMBER_HANDLERS_MAX
            && (all <= MEMBER_HANDLERS_MAX.max(served.len()) || member.role != Role::Remote);
        let problem = if known.is_some_and(is_other) || member.id == self.core.setup.service.id {
            "another member has its id"
        } else if !is_within_limit {
            "the service would have too many handlers"
        } else if member.process.len() > PROCESS_NAME_BYTES_MAX || !member.unknown.is_empty() {
            "its hello is malformed"
        } else if member.role == Role::Remote {
            return self.check_remote(member);
        } else {
            return Ok(Ok(()));
        };
        Ok(Err(problem.into()))
    }

    /// Gives up on those who are dead, or have been away too long.
    #[inline]
    pub(super) fn look_for_members(&mut self) -> Result {
        if self.core.pace < self.members.next_look() {
            return Ok(());
        }
        // Time in which this process stood still is not held against them.
        let since = std::mem::replace(&mut self.members.looked, self.core.pace);
        let step = self.core.pace.since(since).min(5 * LOOK_INTERVAL);
        let away = Vec::from_iter(self.members.away.keys().copied());
        away.into_iter().try_for_each(|member| self.look_for(member, step))
    }

    pub(super) fn look_for(&mut self, id: MemberId, step: Duration) -> Result {
        let Some(waited) = self.members.away.get_mut(&id) else { return Ok(()) };
        *waited += step;
        let patience = match self.core.ledger.member(id) {
            // It has nothing to come back to, and can join anew.
            Some(member) if member.handlers.is_empty() => Duration::ZERO,
            Some(Member { role: Role::Local, .. }) => match self.core.setup.roll.is_alive(id) {
                Some(true) => LOCAL_MEMBER_LEASE,
                Some(false) => Duration::ZERO,
                None => MEMBER_RETURN,
            },
            _ => MEMBER_RETURN,
        };
        if *waited >= patience { self.expel(id, None) } else { Ok(()) }
    }

    pub(super) fn look_for_all(&mut self) -> Result {
        let away = Vec::from_iter(self.members.away.keys().copied());
        away.into_iter().try_for_each(|member| self.look_for(member, Duration::ZERO))
    }

    /// `begun` are all that it has begun, if it has said so.
    pub(super) fn expel(&mut self, id: MemberId, begun: Option<Vec<Position>>) -> Result {
        let Self { core, members, scheduler, .. } = self;
        members.unlink(id);
        members.away.remove(&id);
        let has_said_so = begun.is_some();
        let had_work = !scheduler.is_idle(id);
        scheduler.expel(core, id, begun);
        let Some(member) = core.ledger.member(id).cloned() else { return Ok(()) };
        if had_work && !has_said_so {
            tracing::warn!(member = %id, process = member.process, "lost while it had requests");
        } else {
            tracing::info!(member = %id, process = member.process, "left");
        }
        core.setup.roll.strike(id);
        // The entry forgets those that have ended by now.
        self.drop_awaited_roots()?;
        self.core.record(Event::Left { member: id });
        self.drop_awaited_roots()?;
        self.log_handlers();
        self.descriptions.remove(id, &self.core.ledger.policy().handlers());
        self.inbound.recheck_all();
        self.route()
    }

    fn drop_awaited_roots(&mut self) -> Result {
        let ended = self.core.ledger.awaited_roots().iter().filter(|it| *it.1 <= self.core.now);
        let ended = BTreeSet::from_iter(ended.map(|(root, _)| root));
        if ended.is_empty() || !self.core.setup.serves {
            return Ok(());
        }
        let ledger = &self.core.ledger;
        let mut roots = ledger.policy().roots();
        roots.retain(|root| !ended.contains(root) || ledger.listed_roots().contains(root));
        self.set_roots(roots)
    }

    /// Follows the grants and offers that have run out.
    pub(super) fn sweep_members(&mut self) -> Result {
        if self.core.now < self.members.next_expiry {
            self.core.sweep_at(self.members.next_expiry);
            return Ok(());
        }
        self.drop_awaited_roots()?;
        self.check_member_grants()
    }

    /// Dismisses remote members that are revoked. One whose grant has expired first finishes its work.
    pub(super) fn check_member_grants(&mut self) -> Result {
        self.log_handlers();
        let remote = self.core.ledger.members().filter(|member| member.role == Role::Remote);
        for member in Vec::from_iter(remote.cloned()) {
            let Err(reason) = self.check_remote(&member)? else { continue };
            let is_revoked = member.grant.as_ref().map(|it| is_revoked(&self.core, it));
            if is_revoked.transpose()? == Some(true) || self.scheduler.is_idle(member.id) {
                self.dismiss(member.id, reason)?;
            } else {
                self.scheduler.retire_member(&mut self.core, member.id);
                self.members.next_expiry = self.core.now + Duration::from_secs(1);
                self.core.sweep_at(self.members.next_expiry);
            }
        }
        Ok(())
    }

    fn dismiss(&mut self, member: MemberId, reason: String) -> Result {
        if let Some(link) = self.members.unlink(member) {
            link.outlet.push(Down::Dismissed(reason));
        }
        self.expel(member, None)
    }
}
