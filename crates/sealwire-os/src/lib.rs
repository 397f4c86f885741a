//! Every call of Sealwire's that differs between operating systems, so that a port changes only this
//! crate. It knows Unix, and holds no policy.
//!
//! It serves Sealwire's other crates, and may change in any release.

#![warn(missing_docs)]

pub mod browser;
#[cfg(feature = "confine")]
pub mod confine;
pub mod descriptor;
pub mod draft;
pub mod files;
#[cfg(feature = "net")]
pub mod guardian;
#[cfg(feature = "net")]
pub mod local_socket;
pub mod lock;
pub mod positioned;
pub mod process;
#[cfg(feature = "net")]
pub mod signal;
pub mod space;
pub mod spares;
#[cfg(feature = "net")]
pub mod tcp;
pub mod terminal;
#[cfg(feature = "net")]
pub mod udp;
pub mod user;
