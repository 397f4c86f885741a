//! The options of a grant, and of its rules.

use std::collections::BTreeMap;
use std::time::Duration;

use sealwire_proto::grant::Grant;
use sealwire_proto::{Payload, Time};
use serde::Deserialize;

use super::form::{self, optional, optional_list, present, present_as};
use crate::{Error, Result};

/// A grant that has not been issued, with its peers as they were named. The methods of
/// [`GrantBuilder`](crate::GrantBuilder) say what each field means.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct GrantOptions {
    /// The holder, where it is not named apart from the options.
    #[serde(skip)]
    pub to: Option<String>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub ttl: Option<Duration>,
    #[serde(deserialize_with = "optional::<_, form::Moment>")]
    pub not_before: Option<Time>,
    #[serde(deserialize_with = "optional::<_, form::TaskName>")]
    pub task: Option<String>,
    pub principal: Option<String>,
    pub depth: Option<u8>,
    pub key: Option<String>,
    #[serde(deserialize_with = "optional_list::<_, form::Text>")]
    pub member: Option<Vec<String>>,
    pub begin_tasks: bool,
    #[serde(deserialize_with = "optional::<_, form::Signed>")]
    pub parent: Option<Grant>,
    /// The rule whose keys stand among the grant's own. Readers fill it in a second pass, since
    /// `serde(flatten)` would hide each value's form from them.
    #[serde(skip)]
    pub rule: RuleOptions,
    #[serde(deserialize_with = "present")]
    pub rules: Option<Vec<RuleOptions>>,
}

/// Patterns, and the limits that they share. A list that is `None` was left out, which is not the
/// same as empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct RuleOptions {
    #[serde(deserialize_with = "optional_list::<_, form::Text>")]
    pub allow: Option<Vec<String>>,
    #[serde(deserialize_with = "optional::<_, form::PeerName>")]
    pub at: Option<String>,
    pub uses: Option<u64>,
    pub budget: Option<BTreeMap<String, u64>>,
    #[serde(rename = "where", deserialize_with = "optional_list::<_, form::Text>")]
    pub conditions: Option<Vec<String>>,
    pub other_arguments: bool,
    /// A null is a payload like any other.
    #[serde(deserialize_with = "present_as::<_, form::Exact>")]
    pub payload: Option<Payload>,
    #[serde(deserialize_with = "optional_list::<_, form::PeerName>")]
    pub approvers: Option<Vec<String>>,
    /// By default, all of the approvers.
    pub approvals_needed: Option<u8>,
    #[serde(deserialize_with = "optional_list::<_, form::Text>")]
    pub approve_when: Option<Vec<String>>,
    pub overrides: bool,
}

impl GrantOptions {
    /// The same grant for one use, with this exact payload.
    pub fn message_scoped(&self, payload: Payload) -> Result<Self> {
        let not_one = || invalid("a message-scoped grant is for one capability; `allow` just that");
        let rule = match self.rules.as_deref() {
            None => &self.rule,
            Some([rule]) if self.rule == RuleOptions::default() => rule,
            Some(_) => return Err(not_one()),
        };
        if !matches!(rule.allow.as_deref(), Some([one]) if !one.contains('*')) {
            return Err(not_one());
        }
        let other_uses = rule.uses.is_some_and(|uses| uses != 1);
        if other_uses || rule.payload.as_ref().is_some_and(|own| *own != payload) {
            return Err(invalid(
                "a message-scoped grant has one use and its own payload; leave out `uses` and `payload`",
            ));
        }
        let rule = RuleOptions { uses: Some(1), payload: Some(payload), ..rule.clone() };
        Ok(Self { rule, rules: None, ..self.clone() })
    }
}

impl RuleOptions {
    /// Checks this rule and the `rules` beside it for slips that would allow more than they seem to.
    pub(crate) fn check_with(&self, rules: Option<&[Self]>) -> Result<()> {
        self.check()?;
        let Some(rules) = rules else { return Ok(()) };
        if self.allow.is_none() && rules.is_empty() {
            return Err(invalid("the list of rules is empty; give one"));
        }
        for rule in rules {
            if rule.allow.is_none() {
                return Err(invalid("each rule in a list of rules needs `allow`"));
            }
            rule.check()?;
        }
        if self.allow.is_none() && *self != Self::default() {
            return Err(invalid(
                "limits beside `rules` apply to `allow` alone; put them in each rule",
            ));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // A list that was computed and came out empty must not come to mean everything.
        for (name, is_empty) in [
            ("allow", self.allow.as_ref().is_some_and(Vec::is_empty)),
            ("where", self.conditions.as_ref().is_some_and(Vec::is_empty)),
            ("approve_when", self.approve_when.as_ref().is_some_and(Vec::is_empty)),
            ("budget", self.budget.as_ref().is_some_and(BTreeMap::is_empty)),
        ] {
            if is_empty {
                return Err(invalid(&format!("`{name}` is empty; fill it in, or leave it out")));
            }
        }
        if self.approvals_needed.is_some() && self.approvers.is_none() {
            return Err(invalid("a number of approvals needs `approvers`"));
        }
        Ok(())
    }
}

fn invalid(problem: &str) -> Error {
    Error::Invalid(problem.into())
}
