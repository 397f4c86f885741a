//! The log as a node uses it, with real entries.

#[cfg(feature = "postgres")]
mod connecting;
mod layers;
mod node;
mod query;
mod recovery;
mod verify;
