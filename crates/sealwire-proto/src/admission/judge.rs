//! Steps 3 to 9 of admission for one authentic burst, in their documented order.

use foldhash::HashMap;

use super::counts::Counts;
use super::keys::Keys;
use super::{Attempt, Policy, UNLISTED, ask_key_prefix, check_rules, needs_rule};
use crate::burst::{Burst, Message};
use crate::endings::Place;
use crate::envelope::{Kind, RequestId, Scope};
use crate::extension::Present;
use crate::grant::Link;
use crate::history::{Fact, History, HistoryError, Numbers};
use crate::ledger::Ledger;
use crate::limits::BURST_ENVELOPES_MAX;
use crate::record::Judgement;
use crate::{Capability, Code, Digest, Identity, Position, Time, Verdict};

/// Why a burst has no verdicts.
#[derive(Debug)]
pub(crate) enum JudgeError {
    History(HistoryError),
    /// Only when a logged burst is judged again: a payload that the verdict rests on is gone.
    PayloadErased,
}

impl From<HistoryError> for JudgeError {
    fn from(error: HistoryError) -> Self {
        Self::History(error)
    }
}

/// Why an envelope goes no further.
pub(super) enum Stop {
    /// With the logged envelope that the verdict is about.
    Verdict(Verdict, Option<Position>),
    Error(JudgeError),
}

pub(super) type Step<T = ()> = Result<T, Stop>;

impl Stop {
    pub(super) fn into_refusal(self) -> Step<Verdict> {
        if let Self::Verdict(verdict, _) = self { Ok(verdict) } else { Err(self) }
    }
}

impl From<Verdict> for Stop {
    fn from(verdict: Verdict) -> Self {
        Self::Verdict(verdict, None)
    }
}

impl From<Code> for Stop {
    fn from(code: Code) -> Self {
        Self::Verdict(code.into(), None)
    }
}

impl From<HistoryError> for Stop {
    fn from(error: HistoryError) -> Self {
        Self::Error(error.into())
    }
}

/// Holds what the earlier envelopes of the burst did, since the ledger learns that only afterwards.
pub(crate) struct Judge<'a, H> {
    policy: &'a Policy,
    ledger: &'a Ledger,
    shows_standing: bool,
    /// The last scope whose chain passed steps 5 and 6. Requests change nothing that those look at.
    sound_scope: Option<&'a Scope>,
    history: &'a H,
    now: Time,
    numbers: Numbers<'a, H>,
    keys: Keys<'a, H>,
    counts: Counts<'a, H>,
    /// The next part of each call that has had a reply here, or `None` after its last.
    next_parts: HashMap<Position, Option<u64>>,
}

impl<'a, H: History> Judge<'a, H> {
    pub fn new(ledger: &'a Ledger, history: &'a H, now: Time) -> Self {
        let policy = ledger.policy();
        Self {
            ledger,
            policy,
            shows_standing: false,
            sound_scope: None,
            history,
            now,
            numbers: Numbers::new(history),
            keys: Keys::new(policy, history, ledger.size()),
            counts: Counts::new(policy, history),
            next_parts: HashMap::default(),
        }
    }

    pub fn judge(mut self, carrier: &Identity, burst: &'a Burst) -> Result<Judgement, JudgeError> {
        let route = &burst.route;
        if route.receiver != self.policy.identity {
            return Ok(Judgement::all(burst, Code::WrongReceiver));
        }
        let last = self.history.latest(Fact::lane(&route.sender, route.lane))?;
        let is_carried = *carrier != route.sender;
        let mut judgement = Judgement::default();
        judgement.verdicts.reserve_exact(burst.count());
        judgement.about.reserve_exact(burst.count());
        for message in burst.messages() {
            let is_stale = is_carried || Some(message.sequence()) <= last;
            judgement.stale += u16::from(is_stale);
            let step = if is_stale { self.stale(message, is_carried) } else { self.fresh(message) };
            let (verdict, about) = match step {
                Ok(about) => (Verdict::ADMITTED, about),
                Err(Stop::Verdict(verdict, about)) => (verdict, about),
                Err(Stop::Error(error)) => return Err(error),
            };
            judgement.verdicts.push(verdict);
            judgement.about.push(about);
        }
        Ok(Judgement {
            counts: self.counts.into_totals(),
            shows_standing: self.shows_standing,
            binds_task_keys: self.keys.has_bound_for_tasks().then_some(Present),
            ..judgement
        })
    }

    /// Step 4, for an envelope that cannot move its lane.
    fn stale(&mut self, message: Message<'_>, is_carried: bool) -> Step<Option<Position>> {
        let route = &message.burst.route;
        let first = self.numbers.find(&route.sender, route.lane, message.sequence())?;
        let same = first.as_ref().filter(|(first, _)| first.message().digest() == message.digest());
        let (verdict, about) = match same {
            _ if is_carried => (Code::Replay.into(), same),
            Some((_, verdict)) => (verdict.repeated(), same),
            None if first.is_none()
                && self.numbers.may_be_archived(
                    &route.sender,
                    route.lane,
                    message.sequence(),
                )? =>
            {
                (Verdict::from(Code::Erased).in_field("sequence"), None)
            }
            None => (Verdict::from(Code::Conflict).in_field("sequence"), first.as_ref()),
        };
        Err(Stop::Verdict(verdict, about.map(|(first, _)| first.position())))
    }

    fn fresh(&mut self, message: Message<'a>) -> Step<Option<Position>> {
        if message.envelope.extras().unknown.has_critical() {
            return Err(Verdict::from(Code::UnsupportedVersion).in_field("extensions").into());
        }
        match &message.envelope.kind {
            Kind::Request { .. } => self.request(message).map(|()| None),
            Kind::Reply { request, part, ending } => match &message.envelope.extras().answers {
                Some(place) => self.lone_reply(message, request, *part, place).map(Some),
                None => self.reply(message, request, *part, ending.is_some()).map(Some),
            },
            Kind::Cancel(request) => self.own_request(message, request).map(Some),
            Kind::Renew(request) => {
                let request = self.own_request(message, request)?;
                self.policy.check_delegated(message, self.history)?;
                Ok(Some(request))
            }
            Kind::Revoke(_) => {
                let revoked = message.revoked().expect("it is a revocation");
                self.shows_standing |=
                    self.policy.check_standing(message, revoked, self.now, self.history)?;
                Ok(None)
            }
        }
    }

    /// Steps 5 to 9.
    fn request(&mut self, message: Message<'a>) -> Step {
        let policy = self.policy;
        let capability = &message.scope.capability;
        let chain = match (&message.scope.chain, self.sound_scope) {
            (Some(chain), Some(scope)) if std::ptr::eq(scope, message.scope) => {
                policy.check_delegated(message, self.history)?;
                chain
            }
            _ => {
                let chain = policy.check_request(message, self.history)?;
                policy.check_delegated(message, self.history)?;
                policy.check_validity(chain, self.now)?;
                self.sound_scope = Some(message.scope);
                chain
            }
        };
        policy.check_times(message, self.now)?;
        self.shows_standing = true;

        // A logged request can be judged again without its payload, if no rule looks into it.
        if message.payload_ref().is_none() && reads_payload(chain, message, policy.rules) {
            return Err(Stop::Error(JudgeError::PayloadErased));
        }
        let attempt = Attempt::of(message, policy.rules);
        let needs_rule =
            needs_rule(capability, message.envelope.extras().key.is_some(), policy.rules);
        if needs_rule {
            check_rules(chain, attempt)
                .map_err(|verdict| without_payload_keys(verdict, chain, capability))?;
        }
        let key = message.envelope.extras().key.as_ref();
        let is_ask = !needs_rule && capability.is_ask();
        let sender = &message.burst.route.sender;
        if is_ask && key.is_some_and(|key| !key.starts_with(&ask_key_prefix(sender))) {
            return Err(Verdict::from(Code::Conflict).in_field("key").into());
        }
        let key = key.map(|key| self.keys.check(message, key)).transpose()?;
        if needs_rule {
            self.charge(message, chain, attempt)?;
        } else if !is_ask {
            self.check_handler(capability)?;
        }
        if let Some(key) = key {
            self.keys.bind(key, message);
        }
        Ok(())
    }

    /// Step 9.
    fn charge(&mut self, message: Message<'_>, chain: &Link, attempt: Attempt<'_>) -> Step {
        self.counts.begin();
        if self.policy.rules == 1 {
            self.counts.check_approvers(message, chain, attempt, self.now)?;
        }
        self.counts.check_limits(chain, attempt)?;
        self.check_handler(attempt.capability)?;
        // Last, so that nobody is asked to approve a call that could not pass.
        if self.policy.rules >= 2 {
            self.counts.check_approvers(message, chain, attempt, self.now)?;
        }
        self.counts.charge();
        Ok(())
    }

    fn check_handler(&self, capability: &Capability) -> Step {
        self.policy.handlers.get(capability).map(drop).ok_or(Code::NoHandler.into())
    }

    fn reply(
        &mut self,
        message: Message<'_>,
        request: &Digest,
        part: u64,
        is_last: bool,
    ) -> Step<Position> {
        let call = self.ledger.call(request).filter(|call| call.peer == message.burst.route.sender);
        let call = call.ok_or(Code::UnknownRequest)?;
        let refuse = |code, field| {
            Err(Stop::Verdict(Verdict::from(code).in_field(field), Some(call.position)))
        };
        if call.scope != *message.scope {
            return refuse(Code::WrongTask, "task");
        }
        let next = self.next_parts.entry(call.position).or_insert(Some(call.parts));
        if *next != Some(part) {
            return refuse(Code::Conflict, "part");
        }
        *next = (!is_last).then_some(part.saturating_add(1));
        self.shows_standing = true;
        Ok(call.position)
    }

    /// The one reply that a request which wants none can get, while its ending is awaited.
    fn lone_reply(
        &mut self,
        message: Message<'_>,
        request: &Digest,
        part: u64,
        place: &Place,
    ) -> Step<Position> {
        let entry = self.history.latest(Fact::one_way_burst(&place.root))?;
        let position = entry
            .filter(|_| usize::from(place.index) < BURST_ENVELOPES_MAX)
            .map(|entry| Position::new(entry, place.index.into()))
            .filter(|position| self.ledger.is_unended(&message.burst.route.sender, *position))
            .ok_or(Code::UnknownRequest)?;
        let sent = self.history.logged(position)?;
        if sent.message().digest() != *request {
            return Err(Code::UnknownRequest.into());
        }
        let refuse =
            |code, field| Err(Stop::Verdict(Verdict::from(code).in_field(field), Some(position)));
        if sent.message().scope.without_chain() != *message.scope {
            return refuse(Code::WrongTask, "task");
        }
        if part != 0 || self.next_parts.insert(position, None).is_some() {
            return refuse(Code::Conflict, "part");
        }
        self.shows_standing = true;
        Ok(position)
    }

    /// The accepted request that a cancel or a renewal names, if the same identity signed both.
    fn own_request(&mut self, message: Message<'_>, id: &RequestId) -> Step<Position> {
        let found = self.numbers.find(&message.burst.route.sender, id.lane, id.sequence)?;
        let (request, _) = found
            .filter(|(request, verdict)| {
                let request = request.message();
                verdict.refusal().is_none()
                    && request.digest() == id.digest
                    && matches!(request.envelope.kind, Kind::Request { .. })
            })
            .ok_or(Code::UnknownRequest)?;
        if request.message().scope.without_chain() != *message.scope {
            return Err(Verdict::from(Code::WrongTask).in_field("task").into());
        }
        self.shows_standing |= self.ledger.open_request(request.position()).is_some();
        Ok(request.position())
    }
}

fn reads_payload(chain: &Link, request: Message<'_>, version: u64) -> bool {
    let may_be_equal = |exact| version >= 2 && exact != request.envelope.commitment;
    let mut rules =
        chain.ancestry().filter_map(|link| link.terms().rule_for(&request.scope.capability));
    rules.any(|(_, rule)| {
        rule.arguments.is_some()
            || rule.budget.is_some()
            || rule.approvers.is_some()
            || rule.payload.is_some_and(may_be_equal)
    })
}

/// A key that the rule does not list is part of the payload. A verdict outlives erasure and is shown
/// in its neighbours' proofs, so it names only what the rule names.
#[cold]
fn without_payload_keys(verdict: Verdict, chain: &Link, capability: &Capability) -> Verdict {
    if verdict.code != Code::ConstraintFailed {
        return verdict;
    }
    let link = verdict.link().and_then(|index| chain.links().nth(index));
    let rule = link.and_then(|link| link.terms().rule_for(capability));
    let (Some((_, rule)), Some(field)) = (rule, verdict.field()) else { return verdict };
    let conditions = rule.arguments.iter().flat_map(|arguments| &arguments.conditions);
    let mut listed = conditions.map(|condition| &condition.field).chain(rule.budget_field());
    let is_listed =
        matches!(field, "payload" | "(payload)") || listed.any(|name| name.to_string() == field);
    if is_listed { verdict } else { verdict.in_field(UNLISTED) }
}

impl Judgement {
    /// One verdict for a whole burst, which moves no lane.
    pub(crate) fn all(burst: &Burst, code: Code) -> Self {
        let count = burst.count();
        let verdicts = vec![code.into(); count];
        let about = vec![None; count];
        Self { stale: count as u16, verdicts, about, ..Self::default() }
    }
}
