//! Putting a grant together, step by step.

use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::constraint::{Arguments, Condition};
use sealwire_proto::grant::{Approvers, Budget, Draft, Grant, Rule, RuleDraft};
use sealwire_proto::internal::GrantExt;
use sealwire_proto::member::Membership;
use sealwire_proto::payload::ToPayload;
use sealwire_proto::{Identity, Pattern, TaskId, Time, check_name};

use super::Issuer;
use super::counts::{Basis, Naming};
use super::spool::sync_record;
use crate::{Error, Result, ToPeer};

/// A grant that is being put together. A mistake in any step is reported when it is issued.
///
/// A rule is the patterns that are allowed since the last [`and`](Self::and), or with none, all of
/// the parent's. Limits such as [`at`](Self::at) and [`uses`](Self::uses) are the rule's, and its
/// patterns share one count.
#[must_use = "a grant is not signed until `issue` or `once`"]
pub struct GrantBuilder {
    issuer: Issuer,
    draft: Result<Box<Draft>>,
    /// A task's grants, of which the first that covers the patterns is the parent.
    pub(crate) parents: Option<Arc<[Grant]>>,
    /// The parent is a `*` that nobody asked for, which is not to be handed on by an oversight.
    pub(crate) needs_pattern: bool,
    pub(crate) naming: Naming,
    allows_calls: bool,
    patterns: Vec<Pattern>,
    limits: Result<Box<Limits>>,
}

/// A rule without its pattern.
#[derive(Clone)]
struct Limits {
    rule: RuleDraft,
    is_set: bool,
}

impl Default for Limits {
    fn default() -> Self {
        static ANY: std::sync::LazyLock<Pattern> =
            std::sync::LazyLock::new(|| "*".parse().expect("a pattern"));
        Self { rule: RuleDraft::new(ANY.clone()), is_set: false }
    }
}

impl GrantBuilder {
    pub(super) fn new(issuer: Issuer, holder: impl ToPeer) -> Self {
        let draft = issuer.resolve_party(holder).map(|holder| Box::new(Draft::new(holder)));
        Self {
            issuer,
            draft,
            parents: None,
            needs_pattern: false,
            naming: Naming::default(),
            allows_calls: false,
            patterns: Vec::new(),
            limits: Ok(Box::default()),
        }
    }

    fn set(self, change: impl FnOnce(&mut Draft)) -> Self {
        self.try_set(|draft| {
            change(draft);
            Ok(())
        })
    }

    fn try_set(mut self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        if let Ok(draft) = &mut self.draft
            && let Err(error) = change(draft)
        {
            self.draft = Err(error);
        }
        self
    }

    /// The first mistake is the one that is reported.
    fn fail(self, error: impl Into<Error>) -> Self {
        self.try_set(|_| Err(error.into()))
    }

    fn limit(mut self, change: impl FnOnce(&mut RuleDraft, &Issuer) -> Result<()>) -> Self {
        if let Ok(Limits { rule, is_set }) = self.limits.as_deref_mut() {
            *is_set = true;
            if let Err(error) = change(rule, &self.issuer) {
                self.limits = Err(error);
            }
        }
        self
    }

    /// Allows a capability, `notes.*` or `*`. With no pattern, a child allows what its parent does.
    pub fn allow(self, pattern: &str) -> Self {
        Self { allows_calls: true, ..self }.add_pattern(pattern)
    }

    fn add_pattern(mut self, pattern: &str) -> Self {
        match pattern.trim().parse::<Pattern>() {
            Ok(pattern) => self.patterns.push(pattern),
            Err(error) => return self.fail(error),
        }
        self
    }

    /// Makes it a member grant, under which its holder may serve `pattern` as a member of this
    /// service. See [`NodeBuilder::member_of`](crate::NodeBuilder::member_of). It allows no call.
    pub fn member(self, pattern: &str) -> Self {
        self.set(|draft| _ = draft.member.get_or_insert(Membership { begins_tasks: false }))
            .add_pattern(pattern)
    }

    /// Lets a [member](Self::member) also begin tasks in this identity's name, with all the authority
    /// that it has at its peers. Otherwise it acts only with what its requests have delegated.
    pub fn begin_tasks(self) -> Self {
        self.set(|draft| draft.member = Some(Membership { begins_tasks: true }))
    }

    pub(crate) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty() || self.draft.as_ref().is_ok_and(|draft| !draft.rules.is_empty())
    }

    pub(crate) fn has_audience(&self) -> bool {
        self.limits.as_ref().is_ok_and(|limits| limits.rule.audience.is_some())
    }

    /// Ends one rule, and begins another.
    pub fn and(mut self) -> Self {
        let mut patterns = std::mem::take(&mut self.patterns);
        let limits = std::mem::replace(&mut self.limits, Ok(Box::default()));
        let parents = self.parents.clone().map(|parents| (parents, self.issuer.now()));
        let lacks_pattern = self.needs_pattern && patterns.is_empty();
        let first = self.draft.as_ref().map_or(0, |draft| draft.rules.len());
        let mut ended = self.try_set(|draft| {
            let Limits { rule: limits, is_set } = *limits?;
            if lacks_pattern && draft.parent.is_none() {
                return Err(invalid(
                    "neither the task nor the grant names a pattern, so it would hand over all that \
                     this identity may do; say what to `allow`, which may be \"*\"",
                ));
            }
            if let (None, Some((parents, now))) = (&draft.parent, parents) {
                draft.parent = Some(choose_parent(&parents, &patterns, limits.audience, now)?);
            }
            if patterns.is_empty() && is_set {
                let Some(parent) = draft.parent.as_ref().filter(|_| draft.rules.is_empty()) else {
                    return Err(Error::Invalid(
                        "these limits apply to nothing; name a pattern to allow".into(),
                    ));
                };
                patterns = inherited_patterns(parent, limits.audience);
            }
            draft.rules.reserve_exact(patterns.len());
            let rules = std::iter::repeat_n(limits, patterns.len()).zip(patterns);
            draft.rules.extend(rules.map(|(limits, pattern)| RuleDraft { pattern, ..limits }));
            Ok(())
        });
        if let Some(draft) = ended.draft.as_ref().ok().filter(|draft| draft.rules.len() > first) {
            ended.naming.groups.push(first..draft.rules.len());
        }
        ended
    }

    /// Lets this rule leave out the approvers, counts or conditions of a wider pattern in the same
    /// grant. Only the most specific rule applies to a call, so without this that is an error.
    pub fn overrides(self) -> Self {
        self.limit(|rule, _| {
            rule.overrides = true;
            Ok(())
        })
    }

    /// Names its counts. Every grant of this identity's with this key, in the same task or with none,
    /// goes on with the same uses and budget, whatever its holder and limits.
    ///
    /// Without a key, a task-bound grant goes on with the count of the equal grant that was issued in
    /// the same place when the task was last opened.
    pub fn key(mut self, key: &str) -> Self {
        self.naming.basis = Basis::Key(key.into());
        match check_name("a grant's key", key) {
            Ok(_) => self,
            Err(error) => self.fail(error),
        }
    }

    /// Names the one receiver at which it holds. Uses and budgets need one.
    pub fn at(self, audience: impl ToPeer) -> Self {
        self.limit(|rule, issuer| {
            set_once("at", &mut rule.audience, issuer.resolve_party(audience)?)
        })
    }

    /// Limits the number of calls, by its holder and all to whom it is delegated together.
    pub fn uses(self, uses: u64) -> Self {
        self.limit(|rule, _| set_once("uses", &mut rule.uses, uses))
    }

    /// Limits the sum of an unsigned integer argument over all calls.
    pub fn budget(self, field: &str, limit: u64) -> Self {
        self.limit(|rule, _| {
            if rule.budget.is_some() {
                return Err(Error::Invalid(
                    "a rule has one budget; put another on a parent or child grant".into(),
                ));
            }
            rule.budget = Some(Budget { field: field.parse().map_err(invalid)?, limit });
            Ok(())
        })
    }

    /// Constrains an argument, in plain words: `path under /srv/a`, `amount <= 500`,
    /// `env in staging,dev`. Arguments that no condition lists are then refused.
    pub fn when(self, condition: &str) -> Self {
        self.limit(|rule, _| {
            arguments(rule).conditions.push(condition.parse::<Condition>().map_err(invalid)?);
            Ok(())
        })
    }

    /// Lets through arguments that no condition lists.
    pub fn other_arguments(self) -> Self {
        self.limit(|rule, _| {
            arguments(rule).open = true;
            Ok(())
        })
    }

    /// Allows only this very payload.
    pub fn payload(self, payload: &(impl ToPayload + ?Sized)) -> Self {
        self.limit(|rule, _| set_once("payload", &mut rule.payload, (payload.to_payload()?, None)))
    }

    /// Has each call approved by `needed` of these identities.
    pub fn approvers(self, needed: u8, among: impl IntoIterator<Item = impl ToPeer>) -> Self {
        self.limit(|rule, issuer| {
            let among = among.into_iter().map(|approver| issuer.resolve_party(approver));
            let among = among.collect::<Result<_>>()?;
            set_once("approvers", &mut rule.approvers, Approvers { needed, among })
        })
    }

    /// Needs the [approvers](Self::approvers) only past a threshold, such as `cents > 5000`, or past
    /// any of several. A call in which that argument is missing or is no number needs them too.
    pub fn approve_when(self, threshold: &str) -> Self {
        self.limit(|rule, _| {
            let parsed = threshold.parse::<Condition>().map_err(invalid)?;
            let waived = parsed.other_side().ok_or_else(|| {
                invalid(format!(
                    "{threshold:?} is no threshold; write one with >, >=, < or <=, as in `cents > 5000`"
                ))
            })?;
            let none = || Arguments { conditions: Vec::new(), open: true };
            rule.waiver.get_or_insert_with(none).conditions.push(waived);
            Ok(())
        })
    }

    /// How long it lasts. A child lasts as long as its parent by default, and never longer.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.set(|draft| draft.ttl = Some(ttl))
    }

    /// When it starts to hold, if not at once.
    pub fn not_before(self, start: Time) -> Self {
        self.set(|draft| draft.not_before = Some(start))
    }

    /// How many more times it may be delegated. The default is none.
    pub fn depth(self, depth: u8) -> Self {
        self.set(|draft| draft.depth = Some(depth))
    }

    /// Delegates from a grant that this identity holds.
    pub fn from(self, parent: &Grant) -> Self {
        self.set(|draft| draft.parent = Some(parent.clone()))
    }

    /// Binds it to a task of this identity's. Under a parent that has a task, it must name that one.
    pub fn task(mut self, name: &str) -> Self {
        self.naming.task_name = uuid::Uuid::try_parse(name).is_err().then(|| name.into());
        let originator = self.issuer.identity();
        self.try_set(|draft| {
            draft.task = Some(TaskId::named(originator, check_name("a task's name", name)?));
            Ok(())
        })
    }

    /// Names the user for whom the task is done. The originator vouches for it.
    pub fn principal(self, principal: impl Into<String>) -> Self {
        self.try_set(|draft| {
            draft.principal = Some(check_name("a principal", &principal.into())?.into());
            Ok(())
        })
    }

    /// Makes it message-scoped: one use, at one receiver, with one exact payload.
    pub fn exactly(
        self,
        receiver: impl ToPeer,
        capability: &str,
        payload: &(impl ToPayload + ?Sized),
    ) -> Self {
        if capability.contains('*') {
            let problem =
                format!("a message-scoped grant is for one capability, not {capability:?}");
            return self.fail(invalid(problem));
        }
        self.allow(capability).at(receiver).uses(1).payload(payload)
    }

    /// Issues a message-scoped grant.
    pub fn once(
        self,
        receiver: impl ToPeer,
        capability: &str,
        payload: &(impl ToPayload + ?Sized),
    ) -> Result<Grant> {
        self.exactly(receiver, capability, payload).issue()
    }

    /// Signs it. A grant that is wider than its parent, or that no call could satisfy, is an error.
    pub fn issue(self) -> Result<Grant> {
        let issuer = self.issuer.clone();
        let (draft, naming) = self.into_draft()?;
        issuer.issue_one(draft, naming)
    }

    pub(super) fn into_draft(self) -> Result<(Draft, Naming)> {
        let Self { draft, naming, allows_calls, .. } = self.and();
        let mut draft = *draft?;
        if draft.member.is_some() && (allows_calls || draft.rules.is_empty()) {
            return Err(invalid(
                "a member grant names what its holder may serve with `member`, and has no `allow`; \
                 for calls, issue another grant",
            ));
        }
        // The child carries its parent, which another identity may have issued in this process.
        draft.parent.iter().try_for_each(sync_record)?;
        // A task's name does not say whose it is, and only its originator can bind it.
        let inherited = draft.parent.as_ref().and_then(|parent| parent.task());
        draft.task = inherited
            .filter(|task| draft.task.is_some_and(|own| own.uuid == task.uuid))
            .or(draft.task);
        Ok((draft, naming))
    }
}

/// Those that can hold at `audience`. If none can, all, of which issuing then says what is wrong.
fn inherited_patterns(parent: &Grant, audience: Option<Identity>) -> Vec<Pattern> {
    let rules = &parent.terms().rules;
    let fits = |rule: &Rule| rule.audience.zip(audience).is_none_or(|(a, b)| a == b);
    let any_fits = rules.iter().any(fits);
    rules.iter().filter(|rule| fits(rule) || !any_fits).map(|rule| rule.pattern.clone()).collect()
}

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

/// A second value was meant for other patterns, and would silently change the first ones' limit.
fn set_once<T: PartialEq>(name: &str, limit: &mut Option<T>, value: T) -> Result<()> {
    if limit.as_ref().is_some_and(|first| *first != value) {
        return Err(invalid(format!(
            "`{name}` is given twice for the same patterns; put `.and()` between their groups"
        )));
    }
    *limit = Some(value);
    Ok(())
}

fn arguments(rule: &mut RuleDraft) -> &mut Arguments {
    rule.arguments.get_or_insert(Arguments { conditions: Vec::new(), open: false })
}

/// The first that covers the patterns and can be delegated. Failing that, the nearest miss, from
/// which issuing then says what is wrong.
fn choose_parent(
    parents: &[Grant],
    patterns: &[Pattern],
    audience: Option<Identity>,
    now: Time,
) -> Result<Grant> {
    let covers = |parent: &&Grant| {
        patterns.iter().all(|pattern| {
            parent.terms().rules.iter().any(|rule| {
                rule.pattern.covers(pattern)
                    && rule.audience.zip(audience).is_none_or(|(a, b)| a == b)
            })
        })
    };
    let is_usable = |parent: &Grant| parent.terms().depth > 0 && parent.expires() > now;
    let parent = parents.iter().min_by_key(|parent| (!covers(parent), !is_usable(parent)));
    parent.cloned().ok_or_else(|| {
        invalid("the caller delegated no grant with its request, so there is nothing to pass on")
    })
}
