//! MCP 2025-11-25 and before. Only this branch knows handshakes, sessions, and requests that a server
//! makes of its client. It turns both sides into 2026-07-28, which is all that the rest speaks.

pub mod batch;
pub mod client;
mod output;
pub mod server;
pub mod sessions;
mod sse;

use serde_json::Value;

use crate::rpc::{Fault, INVALID_PARAMS};

/// Newest first.
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const SESSION_HEADER: &str = "mcp-session-id";

/// What a server may ask of a client, with the client capability that each needs.
const QUESTIONS: [(&str, &str); 3] = [
    ("elicitation/create", "elicitation"),
    ("sampling/createMessage", "sampling"),
    ("roots/list", "roots"),
];

/// Says that a person has finished at the URL that a server sent them to.
pub const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";

const RESOURCE_NOT_FOUND: i64 = -32002;

/// A server's error, with the code that it has now.
pub fn renumber(fault: Fault) -> Fault {
    match fault.code {
        RESOURCE_NOT_FOUND => Fault { code: INVALID_PARAMS, ..fault },
        _ => fault,
    }
}

/// Whether a client with `capabilities` can be asked this.
pub fn can_ask(capabilities: &Value, method: &str, mode: Option<&Value>) -> bool {
    let is_url = method == "elicitation/create" && mode.is_some_and(|mode| mode == "url");
    QUESTIONS.iter().any(|(known, needed)| *known == method && capabilities[needed].is_object())
        && (!is_url || capabilities["elicitation"]["url"].is_object())
}
