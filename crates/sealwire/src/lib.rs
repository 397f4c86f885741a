//! Sealwire carries messages between agents that do not fully trust each other. Every message proves
//! who sent it, in whose name, for which task and under which grant. Both ends log it before acting
//! on it, and remember it across restarts.
//!
//! ```
//! # #[tokio::main] async fn main() -> sealwire::Result<()> {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let (alice_dir, tools_dir) = (scratch.path().join("alice"), scratch.path().join("tools"));
//! use sealwire::{Node, Request, minutes};
//!
//! let alice = Node::builder(alice_dir).start().await?;
//! let tools = Node::builder(tools_dir)
//!     .listen("127.0.0.1:0")
//!     .trust(alice.identity(), "text.*")
//!     .handle("text.upper", |request: Request<String>| async move { Ok(request.args.to_uppercase()) })
//!     .start()
//!     .await?;
//!
//! let task = alice.task("report-42").allow("text.*").ttl(minutes(10)).open()?;
//! let loud: String = task.call(tools.peer(), "text.upper", "hello").key("step-1").await?;
//! assert_eq!(loud, "HELLO");
//! # Ok(()) }
//! ```
//!
//! What these pages show is stable, except implementations of traits that they do not show. The
//! module `internal` serves Sealwire's own command, gateway and Python package.

#![warn(missing_docs)]

mod admin;
pub mod audit;
mod directory;
mod engine;
#[doc(hidden)]
pub mod internal;
mod issuer;
pub mod log;
mod model;
mod net;
mod node;
pub mod testing;

pub use directory::{Directory, parse_key};
pub use issuer::options::GrantFile;
pub use issuer::{GrantBuilder, Issuer};
pub use model::approval::{ApprovalRequest, Unapproved};
pub use model::call_handle::CallHandle;
pub use model::config::Config;
pub use model::description::Description;
pub use model::ending::Ending;
pub use model::error::{Error, ErrorKind, Failure, HandlerError, Result};
pub use model::peer::{Aliases, Peer, ToPeer};
pub use model::postgres_url::PostgresUrl;
pub use model::refusal::Refusal;
pub use model::register::Swap;
pub use model::revocation::Revocation;
pub use model::standing::StandingGrant;
pub use model::status::{
    Backlog, DiskStatus, MemberState, MemberStatus, PathKind, PeerStatus, RelayStatus, State,
    Status,
};
pub use model::text::{hours, minutes, seconds};
pub use node::approvals::PendingApproval;
pub use node::builder::NodeBuilder;
pub use node::call;
pub use node::call::Replies;
pub use node::checked_path::CheckedPath;
pub use node::handler::Handler;
pub use node::register::COMPARE_AND_SET;
pub use node::request::{Context, Request};
pub use node::revocation::Revoke;
pub use node::task::{Task, TaskBuilder};
pub use node::tools;
pub use node::{ConnectedPeer, Node};
#[doc(inline)]
pub use sealwire_proto::admission::Remaining;
#[doc(inline)]
pub use sealwire_proto::grant::{Approvers, Grant, IssueError};
#[doc(inline)]
pub use sealwire_proto::member::{MemberId, Role};
#[doc(inline)]
pub use sealwire_proto::payload::{FromPayload, PayloadType, ToPayload};
#[doc(inline)]
pub use sealwire_proto::value::ValueError;
#[doc(inline)]
pub use sealwire_proto::{
    Capability, Code, Digest, Head, Identity, Keypair, LogId, Outcome, ParseError, Pattern,
    Payload, Position, StopCause, TaskId, Time, Verdict,
};
