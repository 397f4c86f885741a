//! A request that is in this node's log.

use std::sync::Arc;

use sealwire_proto::grant::Grant;
use sealwire_proto::limits::ATTACHED_GRANTS_MAX;
use sealwire_proto::payload::FromPayload;
use sealwire_proto::{Payload, Position};

use super::{Replies, decode};

use crate::engine::{Call, Input, Waiter};
use crate::model::limits::CALL_TIMEOUT;
use crate::{CallHandle, Error, Node, Result};

impl CallHandle {
    pub(crate) fn new(node: Node, position: Position) -> Self {
        Self { sender: Arc::new(node), position, timeout: CALL_TIMEOUT, is_delegated: false }
    }

    pub(crate) fn node(&self) -> &Node {
        self.sender.downcast_ref().expect("only `new` makes a handle")
    }

    /// The last reply, from the log if it has come. For a `send` or `post`, `()` once it is admitted.
    pub async fn reply<R: FromPayload>(&self) -> Result<R> {
        decode(self.wait(Call::Watch { request: self.position, after: self.position }).await?)
    }

    /// All of its replies, from the first.
    pub fn replies<R: FromPayload>(&self) -> Replies<R> {
        Replies::from_log(self.clone())
    }

    /// Stops the request, and waits until its receiver has been told. The handler may have finished
    /// first: [`reply`](Self::reply) says how it ended.
    pub async fn cancel(&self) -> Result<()> {
        self.wait(Call::Cancel(self.position)).await.map(drop)
    }

    /// Like [`cancel`](Self::cancel), with nobody waiting.
    pub(super) fn begin_cancel(&self) {
        let (waiter, _) = Waiter::once(self.node().issuer().now());
        self.node().queue().push(Input::Call(Call::Cancel(self.position), waiter));
    }

    /// Gives its handler fresh grants, for a call that outlasts those delegated with it.
    pub async fn renew(&self, grants: impl IntoIterator<Item = Grant>) -> Result<()> {
        let grants = Vec::from_iter(grants);
        if grants.is_empty() || grants.len() > ATTACHED_GRANTS_MAX {
            return Err(Error::Invalid(format!(
                "a renewal carries 1 to {ATTACHED_GRANTS_MAX} grants"
            )));
        }
        self.node().sync_others_records(&grants)?;
        self.wait(Call::Renew { request: self.position, grants }).await.map(drop)
    }

    async fn wait(&self, call: Call) -> Result<Payload> {
        let (waiter, report) = Waiter::once(self.node().issuer().now() + self.timeout);
        self.node().queue().push(Input::Call(call, waiter));
        let report = report.await.map_err(|_| self.node().queue().why_stopped())?;
        self.node().interpret(report, || None, self.is_delegated)
    }
}
