//! Signing in to HTTP servers with OAuth 2.1.

mod bearer;

pub(crate) use bearer::Bearer;
