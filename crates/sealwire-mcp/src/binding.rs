//! How MCP travels in envelopes: all that a gateway and a host say to each other.
//!
//! A call's payload is its arguments, so a grant constrains them as it does any other call's. The rest
//! of the request rides beside them under [`CARRIED`]. Each reply is one of the server's messages, as
//! the bytes that it sent. A call whose outcome is `failed` never reached the server.

use std::borrow::Cow;
use std::fmt;

use sealwire::{Digest, HandlerError, Payload};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Kind;
use crate::lock::Publisher;
use crate::rpc::{Answer, Object};

/// The task in which a gateway asks what is not a call.
pub const OWN_TASK: &str = "mcp-gateway";
pub const CARRIED: &str = "@mcp";

/// What a gateway asks in its own name, as `notes.server.describe` and so on.
pub const DESCRIBE: &str = "server.describe";
pub const WATCH: &str = "server.watch";
pub const ANSWER: &str = "server.answer";
pub const DECLINE: &str = "server.decline";

/// The method of a call that streams one resource's updates.
pub const SUBSCRIBE: &str = "subscriptions/listen";

/// A request without its arguments.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Carried<'a> {
    pub method: String,
    pub params: Cow<'a, Object>,
    /// The descriptor that the gateway approved the call under.
    pub kind: Kind,
    pub name: String,
    pub pin: Digest,
    /// A confirmation, which the host claims before the call runs.
    pub nonce: Option<String>,
    /// The attached client whose folder and environment the server is to have, for a host that runs
    /// in the gateway's own process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<u64>,
}

/// All that a server describes. Descriptors are its own text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Catalog {
    pub publisher: Publisher,
    pub descriptors: Vec<(Kind, String)>,
}

impl Catalog {
    /// `describe` takes the digest that the gateway has, and answers null if it still holds.
    pub fn digest(&self) -> Digest {
        Digest::of(&[crate::rpc::text(self).as_bytes()])
    }
}

/// Why a host did not pass a call on, in its own words, which a model may read. Any other failure may
/// quote a server, and is only for the operator.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub reason: String,
}

impl Stopped {
    pub fn because(reason: impl Into<String>) -> HandlerError {
        Payload::value(&Self { reason: reason.into() })
            .map_or_else(Into::into, HandlerError::with_payload)
    }
}

/// A client's answer to a question that an old-era server asked in the middle of a call.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// The question's id, as JSON text.
    pub id: String,
    pub answer: Answer,
}

/// Moves a request's arguments out of its parameters. Completion has none, so that a grant's
/// conditions refuse it.
pub fn take_arguments(method: &str, params: &mut Object) -> Value {
    let arguments = match method {
        "resources/read" | SUBSCRIBE => {
            params.remove_entry("uri").map(|uri| Value::from_iter([uri]))
        }
        _ => params.remove("arguments").filter(|arguments| !arguments.is_null()),
    };
    arguments.unwrap_or(Object::new().into())
}

/// Undoes [`take_arguments`].
pub fn put_arguments(method: &str, params: &mut Object, mut arguments: Value) {
    match method {
        "resources/read" | SUBSCRIBE => params.insert("uri".into(), arguments["uri"].take()),
        "completion/complete" => None,
        _ => params.insert("arguments".into(), arguments),
    };
}

/// Why the gateway let a call through or did not. It is the request's idempotency key, so that it is
/// signed, is in both logs, shows in every query and outlasts the payload.
pub struct Decision {
    pub why: &'static str,
    pub pin: Digest,
    pub policy: Digest,
    /// For a confirmed call, how many of its arguments the form left out.
    pub hidden: Option<usize>,
}

impl Decision {
    pub const GRANTED: &str = "granted";
    pub const CONFIRMED: &str = "confirmed";

    /// One field of a logged key.
    pub fn field<'a>(key: &'a str, name: &str) -> Option<&'a str> {
        key.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }
}

/// Each time with a new `id`, since no two calls are the same step.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { why, pin, policy, hidden } = self;
        write!(f, "decision={why} pin={pin} policy={}", &policy.to_string()[..16])?;
        hidden.iter().try_for_each(|hidden| write!(f, " hidden={hidden}"))?;
        write!(f, " id={:024x}", rand::random::<u128>() >> 32)
    }
}
