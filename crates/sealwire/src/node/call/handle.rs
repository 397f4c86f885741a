//! A request that is in this node's log.

use std::sync::Arc;

use sealwire_proto::grant::Grant;
use sealwire_proto::limits::ATTACHED_GRANTS_MAX;
use sealwire_proto::payload::FromPayload;
use sealwire_proto::{Payload, Position};

use super::{Replies, decode};

use crate::engine::{Call, Input, Report, Waiter};
use crate::model::call_handle::Reading;
use crate::model::limits::CALL_TIMEOUT;
use crate::{CallHandle, Ending, Error, Node, Result};

impl CallHandle {
    pub(crate) fn new(node: Node, position: Position) -> Self {
        Self {
            sender: Arc::new(node),
            position,
            timeout: CALL_TIMEOUT,
            reading: Reading::default(),
        }
    }

    pub(crate) fn node(&self) -> &Node {
        self.sender.downcast_ref().expect("only `new` makes a handle")
    }

    /// The last reply, from the log if it has come. For a `post`, `()` once it is admitted, or an
    /// error if this node has heard by then that it did not end well. [`ending`](Self::ending) waits for that.
    pub async fn reply<R: FromPayload>(&self) -> Result<R> {
        decode(self.wait(Call::Watch { request: self.position, after: self.position }).await?)
    }

    /// Waits until its handler has ended, or it was dropped, and says how. It is an error only if the
    /// request was refused or not delivered, or if its ending is not known in time.
    pub async fn ending(&self) -> Result<Ending> {
        let watch = Call::Watch { request: self.position, after: self.position };
        let report = self.report(watch, true).await?;
        match super::report::ending_of(&report) {
            Some(ending) => Ok(ending),
            None => Err(self.interpret(report).err().unwrap_or(Error::Stopped)),
        }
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
        self.interpret(self.report(call, false).await?)
    }

    async fn report(&self, call: Call, wants_ending: bool) -> Result<Report> {
        let (waiter, report) = Waiter::once(self.node().issuer().now() + self.timeout);
        self.node().queue().push(Input::Call(call, Waiter { wants_ending, ..waiter }));
        report.await.map_err(|_| self.node().queue().why_stopped())
    }

    pub(crate) fn interpret(&self, report: Report) -> Result<Payload> {
        self.node().interpret(report, || None, self.reading)
    }
}

/// What front ends need of a [`CallHandle`].
pub trait CallHandleExt {
    /// In place of `Error::Cancelled`, it gives an `Error::Reported` that names the cause.
    fn naming_cause(self) -> Self;
}

impl CallHandleExt for CallHandle {
    fn naming_cause(self) -> Self {
        Self { reading: Reading { names_cause: true, ..self.reading }, ..self }
    }
}
