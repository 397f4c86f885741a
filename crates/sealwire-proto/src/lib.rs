//! Sealwire's formats and rules. Nothing here does I/O or reads a clock or a random source: time,
//! history and nonces come in as arguments. `docs/protocol.md` specifies all of it.

pub mod admission;
pub mod burst;
pub mod cache;
pub mod capability;
pub mod cbor;
mod clock;
pub mod constraint;
mod digest;
pub mod envelope;
pub mod grant;
mod head;
pub mod history;
mod identity;
pub mod ledger;
pub mod limits;
pub mod merkle;
pub mod payload;
pub mod receipt;
pub mod record;
pub mod revocation;
pub mod seal;
pub mod session;
mod task;
mod text;
mod time;
pub mod value;
mod verdict;
mod verifier;
mod version;

pub use capability::{Capability, Pattern};
pub use digest::Digest;
pub use head::{Head, LogId};
pub use identity::{Identity, Keypair, Signature};
pub use payload::Payload;
pub use record::Position;
pub use task::TaskId;
pub use text::ParseError;
pub use time::Time;
pub use verdict::{Code, Ending, Outcome, Verdict};
pub use verifier::Verifier;
pub use version::{UNSUPPORTED_VERSION, Version};
