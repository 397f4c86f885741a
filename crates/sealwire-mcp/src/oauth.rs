//! Signing in to HTTP servers with OAuth 2.1.
//!
//! `login` runs in the user's command and leaves tokens in the `store`. Each process that reaches the
//! server takes them from there, through its `bearer`, so none has to be told of a change.

mod bearer;
mod callback;
mod challenge;
mod client;
pub(crate) mod discovery;
mod login;
mod need;
pub(crate) mod settings;
mod store;
mod target;
pub(crate) mod web;

pub(crate) use bearer::Bearer;
pub use login::{Login, Logout};
pub(crate) use need::Need;
pub use settings::Settings;
