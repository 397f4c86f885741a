//! The options of a call.

use std::time::Duration;

use sealwire_proto::check_name;
use sealwire_proto::grant::Grant;
use serde::{Deserialize, Serialize};

use super::form::{self, list, optional};
use crate::model::text::is_traceparent;
use crate::{Error, Result};

/// How a request is sent. The methods of [`Call`](crate::call::Call) say what each field means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct CallOptions {
    pub key: Option<String>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub deadline: Option<Duration>,
    #[serde(deserialize_with = "optional::<_, form::Signed>")]
    pub grant: Option<Grant>,
    #[serde(deserialize_with = "list::<_, form::Signed>")]
    pub delegate: Vec<Grant>,
    #[serde(deserialize_with = "list::<_, form::Signed>")]
    pub approvals: Vec<Grant>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub wait_for_approval: Option<Duration>,
    pub traceparent: Option<String>,
    /// In place of five minutes. Only a front end sets it.
    #[serde(skip)]
    pub default_timeout: Option<Duration>,
}

impl CallOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(key) = &self.key {
            check_name("an idempotency key", key)?;
        }
        if self.wait_for_approval.is_some() && !self.approvals.is_empty() {
            return Err(Error::Invalid("give approvals or wait for them, and not both".into()));
        }
        if self.wait_for_approval.is_some_and(|span| span.is_zero()) {
            return Err(Error::Invalid("nobody can approve in no time; wait longer".into()));
        }
        if let Some(text) = self.traceparent.as_ref().filter(|text| !is_traceparent(text)) {
            return Err(Error::Invalid(format!(
                "{text:?} is not a W3C traceparent, such as \
                 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
            )));
        }
        Ok(())
    }
}

/// How a peer's capabilities become tools. The methods of [`ToolsBuilder`](crate::tools::ToolsBuilder)
/// say what each field means.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct ToolOptions {
    pub trusted: bool,
    pub prefix: Option<String>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "optional::<_, form::Span>")]
    pub wait_for_approval: Option<Duration>,
}
