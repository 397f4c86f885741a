//! Logs in PostgreSQL, and the connections that other users of that database share.
//! `docs/postgres.md` describes both.

mod backend;
mod database;
mod journal;
mod lease;
mod pages;
mod pieces;
mod place;
mod schema;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod url;

pub use database::Database;
pub use schema::Schema;
