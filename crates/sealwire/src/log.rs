//! Querying one log: what to ask for, and what comes back. [`Node::query`](crate::Node::query) asks a
//! running node, and [`audit`](crate::audit) reads any number of logs.

#[doc(inline)]
pub use sealwire_log::{
    Damage, Direction, EnvelopeKind, Erasure, Filter, Finding, LogError, Omissions, Problem, Query,
    Reader, Report, Row,
};
#[doc(inline)]
pub use sealwire_proto::constraint::Condition;
#[doc(inline)]
pub use sealwire_proto::record::Loss;
