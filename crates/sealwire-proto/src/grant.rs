//! Grants: what one says, and how they link into a chain.

pub mod bundle;
mod issue;
mod shedding;
#[warn(missing_docs)]
mod token;

use std::sync::Arc;

pub use issue::{Draft, IssueError, RuleDraft, issue, issue_unsigned, shorten, sign};
pub use token::{Grant, Record, decode_text, encode_text};

use crate::cbor::Malformed;
use crate::constraint::{Arguments, Constraint, Field};
use crate::extension::Extensions;
use crate::limits::{CHAIN_LINKS_MAX, GRANT_MATCHERS_MAX, GRANT_RULES_MAX, NAME_BYTES_MAX};
use crate::member::Membership;
use crate::merkle::Tree;
use crate::payload::PayloadRef;
use crate::seal::Seal;
use crate::{
    Capability, Code, Digest, Identity, Pattern, TaskId, Time, Verdict, Version, wire_extensible,
    wire_struct,
};

/// The signed body of one grant.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub version: Version,
    pub issuer: Identity,
    pub holder: Identity,
    pub parent: Option<Digest>,
    pub issued: Time,
    pub not_before: Time,
    pub expires: Time,
    /// How many more times it may be delegated.
    pub depth: u8,
    pub task: Option<TaskId>,
    /// A user's login, for which the originator vouches. Only on the link that first names the task.
    pub principal: Option<String>,
    /// An approval is never a link of a chain, or an approver who is a root could act alone.
    pub is_approval: bool,
    pub rules: Vec<Rule>,
    /// Last, so that grants issued together begin alike, and travel with that part only once.
    pub nonce: [u8; 16],
    pub member: Option<Membership>,
    pub unknown: Extensions,
}
wire_extensible!(Terms {
    version, issuer, holder, parent, issued, not_before, expires, depth, task, principal,
    is_approval, rules, nonce
} and { 1 => member } where Terms::check);

/// What a grant allows for the capabilities that one pattern matches.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub pattern: Pattern,
    pub arguments: Option<Arguments>,
    pub audience: Option<Identity>,
    pub uses: Option<u64>,
    pub budget: Option<Budget>,
    /// The commitment of the one payload that is allowed.
    pub payload: Option<Digest>,
    pub approvers: Option<Approvers>,
    /// With none, the rule has a count of its own.
    pub count: Option<CountName>,
    /// Arguments that meet this need no approval. A node that does not know it asks for every call.
    pub waiver: Option<Arguments>,
    pub unknown: Extensions,
}
wire_extensible!(Rule {
    pattern, arguments, audience, uses, budget, payload, approvers
} and { 1 => count, 4 => waiver });

/// Rules of one issuer and task that have the same name share their uses and their budget.
pub type CountName = [u8; 16];

/// A limit on the sum of an unsigned integer argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub field: Field,
    pub limit: u64,
}
wire_struct!(Budget { field, limit });

/// Each message needs approvals from `needed` of these identities.
#[derive(Clone, Debug, PartialEq)]
#[warn(missing_docs)]
pub struct Approvers {
    /// How many distinct approvers. The sender never counts.
    pub needed: u8,
    /// Who may approve.
    pub among: Vec<Identity>,
}
wire_struct!(Approvers { needed, among });

impl Rule {
    /// The amount that `payload` takes from the rule's budget, or the name of the failing field.
    #[inline]
    pub(crate) fn check_arguments(&self, payload: PayloadRef<'_>) -> Result<u64, String> {
        if let Some(arguments) = &self.arguments {
            arguments
                .check(payload.as_value(), self.budget_field())
                .map_err(|failed| failed.field)?;
        }
        let Some(field) = self.budget_field() else { return Ok(0) };
        payload.as_value().and_then(|value| field.amount(value)).ok_or_else(|| field.to_string())
    }

    /// Those who must approve a call with `payload`. What cannot be seen to be waived is not.
    #[inline]
    pub fn approvers_for(&self, payload: PayloadRef<'_>) -> Option<&Approvers> {
        let is_met = |waiver: &Arguments| waiver.check(payload.as_value(), None).is_ok();
        self.approvers.as_ref().filter(|_| !self.waiver.as_ref().is_some_and(is_met))
    }

    pub fn is_counted(&self) -> bool {
        self.uses.is_some() || self.budget.is_some()
    }

    pub fn budget_field(&self) -> Option<&Field> {
        self.budget.as_ref().map(|budget| &budget.field)
    }
}

impl Terms {
    /// The one rule that applies to `capability`, with its index: the most specific that matches.
    #[inline]
    pub fn rule_for(&self, capability: &Capability) -> Option<(usize, &Rule)> {
        let matching = self.rules.iter().enumerate().filter(|(_, r)| r.pattern.matches(capability));
        matching.max_by_key(|(_, rule)| rule.pattern.specificity())
    }

    /// Whether it has a limit that this release does not know, and so could not keep.
    #[inline]
    pub(crate) fn is_unsupported(&self) -> bool {
        self.unknown.has_critical() || self.rules.iter().any(|rule| rule.unknown.has_critical())
    }

    /// How many regexes and globs it holds.
    pub(crate) fn matchers(&self) -> usize {
        let arguments =
            self.rules.iter().flat_map(|rule| rule.arguments.iter().chain(&rule.waiver));
        let constraints = arguments.flat_map(|all| &all.conditions).map(|one| &one.constraint);
        constraints.filter(|one| matches!(one, Constraint::Regex(_) | Constraint::Glob(_))).count()
    }

    fn check(&self) -> Result<(), Malformed> {
        let too_many_approvers =
            |rule: &Rule| rule.approvers.as_ref().is_some_and(|a| a.among.len() > GRANT_RULES_MAX);
        if self.rules.is_empty() || self.rules.len() > GRANT_RULES_MAX {
            Err(Malformed("a grant has no rules, or too many"))
        } else if !self.rules.is_sorted_by(|a, b| a.pattern < b.pattern) {
            Err(Malformed("a grant's patterns are repeated or out of order"))
        } else if self.rules.iter().any(|rule| rule.is_counted() && rule.audience.is_none()) {
            Err(Malformed("a counted rule names no audience"))
        } else if self.rules.iter().any(|rule| rule.count.is_some() && !rule.is_counted()) {
            Err(Malformed("a rule names a count and has none"))
        } else if self.rules.iter().any(too_many_approvers) {
            Err(Malformed("a rule has too many approvers"))
        } else if self.matchers() > GRANT_MATCHERS_MAX {
            Err(Malformed("a grant has over 16 regexes and globs"))
        } else if self.principal.as_ref().is_some_and(|name| name.len() > NAME_BYTES_MAX) {
            Err(Malformed("a principal is too long"))
        } else {
            Ok(())
        }
    }
}

/// A grant's terms, with the bytes that were signed.
#[derive(Debug)]
pub(crate) struct Body {
    pub terms: Terms,
    pub bytes: Vec<u8>,
    pub digest: Digest,
}

/// A seal, with as much of its tree as is known here.
#[derive(Debug)]
struct SealedTree {
    seal: Seal,
    tree: Tree,
}

/// The last link of a chain, which leads back to the root. Its digest stands for the whole chain.
pub type Chain = Arc<Link>;

/// One grant, its seal and its parent. Holding one says nothing about the seal being valid.
#[derive(Debug)]
pub struct Link {
    body: Arc<Body>,
    sealed: Arc<SealedTree>,
    leaf: u32,
    parent: Option<Chain>,
    /// Counted from 0 at the root.
    index: usize,
}

impl Link {
    fn new(
        body: Arc<Body>,
        sealed: Arc<SealedTree>,
        leaf: u32,
        parent: Option<Chain>,
    ) -> Result<Chain, Malformed> {
        let index = parent.as_ref().map_or(0, |parent| parent.index + 1);
        if index >= CHAIN_LINKS_MAX {
            return Err(bundle::TOO_LONG);
        }
        Ok(Arc::new(Self { body, sealed, leaf, parent, index }))
    }

    #[inline]
    pub fn terms(&self) -> &Terms {
        &self.body.terms
    }

    #[inline]
    pub fn digest(&self) -> Digest {
        self.body.digest
    }

    pub fn seal(&self) -> &Seal {
        &self.sealed.seal
    }

    pub fn parent(&self) -> Option<&Chain> {
        self.parent.as_ref()
    }

    /// This link's place in its chain, from 0 at the root.
    pub fn index(&self) -> usize {
        self.index
    }

    /// From this link back to the root.
    #[inline]
    pub fn ancestry(&self) -> impl Iterator<Item = &Link> + Clone {
        std::iter::successors(Some(self), |link| link.parent.as_deref())
    }

    /// From the root down to this link.
    #[inline]
    pub fn links(&self) -> impl Iterator<Item = &Link> + Clone {
        let mut links = [self; CHAIN_LINKS_MAX];
        self.ancestry().for_each(|link| links[link.index] = link);
        links.into_iter().take(self.index + 1)
    }

    #[inline]
    pub fn root(&self) -> Identity {
        self.ancestry().last().unwrap_or(self).terms().issuer
    }

    /// When the first link expires.
    pub fn expires(&self) -> Time {
        self.ancestry().map(|link| link.terms().expires).min().unwrap_or_default()
    }

    pub fn principal(&self) -> Option<&str> {
        self.ancestry().find_map(|link| link.terms().principal.as_deref())
    }

    /// Whether this is the first link to name a task, whose issuer is therefore the originator.
    #[inline]
    pub fn binds_task(&self) -> bool {
        self.terms().task.is_some() && self.parent().is_none_or(|p| p.terms().task.is_none())
    }

    /// Whether `identity` issued this link or one above it.
    pub fn is_under(&self, identity: &Identity) -> bool {
        self.ancestry().any(|link| link.terms().issuer == *identity)
    }

    /// Checks that each link follows from its parent: issuer, depth and task.
    pub fn check_links(&self) -> Result<(), Verdict> {
        self.links().try_for_each(|link| {
            link.check_parent()
                .map_err(|(code, field)| Verdict::from(code).at_link(link.index).in_field(field))
        })
    }

    fn check_parent(&self) -> Result<(), (Code, &'static str)> {
        let terms = self.terms();
        let binds_task = self.binds_task();
        if terms.is_unsupported() {
            return Err((Code::UnsupportedVersion, "extensions"));
        }
        if terms.is_approval {
            return Err((Code::BrokenChain, "is_approval"));
        }
        if terms.member.is_some() {
            return Err((Code::BrokenChain, "member"));
        }
        if let Some(parent) = self.parent().map(|parent| parent.terms()) {
            let is_free = binds_task && terms.issuer == terms.holder;
            if terms.issuer != parent.holder {
                return Err((Code::BrokenChain, "issuer"));
            }
            if terms.depth > parent.depth || (terms.depth == parent.depth && !is_free) {
                return Err((Code::BrokenChain, "depth"));
            }
            if parent.task.is_some() && terms.task != parent.task {
                return Err((Code::WrongTask, "task"));
            }
        }
        if binds_task && terms.task.is_some_and(|task| task.originator != terms.issuer) {
            return Err((Code::WrongTask, "originator"));
        }
        if terms.principal.is_some() && !binds_task {
            return Err((Code::BrokenChain, "principal"));
        }
        Ok(())
    }
}
