//! Reaching peers through a relay, which carries QUIC's datagrams over WebSocket and routes by key.
//!
//! A **host** is a node that is reachable at a relay, and a **caller** is whoever dials one there. Each
//! has a **link** to the relay, and a **route** joins a caller's link to its host's. QUIC sees each
//! route as one address, whether its datagrams take the relay or a direct path.

mod client;
pub mod direct;
pub mod frame;
pub mod idle;
mod link;
mod outbox;
mod paths;
mod routes;
pub mod server;
mod websocket;

pub use routes::Relays;

#[cfg(test)]
mod tests;
