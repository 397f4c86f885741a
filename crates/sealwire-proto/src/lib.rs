//! Sealwire's formats and rules. Nothing here does I/O or reads a clock or a random source: time,
//! history and nonces come in as arguments. `docs/protocol.md` specifies all of it.
//!
//! Only what the `sealwire` crate shows in its own documentation is stable.

pub mod admission;
pub mod burst;
pub mod cache;
#[warn(missing_docs)]
pub mod capability;
pub mod cbor;
mod clock;
pub mod constraint;
#[warn(missing_docs)]
mod digest;
pub mod endings;
pub mod envelope;
pub mod extension;
pub mod grant;
#[warn(missing_docs)]
mod head;
pub mod history;
#[warn(missing_docs)]
mod identity;
#[warn(missing_docs)]
pub mod internal;
pub mod ledger;
pub mod limits;
pub mod member;
pub mod merkle;
#[warn(missing_docs)]
pub mod payload;
#[warn(missing_docs)]
mod position;
pub mod receipt;
pub mod record;
pub mod revocation;
pub mod seal;
pub mod session;
#[warn(missing_docs)]
mod task;
#[warn(missing_docs)]
mod text;
#[warn(missing_docs)]
mod time;
pub mod value;
#[warn(missing_docs)]
mod verdict;
mod verifier;
mod version;

pub use capability::{Capability, Pattern};
pub use digest::Digest;
pub use head::{Head, LogId};
pub use identity::{Identity, Keypair, Signature};
pub use payload::Payload;
pub use position::Position;
pub use task::{TaskId, check_name};
pub use text::ParseError;
pub use time::Time;
pub use verdict::{Code, Ending, Outcome, StopCause, Verdict};
pub use verifier::Verifier;
pub use version::{UNSUPPORTED_VERSION, Version};
