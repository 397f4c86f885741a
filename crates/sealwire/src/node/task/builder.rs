//! Opening a task in a node's own name.

use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::grant::Grant;

use super::{Cause, Inner, Task};
use crate::issuer::counts::Basis;
use crate::model::limits::TASK_TTL;
use crate::model::options::TaskOptions;
use crate::{Error, GrantBuilder, Node, Result, ToPeer};

/// A task that this node is about to originate.
///
/// Its limits bind its own calls and all that is issued under it. Its uses and budgets go on where
/// they were when it is opened again.
#[must_use = "a task does not exist until `open`"]
pub struct TaskBuilder {
    node: Node,
    name: String,
    is_unnamed: bool,
    cause: Option<Cause>,
    /// Only its rules. The rest is added when it is opened.
    rules: Option<GrantBuilder>,
    options: TaskOptions,
}

/// What front ends need of a [`TaskBuilder`].
pub trait TaskBuilderExt {
    /// Sets all of its options. They are checked when it is opened.
    fn options(self, options: TaskOptions) -> Self;
}

impl TaskBuilderExt for TaskBuilder {
    fn options(self, options: TaskOptions) -> Self {
        Self { options, ..self }
    }
}

impl TaskBuilder {
    pub(crate) fn new(node: Node, name: Option<&str>, cause: Option<Cause>) -> Self {
        let random = || uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string();
        Self {
            name: name.map_or_else(random, Into::into),
            is_unnamed: name.is_none(),
            cause,
            rules: None,
            options: TaskOptions::default(),
            node,
        }
    }

    /// Limits the task to a pattern. By default it may do whatever this identity may.
    pub fn allow(self, pattern: &str) -> Self {
        self.limit(|rules| rules.allow(pattern))
    }

    /// Names the one receiver at which the patterns hold. Uses and budgets need one. A task that names
    /// no pattern may still call others to delegate a grant to them.
    pub fn at(self, audience: impl ToPeer) -> Self {
        self.limit(|rules| rules.at(audience))
    }

    /// Limits the number of calls in the whole task.
    pub fn uses(self, uses: u64) -> Self {
        self.limit(|rules| rules.uses(uses))
    }

    /// Limits the sum of an argument over all calls in the whole task.
    pub fn budget(self, field: &str, limit: u64) -> Self {
        self.limit(|rules| rules.budget(field, limit))
    }

    /// Ends one rule, and begins another.
    pub fn and(self) -> Self {
        self.limit(GrantBuilder::and)
    }

    /// Gives it any other limit that a grant can have, as in `.limit(|rule| rule.when("to = acme"))`.
    pub fn limit(mut self, change: impl FnOnce(GrantBuilder) -> GrantBuilder) -> Self {
        let rules = self.rules.take().unwrap_or_else(|| self.blank());
        Self { rules: Some(change(rules)), ..self }
    }

    /// How long its authority lasts. The default is a day, or as long as the standing grant, which
    /// also cuts a longer one short.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// Names the user for whom it is done. This identity vouches for it.
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.options.principal = Some(principal.into());
        self
    }

    /// Draws its authority from a standing grant, where this identity is not a root itself.
    pub fn under(mut self, standing: &Grant) -> Self {
        self.options.under = Some(standing.clone());
        self
    }

    /// Signs the task's own grant. Opening a name again gives the same task with a new grant.
    pub fn open(mut self) -> Result<Task> {
        if self.options.under.as_ref().is_some_and(|parent| parent.task().is_some()) {
            return Err(Error::Invalid(
                "that grant is bound to a task already; use it with `node.join`".into(),
            ));
        }
        let rules = self.rules.take().unwrap_or_else(|| self.blank());
        let rules = rules.rules(&self.options.rule, self.options.rules.as_deref())?;
        let has_patterns = rules.has_patterns();
        let has_audience = rules.has_audience();
        let grant = self.issue(rules)?;
        let handover = match has_audience && !has_patterns {
            true => Some(self.issue(self.blank())?),
            false => None,
        };
        let id = grant.task().expect("it was bound to the task");
        Ok(Task(Arc::new(Inner {
            is_unlimited: self.options.under.is_none() && !has_patterns,
            is_unnamed: self.is_unnamed,
            handover,
            ..Inner::new(self.node, id, Arc::new([grant]), self.cause)
        })))
    }

    fn blank(&self) -> GrantBuilder {
        self.node.grant(self.node.identity())
    }

    fn issue(&self, mut grant: GrantBuilder) -> Result<Grant> {
        grant.naming.basis = Basis::Task;
        grant = match &self.options.under {
            Some(parent) => grant.from(parent),
            None if grant.has_patterns() => grant.ttl(TASK_TTL),
            None => grant.ttl(TASK_TTL).allow("*"),
        };
        if let Some(ttl) = self.options.ttl {
            grant = grant.ttl(ttl);
        }
        if let Some(principal) = &self.options.principal {
            grant = grant.principal(principal);
        }
        grant.task(&self.name).issue()
    }
}
