//! How an auditor's requests are sent: by a node in this process, or by a directory's.

use std::sync::mpsc::sync_channel;
use std::time::Duration;

use sealwire_proto::grant::Grant;
use tokio::runtime::Handle;

use super::{REACH_PATIENCE, SILENCE_MAX};
use crate::admin::control::{self, CallNews, Origin};
use crate::{Directory, Error, Payload, Peer, Replies, Result, Task};
use crate::{ErrorKind, Failure};

pub type Answers = Box<dyn Iterator<Item = Result<Payload>> + Send>;

#[derive(Clone)]
pub enum Caller {
    Task(Task),
    /// Whether or not its node is running.
    Directory(Box<Directory>, Option<Grant>),
}

impl Caller {
    pub fn grants(&self) -> &[Grant] {
        match self {
            Self::Task(task) => task.grants(),
            Self::Directory(_, grant) => grant.as_slice(),
        }
    }

    fn origin(&self) -> Origin {
        Origin { grants: self.grants().into(), ..Origin::default() }
    }

    /// A request that may take hours must not wait that long for a node that is away.
    pub async fn reach(&self, peer: &Peer) -> Result<()> {
        let directory = match self {
            Self::Task(task) => return task.node().connect(peer, REACH_PATIENCE).await,
            Self::Directory(directory, _) => directory,
        };
        let (origin, peer, timeout) = (self.origin(), peer.to_string(), REACH_PATIENCE);
        match control::ask(directory, control::Discover { origin, peer, timeout }).await {
            Ok(_) | Err(Failure { kind: ErrorKind::Refused, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The replies to a request that has `term` to finish, without a last one of `null`.
    pub fn ask(
        &self,
        runtime: &Handle,
        peer: &Peer,
        capability: &str,
        args: Payload,
        term: Duration,
    ) -> Result<Answers> {
        let runtime = runtime.clone();
        let directory = match self {
            Self::Task(task) => {
                let replies = task.stream(peer, capability, &args).timeout(term).into_future();
                return Ok(Box::new(Live { replies: Some(runtime.block_on(replies)?), runtime }));
            }
            Self::Directory(directory, _) => directory.clone(),
        };
        let call = control::Call {
            origin: self.origin(),
            peer: peer.to_string(),
            capability: capability.parse()?,
            payload: args,
            key: None,
            timeout: term,
            deadline: None,
            delegated: Vec::new(),
            approvals: Vec::new(),
            traceparent: None,
            wants_reply: true,
        };
        let (sender, answers) = sync_channel(2);
        std::thread::spawn(move || {
            let pass_on = |news| match news {
                CallNews::Logged(_) => Ok(()),
                CallNews::Last(last) if last == Payload::null() => Ok(()),
                CallNews::Part(it) | CallNews::Last(it) => {
                    sender.send(Ok(it)).map_err(|_| Error::Stopped)
                }
            };
            if let Err(error) = runtime.block_on(control::run(&directory, call, pass_on)) {
                drop(sender.send(Err(error)));
            }
        });
        let mut answers = Some(answers);
        Ok(Box::new(std::iter::from_fn(move || {
            match answers.as_ref()?.recv_timeout(SILENCE_MAX) {
                Ok(answer) => Some(answer),
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => None,
                Err(_) => answers.take().map(|_| Err(silence())),
            }
        })))
    }
}

fn silence() -> Error {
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
