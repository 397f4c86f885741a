//! The log as a node uses it, with real entries.

mod layers;
mod node;
mod query;
mod recovery;
mod verify;
