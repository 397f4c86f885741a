//! The MCP gateway: unmodified clients and servers behind grants, pins and the log.
//!
//! ```text
//! client ── front ──► Gateway ══ envelopes (binding) ══► Host ── link ──► servers
//!                protects the model              protects the tools
//! ```
//!
//! Everything speaks MCP 2026-07-28. Only `old_era` knows the revisions before it.

mod binding;
pub mod config;
mod files;
pub mod front;
mod gateway;
mod headers;
mod hide;
mod host;
pub mod import;
pub mod jwt;
mod kept;
mod labels;
mod limits;
mod links;
pub mod lock;
mod names;
pub mod oauth;
mod old_era;
pub mod operator;
mod rpc;
mod schema;
mod secrets;
mod strict;
pub mod survey;
mod uri;

pub use binding::OWN_TASK;
pub use files::Files;
pub use gateway::Gateway;
pub use host::client::{Client, Role, WORKSPACE_VARIABLE};
pub use host::guest::Guest;
pub use host::{Attached, Host};
pub use kept::log_limits;
pub use labels::Labels;
pub use names::Kind;
use sealwire_scan::lenient;
pub use sealwire_scan::{descriptor, scan};

fn invalid(problem: impl ToString) -> sealwire::Error {
    sealwire::Error::Invalid(problem.to_string())
}
