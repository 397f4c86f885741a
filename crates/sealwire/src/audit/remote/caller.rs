//! How an auditor's requests are sent.

use std::time::Duration;

use sealwire_proto::grant::Grant;
use tokio::runtime::Handle;

use super::{REACH_TIMEOUT, SILENCE_MAX};
use crate::{Error, ErrorKind, Failure, Payload, Peer, Replies, Result, Task};

pub type Answers = Box<dyn Iterator<Item = Result<Payload>> + Send>;

/// Sends requests in some identity's name. Its methods block.
pub trait Caller: Send + Sync {
    fn grants(&self) -> &[Grant];

    /// A request that may take hours must not wait that long for a node that is away.
    fn reach(&self, runtime: &Handle, peer: &Peer) -> Result<()>;

    /// The replies to a request that has `term` to finish, without a last one of `null`.
    fn ask(
        &self,
        runtime: &Handle,
        peer: &Peer,
        capability: &str,
        args: Payload,
        term: Duration,
    ) -> Result<Answers>;
}

impl Caller for Task {
    fn grants(&self) -> &[Grant] {
        Task::grants(self)
    }

    fn reach(&self, runtime: &Handle, peer: &Peer) -> Result<()> {
        runtime.block_on(self.node().connect(peer, REACH_TIMEOUT))
    }

    fn ask(
        &self,
        runtime: &Handle,
        peer: &Peer,
        capability: &str,
        args: Payload,
        term: Duration,
    ) -> Result<Answers> {
        let replies = self.stream(peer, capability, &args).timeout(term).into_future();
        let replies = Some(runtime.block_on(replies)?);
        Ok(Box::new(Live { replies, runtime: runtime.clone() }))
    }
}

pub fn silence() -> Error {
    Failure::new(ErrorKind::Unknown, "the node stopped answering").into()
}

/// Cancels its request if it is dropped early.
struct Live {
    replies: Option<Replies<Payload>>,
    runtime: Handle,
}

impl Iterator for Live {
    type Item = Result<Payload>;

    fn next(&mut self) -> Option<Self::Item> {
        let replies = self.replies.as_mut()?;
        let next = async { tokio::time::timeout(SILENCE_MAX, replies.next()).await };
        let next = self.runtime.block_on(next).unwrap_or_else(|_| Some(Err(silence())));
        if !matches!(next, Some(Ok(_))) {
            self.replies = None;
        }
        next
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some(call) = self.replies.take().map(|replies| replies.handle().clone()) {
            self.runtime.spawn(async move { drop(call.cancel().await) });
        }
    }
}
