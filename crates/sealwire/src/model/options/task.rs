//! The options of a task.

use std::time::Duration;

use sealwire_proto::grant::Grant;
use serde::Deserialize;

use super::RuleOptions;
use super::form::{self, optional, present};

/// How a task is opened. The methods of [`TaskBuilder`](crate::TaskBuilder) say what each field means.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct TaskOptions {
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub ttl: Option<Duration>,
    pub principal: Option<String>,
    #[serde(deserialize_with = "optional::<_, form::Signed>")]
    pub under: Option<Grant>,
    /// As [`GrantOptions::rule`](super::GrantOptions::rule).
    #[serde(skip)]
    pub rule: RuleOptions,
    #[serde(deserialize_with = "present")]
    pub rules: Option<Vec<RuleOptions>>,
}
