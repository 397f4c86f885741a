//! What a member under a grant may do. It serves its patterns, and acts with what was delegated to the
//! requests that it holds, or in tasks of the service's own if its grant says so. It reads nothing else.

use std::sync::LazyLock;

use sealwire_proto::burst::{Arrival, BurstBuilder, Route, Unsealed};
use sealwire_proto::envelope::{Extras, Kind, Lane, Stream};
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::grant::{Chain, Link, shorten};
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::limits::{
    ATTACHED_BYTES_MAX, ATTACHED_GRANTS_MAX, CLOCK_TOLERANCE, NAME_BYTES_MAX, PAYLOAD_BYTES_MAX,
    SEAL_GRANTS_MAX,
};
use sealwire_proto::member::{Loan, Member, MemberId, Name};
use sealwire_proto::record::Event;
use sealwire_proto::revocation::{Revoked, Target};
use sealwire_proto::{Code, Digest, Keypair, Pattern, Position, Time, Verifier, Version};

use crate::engine::core::Core;
use crate::engine::input::Call;
use crate::engine::link::{Outlet, Up};
use crate::engine::plan::Plan;
use crate::engine::{Command, Engine, Query, Result, tool_registers};
use crate::model::limits::{DESCRIPTION_BYTES_MAX, REMOTE_CALLS};

/// Why not, in words for the member's operator.
type Allowed = std::result::Result<(), String>;

const NOT_ITS_BUSINESS: &str = "a member under a grant can only serve and call; ask that of a \
    process that has the service's key";
const NOT_DELEGATED: &str = "this member acts only with the grants of requests that it is \
    handling; to begin tasks in the service's name, it needs a member grant with `--begin-tasks`";

/// The checks that need no state, and so run off the engine's thread. What a member says shares a
/// seal with what others say, and a peer refuses a burst whole if any of it is malformed.
pub fn check_form(up: &Up, verifier: &Verifier) -> bool {
    match up {
        Up::Emit(emitted) => emitted.slot.as_ref().is_none_or(|slot| {
            slot.payload().data.len() <= PAYLOAD_BYTES_MAX && !slot.has_grant_salts()
        }),
        Up::Call { call, .. } => match &**call {
            Call::Submit { unsealed, .. } => is_well_formed(unsealed, verifier),
            Call::Renew { grants, .. } => {
                let size = grants.iter().map(|grant| grant.to_string().len()).sum::<usize>();
                (1..=ATTACHED_GRANTS_MAX).contains(&grants.len())
                    && size <= ATTACHED_BYTES_MAX
                    && verifier.are_sealed(grants.iter().flat_map(|grant| grant.chain().ancestry()))
            }
            Call::Watch { .. } | Call::Cancel(_) => true,
        },
        Up::Command { command, .. } => match &**command {
            Command::Sign(chains) => {
                let above = chains.iter().flat_map(|chain| chain.0.ancestry().skip(1));
                chains.len() <= SEAL_GRANTS_MAX && verifier.are_sealed(above)
            }
            _ => true,
        },
        _ => true,
    }
}

/// Seals a request alone under a key that nobody trusts, and opens it as its receiver would.
fn is_well_formed(request: &Unsealed, verifier: &Verifier) -> bool {
    static KEY: LazyLock<Keypair> = LazyLock::new(|| Keypair::from_seed(&rand::random()));
    if !matches!(request.kind, Kind::Request { .. }) || request.grants_size() > ATTACHED_BYTES_MAX {
        return false;
    }
    let (sender, lane) = (KEY.identity(), Lane { run: [0; 16], stream: Stream::Requests });
    let route = Route { version: Version, sender, receiver: sender, lane, time: Time::default() };
    let mut builder = BurstBuilder::default();
    builder.push(request.clone());
    let burst = builder.seal(&KEY, route, 0);
    Arrival::open(burst.bytes(), burst.payloads().bytes().clone(), verifier).authentic().is_some()
}

/// It shares the service's pins of tools. It can neither change one nor approve a change.
fn may_set(register: &str, is_first: bool, value: &str) -> bool {
    let is_allowed = register.starts_with(tool_registers::WITHHELD)
        || (register.starts_with(tool_registers::PINNED) && is_first);
    is_allowed && register.len() <= NAME_BYTES_MAX && value.len() <= 2 * DESCRIPTION_BYTES_MAX
}

/// Whether a member grant is, or its holder.
pub(super) fn is_revoked(core: &Core, LoneChain(grant): &LoneChain) -> Result<bool> {
    let is_revoked = core.ledger.policy().check_revocations(grant, &core.log)?.is_err();
    Ok(is_revoked || core.has_revoked(&grant.terms().holder))
}

impl Engine {
    /// The transport has checked that the member holds its grant, and the grant's seal.
    pub(super) fn check_remote(&self, member: &Member) -> Result<Allowed> {
        let policy = self.core.ledger.policy();
        let Some(shown @ LoneChain(grant)) = &member.grant else {
            return Ok(Err("it shows no member grant".into()));
        };
        let terms = grant.terms();
        let is_granted = |pattern: &Pattern| {
            !pattern.is_built_in() && terms.rules.iter().any(|rule| rule.pattern.covers(pattern))
        };
        let problem = if terms.issuer != policy.identity() || grant.parent().is_some() {
            "its grant was not issued by this service".into()
        } else if terms.member.is_none() || terms.unknown.has_critical() {
            "its grant is no member grant; issue one with `sealwire grant --member PATTERN`".into()
        } else if is_revoked(&self.core, shown)? {
            "its member grant has been revoked".into()
        } else if let Err(verdict) = policy.check_validity(grant, self.core.now) {
            match verdict.code {
                Code::Expired => "its member grant has expired; issue another".into(),
                code => format!("its member grant does not hold ({code})"),
            }
        } else if let Some(offer) = member.handlers.iter().find(|it| !is_granted(&it.pattern)) {
            format!("its member grant does not cover its handler of {}", offer.pattern)
        } else if !member.roots.is_empty() {
            "only the service says whom it trusts; leave `trust` out".into()
        } else {
            return Ok(Ok(()));
        };
        Ok(Err(problem))
    }

    fn begins_tasks(&self, member: MemberId) -> bool {
        let member = self.core.ledger.member(member).filter(|it| it.expires() > self.core.now);
        let terms = member.and_then(|member| member.grant.as_ref()?.0.terms().member);
        terms.is_some_and(|terms| terms.begins_tasks)
    }

    /// The grants that came with a request which `member` is handling.
    fn delegated_to(&self, member: MemberId, request: Position) -> Vec<Digest> {
        let Some((request, renewal)) = self.scheduler.held(member, request) else {
            return Vec::new();
        };
        let sources = renewal.iter().chain([request]);
        sources.flat_map(|logged| logged.message().delegated()).map(|it| it.digest()).collect()
    }

    /// Whether `member` may act under `chain`, given the grants that were `delegated` to it.
    /// `is_built_in`: it would do so with a capability of Sealwire's own, such as reading a log.
    fn may_use(
        &self,
        member: MemberId,
        chain: &Link,
        delegated: &[Digest],
        is_built_in: bool,
    ) -> bool {
        let own = self.core.ledger.identity();
        // A task of the service's that has passed through a peer carries that peer's authority.
        let mut in_task = chain.ancestry().filter(|link| link.terms().task.is_some());
        let is_own_task =
            chain.terms().task.is_some() && in_task.all(|it| it.terms().issuer == own);
        chain.ancestry().any(|link| delegated.contains(&link.digest()))
            || (is_own_task && self.begins_tasks(member) && !(is_built_in && chain.root() == own))
    }

    fn may_hand_over(&self, member: MemberId, chain: &Chain, delegated: &[Digest]) -> bool {
        let is_built_in = chain.terms().rules.iter().any(|rule| rule.pattern.is_built_in());
        self.may_use(member, chain, delegated, is_built_in)
    }

    /// It also takes out of `call` what is not the member's to say.
    pub(super) fn check_call(
        &self,
        name: Name,
        call: &mut Call,
        outlet: &Outlet,
    ) -> Result<Allowed> {
        if name.key.is_none() {
            return Ok(Ok(()));
        }
        if outlet.calls().reaches(REMOTE_CALLS) {
            return Ok(Err(
                "this member has too many calls and replies waiting; let some end first".into(),
            ));
        }
        let member = name.id;
        let is_allowed = match call {
            Call::Submit { peer, unsealed, cause, .. } => {
                let held = cause.and_then(|cause| self.scheduler.held(member, cause));
                let digest = held.map(|(request, _)| request.message().digest());
                *cause = cause.filter(|_| digest.is_some());
                if let Some(extras) = &mut unsealed.extras {
                    extras.cause = digest;
                    extras.started = extras.started.filter(|_| digest.is_some());
                }
                unsealed.extras.take_if(|extras| **extras == Extras::NONE);
                // Or it could turn the service's other calls away from that peer.
                let identity = peer.identity();
                if self.core.setup.witnessing.named.contains(&identity)
                    || self.outbound.can_reach(&self.core, &identity)
                {
                    *peer = identity.into();
                }
                let delegated = cause.map_or(Vec::new(), |it| self.delegated_to(member, it));
                let capability = &unsealed.scope.capability;
                let is_built_in =
                    Pattern::from(capability.clone()).is_built_in() && !capability.needs_no_rule();
                let chain = unsealed.scope.chain.as_ref();
                let mut handed = unsealed.attached.iter().filter(|it| !it.terms().is_approval);
                chain.is_some_and(|chain| {
                    chain.terms().task == Some(unsealed.scope.task)
                        && self.may_use(member, chain, &delegated, is_built_in)
                }) && handed.all(|chain| self.may_hand_over(member, chain, &delegated))
            }
            Call::Watch { request, .. } | Call::Cancel(request) => {
                self.delegated_for(name, *request)?.is_some()
            }
            Call::Renew { request, grants } => {
                self.delegated_for(name, *request)?.is_some_and(|delegated| {
                    grants.iter().all(|it| self.may_hand_over(member, it.chain(), &delegated))
                })
            }
        };
        Ok(if is_allowed { Ok(()) } else { Err(NOT_DELEGATED.into()) })
    }

    /// `None` unless the request that was sent at `position` is the member's to follow: one that was
    /// made for a request which it is handling, or that it made itself in a task of the service's.
    fn delegated_for(&self, name: Name, position: Position) -> Result<Option<Vec<Digest>>> {
        let Some(request) = self.core.sent_request(position)? else { return Ok(None) };
        let Event::Sent(sent) = request.entry().event() else { return Ok(None) };
        let cause = sent.about[position.index()];
        if let Some(cause) = cause.filter(|cause| self.scheduler.held(name.id, *cause).is_some()) {
            return Ok(Some(self.delegated_to(name.id, cause)));
        }
        let task = request.message().scope.task;
        let held = self.scheduler.held_in(name.id, task);
        let delegated = Vec::from_iter(held.flat_map(|it| self.delegated_to(name.id, it)));
        let chain = request.message().scope.chain.as_ref();
        let is_own = chain.is_some_and(|chain| self.may_use(name.id, chain, &[], false));
        // By its key, a call may have joined one that was made for another request of the task.
        if !is_own && delegated.is_empty() {
            return Ok(None);
        }
        for number in self.core.log.postings(Fact::follows(position.entry()))? {
            if let Event::Called { member, requests } = self.core.log.entry(number)?.event()
                && member.key == name.key
                && requests.contains(&position)
            {
                return Ok(Some(delegated));
            }
        }
        Ok(None)
    }

    /// It also shortens the grants that would take authority out of the service for too long, and
    /// logs those that must end with their requests.
    pub(super) fn check_command(&mut self, name: Name, command: &mut Command) -> Allowed {
        let chains = match command {
            Command::Drain
            | Command::Retire
            | Command::SetAlarm(_)
            | Command::AwaitExcess { .. } => {
                return Err("only the process that has the log asks that".into());
            }
            _ if name.key.is_none() => return Ok(()),
            Command::CompareAndSet { name, expected, value, .. }
                if may_set(name, expected.is_none(), value) =>
            {
                return Ok(());
            }
            Command::Sign(chains) => chains,
            _ => return Err(NOT_ITS_BUSINESS.into()),
        };
        let mut loans = Vec::new();
        for LoneChain(chain) in chains {
            let requests = self.check_signing(name, chain)?;
            if chain.terms().holder == self.core.ledger.identity() {
                continue;
            }
            let held = requests.iter().filter_map(|it| self.scheduler.held(name.id, *it));
            let deadline = held.map(|(request, _)| request.message().envelope.deadline).max();
            let own_end = self.core.ledger.member(name.id).map(Member::expires);
            let until = deadline.or(own_end).unwrap_or_default();
            if chain.terms().expires > until {
                *chain = shorten(chain, until).ok_or(
                    "a member's grant to another ends with its request or its member grant, and \
                     this one would not have begun by then",
                )?;
            }
            if !requests.is_empty() {
                let expires = chain.expires() + CLOCK_TOLERANCE;
                loans.push(Loan { grant: chain.digest(), expires, member: name.id, requests });
            }
        }
        // With no room nothing is signed.
        if !loans.is_empty() && self.core.room.gone().is_none() {
            self.core.record(Event::Lent { loans });
        }
        Ok(())
    }

    /// Gives the member's requests from whose grants `chain` comes.
    fn check_signing(
        &self,
        name: Name,
        chain: &Chain,
    ) -> std::result::Result<Vec<Position>, String> {
        let terms = chain.terms();
        if terms.issued > self.core.now + CLOCK_TOLERANCE {
            return Err("this member's clock is ahead of its service's; set it right".into());
        }
        let Some(task) = terms.task.filter(|_| !terms.is_approval && terms.member.is_none()) else {
            return Err("a member under a grant issues only grants that are bound to a task".into());
        };
        if Some(terms.holder) == name.key {
            return Err("a member cannot hand its service's authority to its own key".into());
        }
        let is_source = |request: &Position| {
            let delegated = self.delegated_to(name.id, *request);
            chain.ancestry().any(|link| delegated.contains(&link.digest()))
        };
        let mut requests = Vec::from_iter(self.scheduler.held_in(name.id, task).filter(is_source));
        requests.sort_unstable();
        let is_allowed = terms.issuer == self.core.ledger.identity()
            && chain.check_links().is_ok()
            && (!requests.is_empty() || self.may_hand_over(name.id, chain, &[]));
        if is_allowed { Ok(requests) } else { Err(NOT_DELEGATED.into()) }
    }

    /// Revokes what remote members have delegated for requests that they no longer have. Otherwise one
    /// could keep a request's authority under a second key.
    #[inline]
    pub(in crate::engine) fn end_loans(&mut self) -> Result {
        let is_over = |loan: &&Loan| {
            let is_held = |request: &Position| self.scheduler.held(loan.member, *request).is_some();
            loan.expires > self.core.now && !loan.requests.iter().any(is_held)
        };
        let over = self.core.ledger.loans().filter(is_over);
        let targets = Vec::from_iter(over.map(|loan| Target::Grant(loan.grant)));
        if targets.is_empty() {
            return Ok(());
        }
        let own = self.core.ledger.identity();
        for &target in &targets {
            let mut plan = Plan::new(Revoked { target, signer: own }, own, self.core.now);
            plan.search(&self.core.log)?;
            let searched = self.core.log.size();
            self.outbound.tell_of(&mut self.core, plan, searched)?;
        }
        self.enforce_revocations(&targets)
    }

    pub(super) fn check_query(&self, name: Name, query: &Query) -> Allowed {
        let is_allowed = match query {
            Query::State | Query::LastSent { .. } => true,
            Query::Register(register) if register.starts_with(tool_registers::ALL) => true,
            _ => name.key.is_none(),
        };
        if is_allowed { Ok(()) } else { Err(NOT_ITS_BUSINESS.into()) }
    }
}
