//! The control socket and the monitor. They hold no policy.

#[allow(missing_docs)]
pub mod control;
pub mod monitor;
