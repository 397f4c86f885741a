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
//! What these pages show is stable. Items that are hidden from them serve Sealwire's own command,
//! gateway and Python package, and may change in any release.

#![warn(missing_docs)]
// `Ok(do_something())` ends many a short closure and match arm here.
#![allow(clippy::unit_arg)]

mod approval;
pub mod audit;
mod builder;
mod built_in;
pub mod call;
mod checked_path;
mod clock;
mod config;
#[doc(hidden)]
pub mod control;
mod directory;
mod error;
#[doc(hidden)]
pub mod explain;
mod grant_file;
mod handler;
mod issuer;
mod limits;
pub mod log;
mod meters;
mod monitor;
mod net;
mod node;
mod peer;
mod postgres_url;
mod refusal;
mod register;
mod request;
mod revocation;
mod runtime;
mod status;
mod task;
pub mod testing;
#[doc(hidden)]
pub mod text;
mod writer;

pub use approval::ApprovalRequest;
pub use builder::NodeBuilder;
pub use call::{CallHandle, Replies};
pub use checked_path::CheckedPath;
pub use config::Config;
pub use directory::{Directory, parse_key};
pub use error::{Error, HandlerError, Result};
pub use grant_file::GrantFile;
#[doc(hidden)]
pub use grant_file::GrantFileRule;
pub use handler::Handler;
pub use issuer::{GrantBuilder, Issuer};
pub use node::{ConnectedPeer, Node};
pub use peer::{Aliases, Peer, ToPeer};
pub use postgres_url::PostgresUrl;
pub use refusal::Refusal;
pub use register::{COMPARE_AND_SET, Swap};
pub use request::{Context, Request};
pub use revocation::{Revocation, Revoke};
#[doc(hidden)]
pub use sealwire_proto as proto;
#[doc(inline)]
pub use sealwire_proto::admission::Remaining;
#[doc(inline)]
pub use sealwire_proto::grant::{Approvers, Grant, IssueError};
#[doc(inline)]
pub use sealwire_proto::payload::{FromPayload, PayloadType, ToPayload};
#[doc(inline)]
pub use sealwire_proto::value::ValueError;
#[doc(inline)]
pub use sealwire_proto::{
    Capability, Code, Digest, Head, Identity, Keypair, LogId, Outcome, ParseError, Pattern,
    Payload, Position, TaskId, Time, Verdict,
};
pub use status::{Backlog, PeerStatus, State, Status};
pub use task::{Task, TaskBuilder};
pub use text::{hours, minutes, seconds};
