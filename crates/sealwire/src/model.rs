//! Plain data and limits, which every other layer shares.

pub mod approval;
pub mod call_handle;
pub mod clock;
pub mod config;
pub mod description;
pub mod ending;
pub mod error;
pub mod limits;
pub mod meters;
pub mod options;
pub mod peer;
pub mod postgres_url;
pub mod refusal;
pub mod register;
pub mod relay;
pub mod revocation;
pub mod runtime;
pub mod standing;
pub mod status;
#[allow(missing_docs)]
pub mod text;
