//! Applying a grant's options, whichever front end filled them.

use std::str::FromStr;

use sealwire_proto::{ParseError, TaskId};

use super::counts::request_name;
use crate::model::options::{GrantOptions, RuleOptions};
use crate::{Error, GrantBuilder, Issuer, Result};

/// A grant that has not been issued, with its peers as they were named. Parse one from the TOML
/// that `docs/cli.md` describes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GrantFile(GrantOptions);

impl GrantFile {
    /// Begins the grant. A parent is given with [`GrantBuilder::from`].
    pub fn builder(&self, issuer: &Issuer) -> Result<GrantBuilder> {
        begin_grant(issuer, &self.0)
    }
}

impl FromStr for GrantFile {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse().map(Self)
    }
}

/// Begins a grant to the holder that its options name.
pub fn begin_grant(issuer: &Issuer, options: &GrantOptions) -> Result<GrantBuilder> {
    let nobody = || Error::Invalid("the grant has no holder; name one with `to`".into());
    issuer.grant(options.to.as_ref().ok_or_else(nobody)?).options(options)
}

/// What front ends need of a [`GrantBuilder`].
pub trait GrantBuilderExt: Sized {
    /// Checks and applies all but the holder.
    fn options(self, options: &GrantOptions) -> Result<Self>;

    /// For a handler that runs as another process. `id` tells a request with no key from others.
    fn for_request(self, task: &TaskId, key: Option<&str>, id: &[u8]) -> Self;
}

impl GrantBuilderExt for GrantBuilder {
    fn options(mut self, options: &GrantOptions) -> Result<Self> {
        let GrantOptions {
            to: _,
            ttl,
            not_before,
            task,
            principal,
            depth,
            key,
            member,
            begin_tasks,
            parent,
            rule,
            rules,
        } = options;
        if let Some(parent) = parent {
            self = self.from(parent);
        }
        if let Some(ttl) = ttl {
            self = self.ttl(*ttl);
        }
        if let Some(start) = not_before {
            self = self.not_before(*start);
        }
        if let Some(task) = task {
            self = self.task(task);
        }
        if let Some(principal) = principal {
            self = self.principal(principal);
        }
        if let Some(depth) = depth {
            self = self.depth(*depth);
        }
        if let Some(key) = key {
            self = self.key(key);
        }
        if member.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::Invalid("`member` is empty; fill it in, or leave it out".into()));
        }
        self = member.iter().flatten().fold(self, |grant, pattern| grant.member(pattern));
        if *begin_tasks {
            self = self.begin_tasks();
        }
        self.rules(rule, rules.as_deref())
    }

    fn for_request(mut self, task: &TaskId, key: Option<&str>, id: &[u8]) -> Self {
        self.naming.request = Some(request_name(task, key, id));
        self
    }
}

impl GrantBuilder {
    /// Checks and adds `first`, which may be blank, and then `rules`. The last stays open.
    pub(crate) fn rules(
        mut self,
        first: &RuleOptions,
        rules: Option<&[RuleOptions]>,
    ) -> Result<Self> {
        first.check_with(rules)?;
        self = self.rule(first)?;
        for (index, rule) in rules.unwrap_or_default().iter().enumerate() {
            if index > 0 || first.allow.is_some() {
                self = self.and();
            }
            self = self.rule(rule)?;
        }
        Ok(self)
    }

    fn rule(mut self, rule: &RuleOptions) -> Result<Self> {
        let RuleOptions {
            allow,
            at,
            uses,
            budget,
            conditions,
            other_arguments,
            payload,
            approvers,
            approvals_needed,
            approve_when,
            overrides,
        } = rule;
        for pattern in allow.iter().flatten() {
            self = self.allow(pattern);
        }
        if let Some(audience) = at {
            self = self.at(audience);
        }
        if let Some(uses) = uses {
            self = self.uses(*uses);
        }
        for (field, limit) in budget.iter().flatten() {
            self = self.budget(field, *limit);
        }
        for condition in conditions.iter().flatten() {
            self = self.when(condition);
        }
        if *other_arguments {
            self = self.other_arguments();
        }
        if let Some(payload) = payload {
            self = self.payload(payload);
        }
        if let Some(approvers) = approvers {
            let too_many = |_| Error::Invalid("a rule has too many approvers".into());
            let all = u8::try_from(approvers.len()).map_err(too_many)?;
            self = self.approvers(approvals_needed.unwrap_or(all), approvers);
        }
        for threshold in approve_when.iter().flatten() {
            self = self.approve_when(threshold);
        }
        if *overrides {
            self = self.overrides();
        }
        Ok(self)
    }
}
