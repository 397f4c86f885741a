//! What a handle on a request holds. It is here because an error carries one; its methods are in
//! `node/call/handle.rs`.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::Position;

/// Asks after, cancels or renews a request. Its [`position`](Self::position) outlasts a restart:
/// [`Node::call_at`](crate::Node::call_at) turns it back into a handle.
#[derive(Clone)]
pub struct CallHandle {
    /// The `Node` that sent the request, which this layer cannot name.
    pub(crate) sender: Arc<dyn Any + Send + Sync>,
    pub(crate) position: Position,
    pub(crate) timeout: Duration,
    pub(crate) reading: Reading,
}

/// How the reports on a request become errors.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// It was sent under a grant that a handler's caller delegated.
    pub is_delegated: bool,
    /// `Error::Cancelled` has no field for a cause, so front ends get an `Error::Reported`.
    pub names_cause: bool,
}

impl CallHandle {
    /// The request's place in this node's log.
    pub fn position(&self) -> Position {
        self.position
    }

    /// How long each of its methods waits: five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl fmt::Debug for CallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CallHandle({})", self.position)
    }
}
