//! Issuing: a draft inherits what it leaves out, and a mistake is an error before it is signed.

use std::{sync::Arc, time::Duration};

use super::shedding::check_shedding;
use super::{Approvers, Body, Budget, Chain, CountName, Grant, Link, Rule, SealedTree, Terms};
use crate::cbor::Wire;
use crate::constraint::{Arguments, Condition, Constraint, Field};
use crate::extension::Extensions;
use crate::limits::{CHAIN_LINKS_MAX, GRANT_BYTES_MAX, GRANT_SALTS_MAX, SEAL_GRANTS_MAX};
use crate::member::Membership;
use crate::merkle::{Tree, leaf_hash};
use crate::payload::{PayloadRef, Salt};
use crate::seal::{Seal, Statements};
use crate::{Digest, Identity, Keypair, Pattern, Payload, TaskId, Time, Version};

/// Why a grant cannot be issued, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {remedy}")]
#[warn(missing_docs)]
#[non_exhaustive]
pub struct IssueError {
    /// What is wrong with the grant.
    pub problem: String,
    /// What would make it right.
    pub remedy: String,
}

pub(super) fn fail<T>(
    problem: impl Into<String>,
    remedy: impl Into<String>,
) -> Result<T, IssueError> {
    Err(IssueError { problem: problem.into(), remedy: remedy.into() })
}

const STAY_WITHIN: &str = "a child can only narrow: stay within the parent, or ask for a wider one";

/// A grant before it is signed. What is `None` or empty comes from the parent.
#[derive(Clone, Debug)]
pub struct Draft {
    pub holder: Identity,
    pub parent: Option<Grant>,
    pub task: Option<TaskId>,
    pub principal: Option<String>,
    pub not_before: Option<Time>,
    pub ttl: Option<Duration>,
    /// By default none for a grant to someone else, and all that is left for one's own task.
    pub depth: Option<u8>,
    pub is_approval: bool,
    pub member: Option<Membership>,
    pub rules: Vec<RuleDraft>,
}

/// A rule before it is signed. What is `None` comes from the parent's rule.
#[derive(Clone, Debug)]
pub struct RuleDraft {
    pub pattern: Pattern,
    pub arguments: Option<Arguments>,
    pub audience: Option<Identity>,
    pub uses: Option<u64>,
    pub budget: Option<Budget>,
    /// The one payload allowed, and the salt to commit to it with if that is already fixed.
    pub payload: Option<(Payload, Option<Salt>)>,
    pub approvers: Option<Approvers>,
    pub waiver: Option<Arguments>,
    /// Names its own uses and budget. It then inherits neither.
    pub count: Option<CountName>,
    /// It may leave out limits of a wider pattern in the same grant.
    pub overrides: bool,
}

impl Draft {
    pub fn new(holder: Identity) -> Self {
        Self {
            holder,
            parent: None,
            task: None,
            principal: None,
            not_before: None,
            ttl: None,
            depth: None,
            is_approval: false,
            member: None,
            rules: Vec::new(),
        }
    }
}

impl RuleDraft {
    pub fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            arguments: None,
            audience: None,
            uses: None,
            budget: None,
            payload: None,
            approvers: None,
            waiver: None,
            count: None,
            overrides: false,
        }
    }

    pub fn is_counted(&self) -> bool {
        self.uses.is_some() || self.budget.is_some()
    }
}

/// Signs `drafts`, with one signature for up to [`SEAL_GRANTS_MAX`] of them. `random` yields nonces
/// and salts.
pub fn issue(
    key: &Keypair,
    drafts: impl IntoIterator<Item = Draft>,
    now: Time,
    random: &mut impl FnMut() -> [u8; 16],
) -> Result<Vec<Grant>, IssueError> {
    let seal = |size, root| Seal::sign(key, Statements::Grants, size, root);
    issue_with(key.identity(), drafts, now, random, seal)
}

/// Like [`issue`], for a member that lacks its service's key. They hold nowhere until [`sign`].
pub fn issue_unsigned(
    issuer: Identity,
    drafts: impl IntoIterator<Item = Draft>,
    now: Time,
    random: &mut impl FnMut() -> [u8; 16],
) -> Result<Vec<Grant>, IssueError> {
    let seal = |size, root| Seal::unsigned(issuer, Statements::Grants, size, root);
    issue_with(issuer, drafts, now, random, seal)
}

/// The same chain, unsigned, with a last link that ends at `expires`. `None` if that never holds.
pub fn shorten(chain: &Chain, expires: Time) -> Option<Chain> {
    let terms = Terms { expires, ..chain.terms().clone() };
    let (issuer, begins) = (terms.issuer, terms.issued.max(terms.not_before));
    let link = (begins < expires).then(|| (Arc::new(Body::of(terms)), chain.parent.clone()))?;
    let seal = |size, root| Seal::unsigned(issuer, Statements::Grants, size, root);
    seal_links(vec![link], seal).next()
}

/// The same chains, with `key`'s seal on their last links.
pub fn sign(key: &Keypair, chains: &[Chain]) -> Vec<Chain> {
    let sign_together = |chains: &[Chain]| {
        let links = chains.iter().map(|link| (link.body.clone(), link.parent.clone())).collect();
        seal_links(links, |size, root| Seal::sign(key, Statements::Grants, size, root))
    };
    chains.chunks(SEAL_GRANTS_MAX).flat_map(sign_together).collect()
}

fn issue_with(
    issuer: Identity,
    drafts: impl IntoIterator<Item = Draft>,
    now: Time,
    random: &mut impl FnMut() -> [u8; 16],
    seal: impl Fn(u32, Digest) -> Seal,
) -> Result<Vec<Grant>, IssueError> {
    let mut drafts = drafts.into_iter().peekable();
    let mut grants = Vec::new();
    while drafts.peek().is_some() {
        let unsealed =
            drafts.by_ref().take(SEAL_GRANTS_MAX).map(|draft| draft.complete(issuer, now, random));
        let mut burst = Vec::with_capacity(unsealed.size_hint().0);
        for grant in unsealed {
            burst.push(grant?);
        }
        grants.extend(Grant::seal(burst, &seal));
    }
    Ok(grants)
}

/// Complete terms, their encoding, the parent and the salts.
struct Unsealed(Body, Option<Grant>, Vec<Salt>);

impl Grant {
    /// Signs `terms` as they are, with none of [`issue`]'s checks, as a hostile issuer could.
    #[cfg(any(test, feature = "forgery"))]
    pub fn forge(key: &Keypair, terms: Terms, parent: Option<Grant>) -> Self {
        let seal = |size, root| Seal::sign(key, Statements::Grants, size, root);
        Self::seal(vec![Unsealed(Body::of(terms), parent, Vec::new())], seal).remove(0)
    }

    fn seal(unsealed: Vec<Unsealed>, seal: impl Fn(u32, Digest) -> Seal) -> Vec<Self> {
        let split = |Unsealed(body, parent, salts)| {
            ((Arc::new(body), parent.map(|parent| parent.chain().clone())), salts)
        };
        let (links, salts): (_, Vec<_>) = unsealed.into_iter().map(split).unzip();
        seal_links(links, seal).zip(salts).map(|(chain, salts)| Self::new(chain, salts)).collect()
    }
}

/// Puts bodies, each with its parent, under one seal.
fn seal_links<S: Fn(u32, Digest) -> Seal>(
    links: Vec<(Arc<Body>, Option<Chain>)>,
    seal: S,
) -> impl Iterator<Item = Chain> + use<S> {
    let leaves: Vec<_> = (0..).zip(links.iter().map(|(body, _)| body.digest)).collect();
    let tree = Tree::new(leaves.len() as u32, &leaves, &[]).expect("every leaf is given");
    let sealed = Arc::new(SealedTree { seal: seal(tree.size(), tree.root()), tree });
    (0..).zip(links).map(move |(leaf, (body, parent))| {
        Link::new(body, sealed.clone(), leaf, parent).expect("the length was checked")
    })
}

impl Body {
    fn of(terms: Terms) -> Self {
        let mut bytes = Vec::with_capacity(320);
        terms.put(&mut bytes);
        Self { terms, digest: leaf_hash(&bytes), bytes }
    }
}

impl Draft {
    fn complete(
        mut self,
        issuer: Identity,
        now: Time,
        random: &mut impl FnMut() -> [u8; 16],
    ) -> Result<Unsealed, IssueError> {
        if self.member.is_some() {
            self.complete_member(issuer)?;
        }
        let parent = self.parent.take();
        if let Some(parent) = &parent {
            check_parent(parent, issuer, now)?;
        }
        let above = parent.as_ref().map(Grant::terms);
        let (task, binds_task) = self.task(issuer, above)?;
        let (not_before, expires) =
            self.validity(parent.as_ref().map(|parent| &**parent.chain()), task.is_some(), now)?;
        let depth = self.depth(above, binds_task && self.holder == issuer)?;

        let mut salts = parent.as_ref().map_or_else(Vec::new, |parent| parent.salts().to_vec());
        let inherits = |rule: &&RuleDraft| rule.audience.is_none() && self.rules.len() > 1;
        let inheriting = Vec::from_iter(self.rules.iter().filter(inherits).flat_map(|it| it.count));
        let mut rules = match above {
            Some(above) if self.rules.is_empty() => {
                let mut rules = above.rules.clone();
                for rule in &mut rules {
                    // The parent's link is charged under that name already.
                    rule.count = None;
                    rule.unknown = Extensions::NONE;
                    rule.check_satisfiable(self.holder)?;
                }
                rules
            }
            None if self.rules.is_empty() => {
                return fail("this grant allows nothing", "name a pattern to allow");
            }
            _ => {
                check_shedding(&self.rules)?;
                // Collecting results would leave room for four rules in every grant.
                let mut rules = Vec::with_capacity(self.rules.len());
                for rule in self.rules {
                    rules.push(rule.complete(self.holder, above, &mut salts, random)?);
                }
                rules
            }
        };
        rules.sort_by(|a, b| a.pattern.cmp(&b.pattern));
        if let Some(pair) = rules.windows(2).find(|pair| pair[0].pattern == pair[1].pattern) {
            let problem = format!("two rules have the pattern {}", pair[0].pattern);
            return fail(problem, "only one can apply, so merge them or issue two grants");
        }
        check_one_keeper(&rules, &inheriting)?;
        // A rule cannot bind its own issuer, who could as well issue another.
        if depth > 0 && self.holder != issuer {
            check_no_self_approval(self.holder, &rules, parent.as_ref())?;
        }
        let body = Body::of(Terms {
            version: Version,
            nonce: random(),
            issuer,
            holder: self.holder,
            parent: parent.as_ref().map(Grant::digest),
            issued: now,
            not_before,
            expires,
            depth,
            task,
            principal: self.principal,
            is_approval: self.is_approval,
            rules,
            member: self.member,
            unknown: Extensions::NONE,
        });
        if let Err(malformed) = body.terms.check() {
            return fail(malformed.0, "see the limits in docs/protocol.md");
        }
        if salts.len() > GRANT_SALTS_MAX {
            return fail(
                "this chain names too many exact payloads",
                "split them over several grants",
            );
        }
        if body.bytes.len() > GRANT_BYTES_MAX {
            let problem = format!("this grant is over the limit of {GRANT_BYTES_MAX} bytes");
            return fail(problem, "split its rules over several grants");
        }
        Ok(Unsealed(body, parent, salts))
    }

    /// A member grant is patterns and a time, and holds only at its issuer.
    fn complete_member(&mut self, issuer: Identity) -> Result<(), IssueError> {
        let is_limited = |rule: &RuleDraft| {
            rule.is_counted()
                || rule.audience.is_some_and(|audience| audience != issuer)
                || rule.arguments.is_some()
                || rule.payload.is_some()
                || rule.approvers.is_some()
                || rule.waiver.is_some()
        };
        let is_bound = self.parent.is_some() || self.task.is_some() || self.depth > Some(0);
        if is_bound || self.rules.iter().any(is_limited) {
            let problem = "a member grant has only patterns and a ttl";
            return fail(problem, "put other limits in the callers' grants");
        }
        if self.holder == issuer {
            let problem = "a process with the service's own key needs no member grant";
            return fail(problem, "name the worker's key");
        }
        if let Some(rule) = self.rules.iter().find(|rule| rule.pattern.is_built_in()) {
            let problem = format!("only the service itself serves {}", rule.pattern);
            return fail(problem, "leave it out");
        }
        self.rules.iter_mut().for_each(|rule| rule.audience = Some(issuer));
        Ok(())
    }

    /// The task, and whether this link is the first to name it.
    fn task(
        &self,
        issuer: Identity,
        parent: Option<&Terms>,
    ) -> Result<(Option<TaskId>, bool), IssueError> {
        let inherited = parent.and_then(|parent| parent.task);
        let binds_task = inherited.is_none() && self.task.is_some();
        if inherited.zip(self.task).is_some_and(|(inherited, own)| inherited != own) {
            return fail("the parent is bound to another task", "leave the task out to inherit it");
        }
        if binds_task && !self.is_approval && self.task.is_some_and(|t| t.originator != issuer) {
            let remedy = "delegate from a grant that its originator issued";
            return fail("only a task's originator can be the first to name it", remedy);
        }
        if self.principal.is_some() && !binds_task {
            let remedy = "give the principal together with a new task";
            return fail("only the grant that first names a task can name a principal", remedy);
        }
        Ok((inherited.or(self.task), binds_task))
    }

    fn validity(
        &self,
        parent: Option<&Link>,
        has_task: bool,
        now: Time,
    ) -> Result<(Time, Time), IssueError> {
        let start = self.not_before.unwrap_or(now);
        let expires = match (self.ttl, parent) {
            (None, None) => return fail("a grant must expire", "give it a ttl"),
            (Some(ttl), None) => start + ttl,
            (None, Some(parent)) => parent.expires(),
            (Some(ttl), Some(parent)) => {
                // The same ttl a moment later is no mistake, so only a longer one is refused.
                let end = parent.expires();
                let ending_there = parent.ancestry().map(Link::terms).filter(|t| t.expires == end);
                // Whoever writes a task cannot know for how long its standing grant will be issued.
                let ends_with_standing = has_task && ending_there.clone().any(|t| t.task.is_none());
                let lifetime =
                    ending_there.map(|t| end.since(t.not_before)).max().unwrap_or_default();
                if ttl > lifetime && !ends_with_standing {
                    let problem = format!("a ttl of {ttl:.0?} is over the parent's {lifetime:.0?}");
                    return fail(problem, STAY_WITHIN);
                }
                (start + ttl).min(end)
            }
        };
        if expires <= start.max(now) {
            return fail("this grant would expire before it could be used", "give it a longer ttl");
        }
        Ok((start, expires))
    }

    fn depth(&self, parent: Option<&Terms>, is_own_task: bool) -> Result<u8, IssueError> {
        let most = match parent {
            None => Some(CHAIN_LINKS_MAX as u8 - 1),
            Some(parent) => parent.depth.checked_sub(u8::from(!is_own_task)),
        };
        let Some(most) = most else {
            let remedy = "ask its issuer for one with a depth of 1 or more";
            return fail("the parent has depth 0, so it cannot be delegated", remedy);
        };
        match self.depth {
            Some(depth) if depth > most => {
                fail(format!("a depth of {depth} is over the {most} that is left"), STAY_WITHIN)
            }
            Some(depth) => Ok(depth),
            None => Ok(if is_own_task { most } else { 0 }),
        }
    }
}

fn check_parent(parent: &Grant, issuer: Identity, now: Time) -> Result<(), IssueError> {
    let chain = parent.chain();
    if parent.terms().holder != issuer {
        let problem = format!("the parent is held by {}, not by {issuer}", parent.terms().holder);
        fail(problem, "only its holder can use or delegate a grant")
    } else if chain.expires() <= now {
        fail(format!("the parent expired at {:.0}", chain.expires()), "ask for a new one")
    } else if chain.index() + 1 >= CHAIN_LINKS_MAX {
        fail(format!("a chain has at most {CHAIN_LINKS_MAX} links"), "delegate from higher up")
    } else if parent.terms().member.is_some() {
        fail("the parent is a member grant, which allows no call", "use it with `serve --for`")
    } else if let Err(verdict) = chain.check_links() {
        fail(format!("the parent is not a valid chain ({})", verdict.code), "ask for a new one")
    } else {
        Ok(())
    }
}

/// Patterns that share a count may inherit different audiences, each of which would count alone.
/// Rules that name their audiences may have the same name for a count at each.
fn check_one_keeper(rules: &[Rule], inheriting: &[CountName]) -> Result<(), IssueError> {
    let inherits = |rule: &Rule| rule.count.is_some_and(|name| inheriting.contains(&name));
    for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| inherits(rule)) {
        let is_apart = |other: &&Rule| other.count == rule.count && other.audience != rule.audience;
        if let Some(other) = rules[..index].iter().find(is_apart) {
            return fail(
                format!(
                    "{} and {} share a count, and hold at different receivers",
                    other.pattern, rule.pattern
                ),
                "one receiver keeps a count, so give each a rule of its own",
            );
        }
    }
    Ok(())
}

/// An approver who may delegate could hand the grant to a second key, and approve that key's calls.
fn check_no_self_approval(
    holder: Identity,
    rules: &[Rule],
    parent: Option<&Grant>,
) -> Result<(), IssueError> {
    let links = parent.into_iter().flat_map(|parent| parent.chain().ancestry());
    let above = links.flat_map(|link| &link.terms().rules).filter(|above| {
        let overlaps =
            |own: &Rule| above.pattern.covers(&own.pattern) || own.pattern.covers(&above.pattern);
        rules.iter().any(overlaps)
    });
    let names_holder = |rule: &&Rule| rule.approvers.iter().any(|it| it.among.contains(&holder));
    match rules.iter().chain(above).find(names_holder) {
        None => Ok(()),
        Some(Rule { pattern, .. }) => fail(
            format!(
                "the holder is an approver of {pattern}, and could approve calls of a second key of its own"
            ),
            "give it a depth of 0, or leave it out of the approvers",
        ),
    }
}

impl RuleDraft {
    fn complete(
        self,
        holder: Identity,
        parent: Option<&Terms>,
        salts: &mut Vec<Salt>,
        random: &mut impl FnMut() -> [u8; 16],
    ) -> Result<Rule, IssueError> {
        let Self {
            pattern,
            arguments,
            audience,
            uses,
            budget,
            payload,
            approvers,
            waiver,
            count,
            ..
        } = self;
        let mut rule = Rule {
            pattern,
            arguments,
            audience,
            uses,
            budget,
            payload: None,
            approvers,
            waiver,
            count,
            unknown: Extensions::NONE,
        };
        if let Some(parent) = parent {
            let covering = parent.rules.iter().filter(|above| above.pattern.covers(&rule.pattern));
            let Some(above) = covering.max_by_key(|above| above.pattern.specificity()) else {
                let allowed: Vec<_> = parent.rules.iter().map(|r| r.pattern.as_str()).collect();
                let problem = format!("{} is wider than {}", rule.pattern, allowed.join(", "));
                return fail(problem, STAY_WITHIN);
            };
            rule.inherit(above, payload.is_some())?;
            if let Some((payload, _)) = &payload {
                above.check_payload(payload.view())?;
            }
        }
        if let Some((payload, salt)) = payload {
            rule.payload = Some(rule.commit(&payload, salt.unwrap_or_else(random), salts)?);
        }
        rule.check_satisfiable(holder).map(|()| rule)
    }
}

impl Rule {
    /// A rule for an exact payload copies no conditions or budget, which would only make it larger:
    /// its payload is checked against the parent's here, and again with the parent at admission.
    fn inherit(&mut self, parent: &Rule, is_exact: bool) -> Result<(), IssueError> {
        let wider = |what: &str| fail(format!("{}: {what}", self.pattern), STAY_WITHIN);
        if self.audience.zip(parent.audience).is_some_and(|(own, above)| own != above) {
            return wider("the parent is for another audience");
        }
        if let Some((own, above)) = self.uses.zip(parent.uses).filter(|(own, above)| own > above) {
            return wider(&format!("{own} uses are more than the parent's {above}"));
        }
        if let (Some(own), Some(above)) = (&self.budget, &parent.budget)
            && own.field == above.field
            && own.limit > above.limit
        {
            return wider(&format!(
                "a budget of {} is over the parent's {}",
                own.limit, above.limit
            ));
        }
        if self.arguments.is_some() || (parent.arguments.is_some() && !is_exact) {
            let unconstrained = Arguments { conditions: Vec::new(), open: true };
            let above = parent.arguments.as_ref().unwrap_or(&unconstrained);
            let narrow = |own| {
                let narrowed = Arguments::narrow(own, above, parent.budget_field());
                narrowed.or_else(|error| fail(self.pattern.as_str(), error.to_string()))
            };
            // A budget needs its field in every call, so the parent must let that field through.
            let is_new =
                |field: &&Field| above.conditions.iter().all(|listed| listed.field != **field);
            if let Some(field) = self.budget_field().filter(is_new) {
                let conditions =
                    vec![Condition { field: field.clone(), constraint: Constraint::Any }];
                narrow(Some(Arguments { conditions, open: above.open }))?;
            }
            self.arguments = Some(narrow(self.arguments.take())?);
        }
        self.audience = self.audience.or(parent.audience);
        // A named count outlives the parent, whose own limits bind it anyway.
        if self.count.is_none() {
            self.uses = self.uses.or(parent.uses);
            if self.budget.is_none() && !is_exact {
                self.budget = parent.budget.clone();
            }
        }
        if self.approvers.is_none() {
            self.approvers = parent.approvers.clone();
            self.waiver = self.waiver.take().or_else(|| parent.waiver.clone());
        }
        self.payload = parent.payload;
        Ok(())
    }

    fn check_payload(&self, payload: PayloadRef<'_>) -> Result<(), IssueError> {
        let amount = self.check_arguments(payload).or_else(|field| {
            let problem = format!("the exact payload fails the limits on `{field}`");
            fail(problem, "no call could pass, so change the payload or the limits")
        })?;
        if self.budget.as_ref().is_some_and(|budget| amount > budget.limit) {
            return fail("the exact payload is over the budget", "no call could pass, so lower it");
        }
        Ok(())
    }

    /// Commits to `payload`. If the parent fixed the payload, its commitment is the only one that
    /// an envelope could match.
    fn commit(
        &self,
        payload: &Payload,
        salt: Salt,
        salts: &mut Vec<Salt>,
    ) -> Result<Digest, IssueError> {
        let payload = payload.view();
        self.check_payload(payload)?;
        match self.payload {
            None => {
                salts.push(salt);
                Ok(payload.normal_commitment(&salt))
            }
            Some(fixed) if salts.iter().any(|salt| payload.opens(&fixed, salt)) => Ok(fixed),
            Some(_) => fail("the parent allows only another exact payload", STAY_WITHIN),
        }
    }

    fn check_satisfiable(&mut self, holder: Identity) -> Result<(), IssueError> {
        let pattern = &self.pattern;
        if self.is_counted() && self.audience.is_none() {
            let remedy = "name the one receiver that keeps the count (`--at ID`, or `.at(peer)`)";
            return fail(format!("{pattern} has uses or a budget but no audience"), remedy);
        }
        if let Some(field) = self.budget_field().filter(|field| !field.is_single()) {
            return fail(format!("a budget cannot count {field}"), "name one integer argument");
        }
        if self.uses == Some(0) {
            return fail(
                format!("{pattern} has 0 uses, so no call could pass"),
                "give it 1 or more",
            );
        }
        if let Some(Err(error)) = self.arguments.as_ref().map(Arguments::validate) {
            return fail(pattern.as_str(), error.to_string());
        }
        if self.waiver.is_some() && self.approvers.is_none() {
            return fail(
                format!("{pattern} says when to approve, and not who"),
                "name its approvers",
            );
        }
        let Some(Approvers { needed, among }) = &mut self.approvers else { return Ok(()) };
        among.sort_unstable();
        among.dedup();
        let others = among.iter().filter(|approver| **approver != holder).count();
        if *needed == 0 || usize::from(*needed) > others {
            let problem = format!("{pattern} needs {needed} of {others} approvers");
            return fail(problem, "need at least one, and name that many besides the holder");
        }
        Ok(())
    }
}
