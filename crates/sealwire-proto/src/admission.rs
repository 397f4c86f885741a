//! Steps 5 to 7 of admission: whether a chain authorizes a message. They need no history, so
//! senders and `inspect` ask the same questions of the same code.

mod counts;
mod judge;
mod keys;
mod refunds;
mod revival;

use foldhash::HashMap;

pub use counts::{Remaining, remaining};
pub(crate) use judge::{Judge, JudgeError};
use judge::{Step, Stop};
pub(crate) use keys::EarlierKeys;
pub(crate) use refunds::{is_charged, refund_of};

use crate::burst::Message;
use crate::capability::{APPROVE, PatternMap};
use crate::clock::Clock;
use crate::constraint::Arguments;
use crate::grant::{Approvers, Link, Rule};
use crate::history::{History, HistoryError};
use crate::limits::{CLOCK_TOLERANCE, DEADLINE_AHEAD_MAX, RULES};
use crate::payload::{PayloadRef, Salt};
use crate::revocation::{Revocations, Revoked, Target};
use crate::{Capability, Code, Digest, Identity, Pattern, TaskId, Time, Verdict};

/// Stands in a logged verdict for an argument that the rule does not list.
pub const UNLISTED: &str = "(unlisted)";

/// What a check found, unless the log could not answer.
pub type Checked = Result<Result<(), Verdict>, HistoryError>;

/// What a node's log says about whom it obeys.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) identity: Identity,
    roots: HashMap<Identity, Vec<Pattern>>,
    pub(crate) revocations: Revocations,
    pub(crate) clock: Clock,
    /// Counted links issued before this may have been charged in a log that is lost.
    pub(crate) counts_since: Time,
    /// Links issued before this may have been revoked in a part of the log that is lost.
    pub(crate) grants_since: Time,
    /// The version of the rules that apply.
    pub(crate) rules: u64,
    pub(crate) earlier_keys: EarlierKeys,
    pub(crate) handlers: PatternMap<()>,
}

/// A call, as far as rules look at it.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub receiver: &'a Identity,
    pub capability: &'a Capability,
    pub payload: PayloadRef<'a>,
    /// The envelope's, once there is one. It answers for a payload that is erased.
    pub commitment: Option<&'a Digest>,
    pub salt: Option<&'a Salt>,
    /// The version of the rules that apply.
    pub rules: u64,
}

impl<'a> Attempt<'a> {
    /// A payload that is gone counts as an empty one.
    #[inline]
    pub fn of(message: Message<'a>, rules: u64) -> Self {
        let absent = PayloadRef { kind: message.envelope.payload_type, data: &[] };
        Self {
            receiver: &message.burst.route.receiver,
            capability: &message.scope.capability,
            payload: message.payload_ref().unwrap_or(absent),
            commitment: Some(&message.envelope.commitment),
            salt: message.salt(),
            rules,
        }
    }

    /// Whether its payload is the one that a rule names, or from version 2 on an equal one.
    #[inline]
    fn is_exactly(&self, exact: &Digest) -> bool {
        self.commitment == Some(exact)
            || (self.rules >= 2 && self.salt.is_some_and(|salt| self.payload.opens(exact, salt)))
    }
}

impl Policy {
    /// A node that trusts only itself.
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            roots: HashMap::default(),
            revocations: Revocations::default(),
            clock: Clock::default(),
            counts_since: Time::default(),
            grants_since: Time::default(),
            rules: RULES,
            earlier_keys: EarlierKeys::default(),
            handlers: PatternMap::from_iter([]),
        }
    }

    /// Those that the node knew when its log left the rules of version 1.
    pub fn peers_of_version_1(&self) -> &[Identity] {
        &self.earlier_keys.senders
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The version of the rules that apply.
    pub fn rules(&self) -> u64 {
        self.rules
    }

    pub fn set_roots(&mut self, roots: &[(Identity, Pattern)]) {
        self.roots.clear();
        for (root, pattern) in roots {
            self.roots.entry(*root).or_default().push(pattern.clone());
        }
    }

    /// In order.
    pub fn roots(&self) -> Vec<(Identity, Pattern)> {
        let pairs =
            self.roots.iter().flat_map(|(&root, all)| all.iter().map(move |p| (root, p.clone())));
        let mut roots: Vec<_> = pairs.collect();
        roots.sort_unstable();
        roots
    }

    pub(crate) fn set_handlers(&mut self, handlers: &[Pattern]) {
        self.handlers = handlers.iter().map(|pattern| (pattern.clone(), ())).collect();
    }

    /// The patterns that have a handler in some member, or wait for one.
    pub fn handlers(&self) -> Vec<Pattern> {
        self.handlers.patterns()
    }

    /// Whether `root` may grant `capability`, or anything at all if that is `None`.
    #[inline]
    pub fn trusts(&self, root: &Identity, capability: Option<&Capability>) -> bool {
        let allows = |pattern: &Pattern| capability.is_none_or(|name| pattern.matches(name));
        *root == self.identity || self.roots.get(root).is_some_and(|all| all.iter().any(allows))
    }

    /// Whether this node has itself revoked an identity.
    pub fn has_revoked(
        &self,
        identity: &Identity,
        history: &impl History,
    ) -> Result<bool, HistoryError> {
        self.is_signed(
            Revoked { target: Target::Identity(*identity), signer: self.identity },
            history,
        )
    }

    fn is_signed(&self, revoked: Revoked, history: &impl History) -> Result<bool, HistoryError> {
        let signers = std::iter::once(&revoked.signer);
        self.revocations.is_any_signed([revoked.target], signers, &self.identity, history)
    }

    fn check_root(&self, chain: &Link, capability: Option<&Capability>) -> Result<(), Verdict> {
        let trusted = self.trusts(&chain.root(), capability);
        trusted.then_some(()).ok_or_else(|| Verdict::from(Code::UntrustedRoot).at_link(0))
    }

    #[inline]
    pub fn check_revocations(&self, chain: &Link, history: &impl History) -> Checked {
        let revoked = self.revocations.first_revoked(chain, &self.identity, history)?;
        Ok(revoked.map_or(Ok(()), |link| Err(Verdict::from(Code::Revoked).at_link(link))))
    }

    /// Step 6, for the chain.
    pub fn check_validity(&self, chain: &Link, now: Time) -> Result<(), Verdict> {
        let at = |code, link: &Link| Verdict::from(code).at_link(link.index());
        for link in chain.links() {
            let terms = link.terms();
            if self.clock.has_passed(terms.issued, terms.expires, now) {
                return Err(at(Code::Expired, link).by(now.since(terms.expires)));
            }
            if terms.not_before > now + CLOCK_TOLERANCE {
                return Err(at(Code::NotYetValid, link).by(terms.not_before.since(now)));
            }
            if terms.issued < self.grants_since {
                let age = self.grants_since.since(terms.issued);
                return Err(at(Code::LogReset, link).in_field("restored").by(age));
            }
        }
        Ok(())
    }

    /// Step 6, for the envelope.
    fn check_times(&self, message: Message<'_>, now: Time) -> Result<(), Verdict> {
        let time = message.burst.route.time;
        let deadline = message.envelope.deadline;
        let refuse = |code, field, gap| Err(Verdict::from(code).in_field(field).by(gap));
        // Or correcting a clock that ran ahead would refuse new calls until it had caught up.
        let has_passed = if self.rules >= 2 && self.clock.is_since_last_step(time + CLOCK_TOLERANCE)
        {
            deadline <= now
        } else {
            self.clock.has_passed(time, deadline, now)
        };
        if has_passed {
            refuse(Code::Expired, "deadline", now.since(deadline))
        } else if time > now + CLOCK_TOLERANCE {
            refuse(Code::NotYetValid, "time", time.since(now))
        } else if deadline > now + DEADLINE_AHEAD_MAX {
            refuse(Code::DeadlineTooFar, "deadline", deadline.since(now))
        } else {
            Ok(())
        }
    }

    /// Step 5 for a request.
    fn check_request<'a>(&self, request: Message<'a>, history: &impl History) -> Step<&'a Link> {
        let scope = request.scope;
        let chain = scope.chain.as_ref().ok_or(Code::UntrustedRoot)?;
        let capability = Some(&scope.capability).filter(|name| needs_rule(name, false, self.rules));
        self.check_root(chain, capability)?;
        check_end(chain, &request.burst.route.sender, &scope.task)?;
        self.check_revocations(chain, history)??;
        Ok(chain)
    }

    /// What must hold for as long as an admitted request's handler runs: trust, and no revocation
    /// of its chain or of the approvals that it needed.
    pub fn check_authority(&self, request: Message<'_>, history: &impl History) -> Checked {
        let chain = self.check_request(request, history);
        checked(chain.and_then(|chain| self.check_approvals_stand(request, chain, None, history)))
    }

    /// What every claim checks again: authority, expiry and the deadline.
    pub fn check_claim(&self, request: Message<'_>, now: Time, history: &impl History) -> Checked {
        checked(self.check_request(request, history).and_then(|chain| {
            self.check_validity(chain, now)?;
            self.check_times(request, now)?;
            self.check_approvals_stand(request, chain, Some(now), history)
        }))
    }

    /// Delegated grants are bound to the request's task, and were issued by its sender to this node.
    /// So a caller cannot have the handler act on authority that the caller lacks.
    fn check_delegated(&self, message: Message<'_>, history: &impl History) -> Step {
        let in_grants = |verdict: Verdict| verdict.in_field("grants");
        for chain in message.delegated() {
            check_end(chain, &self.identity, &message.scope.task).map_err(in_grants)?;
            if chain.terms().issuer != message.burst.route.sender {
                return Err(in_grants(Code::WrongHolder.into()).into());
            }
            self.check_revocations(chain, history)?.map_err(in_grants)?;
        }
        Ok(())
    }

    /// Whether a revocation is taken, and then whether it shows standing.
    fn check_standing(
        &self,
        message: Message<'_>,
        revoked: Revoked,
        now: Time,
        history: &impl History,
    ) -> Step<bool> {
        let signer = &revoked.signer;
        if self.has_revoked(signer, history)? {
            return Err(Code::Revoked.into());
        }
        // Anyone who has seen a notice can bring it again.
        let is_news = *signer == message.burst.route.sender || !self.is_signed(revoked, history)?;
        if self.trusts(signer, None) {
            return Ok(is_news);
        }
        let chain = message.scope.chain.as_ref().ok_or(Code::UntrustedRoot)?;
        match self.check_signers_link(chain, signer, history) {
            Ok(held) => Ok(is_news && self.check_validity(held, now).is_ok()),
            // A holder listens to those above it. Anyone can issue it a grant, so that shows nothing.
            Err(Stop::Verdict(..)) if self.rules >= 2 && self.holds_under(chain, signer) => {
                Ok(false)
            }
            Err(stop) => Err(stop),
        }
    }

    /// The unrevoked link that `signer` holds in a chain from a root. It may have expired, since
    /// clocks differ and a revocation is better late than lost.
    fn check_signers_link<'a>(
        &self,
        chain: &'a Link,
        signer: &Identity,
        history: &impl History,
    ) -> Step<&'a Link> {
        self.check_root(chain, None)?;
        chain.check_links()?;
        let held =
            chain.links().find(|link| link.terms().holder == *signer).ok_or(Code::WrongHolder)?;
        self.check_revocations(held, history)??;
        Ok(held)
    }

    fn holds_under(&self, chain: &Link, signer: &Identity) -> bool {
        chain.terms().holder == self.identity
            && chain.is_under(signer)
            && chain.check_links().is_ok()
    }
}

#[inline]
fn checked(step: Step) -> Checked {
    match step {
        Ok(()) => Ok(Ok(())),
        Err(Stop::Verdict(verdict, _)) => Ok(Err(verdict)),
        Err(Stop::Error(JudgeError::History(error))) => Err(error),
        Err(Stop::Error(JudgeError::PayloadErased)) => unreachable!("these checks read no payload"),
    }
}

/// Checks that a chain is unbroken, and ends with `holder` in `task`.
fn check_end(chain: &Link, holder: &Identity, task: &TaskId) -> Result<(), Verdict> {
    chain.check_links()?;
    let refuse = |code| Err(Verdict::from(code).at_link(chain.index()));
    if chain.terms().holder != *holder {
        refuse(Code::WrongHolder)
    } else if chain.terms().task.as_ref() != Some(task) {
        refuse(Code::WrongTask)
    } else {
        Ok(())
    }
}

/// Whether step 7 applies. A key binds the whole task, so it takes a rule to use one, unless
/// it is an ask's, which can be no other step's.
#[inline]
pub fn needs_rule(capability: &Capability, has_key: bool, rules: u64) -> bool {
    match capability.is_ask() {
        true => rules < 2,
        false => !capability.needs_no_rule() || (has_key && rules >= 2),
    }
}

/// What the key of each ask from `sender` begins with.
pub fn ask_key_prefix(sender: &Identity) -> String {
    format!("{APPROVE}/{sender}/")
}

/// Step 7: every link is checked against the message, so narrowing needs no proof.
pub fn check_rules(chain: &Link, attempt: Attempt<'_>) -> Result<(), Verdict> {
    chain.links().try_for_each(|link| {
        let rule = check_reach(link, attempt.receiver, attempt.capability)?;
        let failed = |field: &str| {
            Verdict::from(Code::ConstraintFailed).at_link(link.index()).in_field(field)
        };
        if rule.payload.is_some_and(|exact| !attempt.is_exactly(&exact)) {
            return Err(failed("payload"));
        }
        rule.check_arguments(attempt.payload).map_err(|field| failed(&field))?;
        check_budget_field(rule, attempt).map_err(|field| failed(&field))?;
        match &rule.approvers {
            Some(approvers) if attempt.rules >= 2 => check_approvers_apart(chain, link, approvers),
            _ => Ok(()),
        }
    })
}

/// Version 1 took only an integer as an amount. Version 2 refuses a look-alike of the field, which
/// a handler could read in its place.
#[inline]
fn check_budget_field(rule: &Rule, attempt: Attempt<'_>) -> Result<(), String> {
    let Some((field, value)) = rule.budget_field().zip(attempt.payload.as_value()) else {
        return Ok(());
    };
    if attempt.rules < 2 {
        let amount = field.get(value).and_then(|amount| amount.unsigned());
        return amount.map(drop).ok_or_else(|| field.to_string());
    }
    if rule.arguments.is_some() {
        // Its conditions have been checked with the field among them.
        return Ok(());
    }
    let open = Arguments { conditions: Vec::new(), open: true };
    open.check(Some(value), Some(field)).map_err(|violation| violation.field)
}

/// An approver who hands the grant on could approve the calls of a second key of its own. The
/// issuer of the rule is not bound by it, and could as well have issued another.
fn check_approvers_apart(
    chain: &Link,
    asking: &Link,
    approvers: &Approvers,
) -> Result<(), Verdict> {
    for link in chain.links().skip(asking.index() + 1) {
        let issuer = link.terms().issuer;
        let is_handed_on = issuer != link.terms().holder && issuer != asking.terms().issuer;
        if is_handed_on && approvers.among.contains(&issuer) {
            return Err(Verdict::from(Code::BrokenChain)
                .at_link(link.index())
                .in_field("approvers"));
        }
    }
    Ok(())
}

/// The rule by which one link lets `capability` be called at `receiver`, with some arguments.
#[inline]
pub fn check_reach<'a>(
    link: &'a Link,
    receiver: &Identity,
    capability: &Capability,
) -> Result<&'a Rule, Verdict> {
    let refuse = |code| Verdict::from(code).at_link(link.index());
    let (_, rule) = link.terms().rule_for(capability).ok_or_else(|| refuse(Code::NotGranted))?;
    if rule.audience.is_some_and(|audience| audience != *receiver) {
        return Err(refuse(Code::WrongAudience));
    }
    Ok(rule)
}
