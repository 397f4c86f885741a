//! Logs in PostgreSQL, and the connections that other users of that database share.
//! `docs/postgres.md` describes both.
//!
//! A pooler may run each transaction in another session. So each statement states its own fence and
//! durability, and only a connection that is known to be direct keeps anything in its session.

mod backend;
mod client;
mod connect;
mod connection;
mod database;
mod journal;
mod lease;
mod pages;
mod pieces;
mod place;
mod pooler;
mod schema;
mod session;
mod statement;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod verifier;
mod watch;

pub use connection::Connection;
pub use database::Database;
pub use schema::Schema;
pub use statement::DURABLE;
