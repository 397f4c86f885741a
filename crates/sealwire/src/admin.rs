//! The control socket and the monitor, which hold no policy, and the start that adds them to a node.

#[allow(missing_docs)]
pub mod control;
mod monitor;
mod recover;
pub mod start;
