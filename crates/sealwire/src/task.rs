//! Tasks: whose work a message is part of, and the authority that it has.

use std::sync::Arc;
use std::time::Duration;

use sealwire_proto::admission::Remaining;
use sealwire_proto::capability::{DISCOVER, REMAINING};
use sealwire_proto::grant::Grant;
use sealwire_proto::payload::{FromPayload, ToPayload};
use sealwire_proto::{Digest, Pattern, Position, TaskId, Time};

use crate::call::{Call, Post, Send, Stream, Submission};
use crate::limits::TASK_TTL;
use crate::{Error, GrantBuilder, Node, Result, ToPeer};

/// A piece of work, with the grants under which this node acts in it. Cheap to clone.
#[derive(Clone)]
pub struct Task(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub node: Node,
    pub id: TaskId,
    pub grants: Arc<[Grant]>,
    pub cause: Option<Cause>,
    /// It has `*` only because no pattern was named.
    is_unlimited: bool,
}

/// The received request on whose account a task's messages are sent.
#[derive(Clone)]
pub(crate) struct Cause {
    pub position: Position,
    pub digest: Digest,
    pub deadline: Time,
    pub traceparent: Option<String>,
}

impl Task {
    pub(crate) fn new(node: Node, id: TaskId, grants: Arc<[Grant]>, cause: Option<Cause>) -> Self {
        Self(Arc::new(Inner { node, id, grants, cause, is_unlimited: false }))
    }

    /// Its originator and UUID, which every log knows it by.
    pub fn id(&self) -> TaskId {
        self.0.id
    }

    /// The node that acts in it.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// The grants that its calls use. In a handler, those that the caller delegated.
    pub fn grants(&self) -> &[Grant] {
        &self.0.grants
    }

    /// Calls `capability` at `peer`, and waits for the reply.
    ///
    /// Dropping the future only stops the waiting, unless it was still waiting for the peer to make
    /// room, in which case nothing is sent.
    pub fn call<R: FromPayload>(
        &self,
        peer: impl ToPeer,
        capability: &str,
        args: &(impl ToPayload + ?Sized),
    ) -> Call<R> {
        Call::new(Submission::new(self, peer, capability, args))
    }

    /// Calls a handler that emits several replies, and yields each.
    pub fn stream<R: FromPayload>(
        &self,
        peer: impl ToPeer,
        capability: &str,
        args: &(impl ToPayload + ?Sized),
    ) -> Stream<R> {
        Stream::new(Submission::new(self, peer, capability, args))
    }

    /// Sends a request that wants no reply, and waits for the proof that the peer has admitted it.
    pub fn send(
        &self,
        peer: impl ToPeer,
        capability: &str,
        args: &(impl ToPayload + ?Sized),
    ) -> Send {
        Send::new(Submission::new(self, peer, capability, args))
    }

    /// Like [`send`](Self::send), but waits only for this node's own log. The request is delivered
    /// when the peer can be reached, also after a restart.
    pub fn post(
        &self,
        peer: impl ToPeer,
        capability: &str,
        args: &(impl ToPayload + ?Sized),
    ) -> Post {
        Post::new(Submission::new(self, peer, capability, args))
    }

    /// Begins a grant for `holder` to act in this task, with at most this task's authority. If the task
    /// names no pattern, the grant must.
    pub fn grant(&self, holder: impl ToPeer) -> GrantBuilder {
        let mut builder = self.node().grant(holder);
        builder.parents = Some(self.0.grants.clone());
        builder.needs_pattern = self.0.is_unlimited;
        builder
    }

    /// The capabilities at `peer` that this task's grants cover. What is absent and what is
    /// forbidden look the same.
    pub async fn discover(&self, peer: impl ToPeer) -> Result<Vec<Pattern>> {
        let peer = self.node().resolve(peer)?;
        let (mut found, mut refusals) = (Vec::new(), Vec::new());
        for grant in self.grants() {
            match self.call::<Vec<Pattern>>(&peer, DISCOVER, &()).grant(grant).await {
                // It may have been renewed, or be from a root of another peer's.
                Err(refusal @ Error::Refused(_)) => refusals.push(refusal),
                covered => found.extend(covered?),
            }
        }
        if refusals.len() == self.grants().len() {
            refusals.into_iter().next().map_or(Ok(()), Err)?;
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// Asks `peer` what is left of the uses and budgets that it counts for `grant`. This identity
    /// must have issued or hold one of its links.
    pub fn remaining(&self, peer: impl ToPeer, grant: &Grant) -> Call<Vec<Remaining>> {
        self.call(peer, REMAINING, grant)
    }
}

impl std::fmt::Debug for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.id().fmt(f)
    }
}

/// A task that this node is about to originate.
#[must_use = "a task does not exist until `open`"]
pub struct TaskBuilder {
    node: Node,
    grant: GrantBuilder,
    cause: Option<Cause>,
    parent: Option<Grant>,
    has_patterns: bool,
    has_ttl: bool,
}

impl TaskBuilder {
    pub(crate) fn new(node: Node, name: &str, cause: Option<Cause>) -> Self {
        let grant = node.grant(node.identity()).task(name);
        Self { node, grant, cause, parent: None, has_patterns: false, has_ttl: false }
    }

    /// Limits the task to a pattern. By default it may do whatever this identity may.
    pub fn allow(self, pattern: &str) -> Self {
        Self { grant: self.grant.allow(pattern), has_patterns: true, ..self }
    }

    /// How long its authority lasts. The default is a day, or as long as the standing grant.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { grant: self.grant.ttl(ttl), has_ttl: true, ..self }
    }

    /// Names the user for whom it is done. This identity vouches for it.
    pub fn principal(self, principal: impl Into<String>) -> Self {
        Self { grant: self.grant.principal(principal), ..self }
    }

    /// Draws its authority from a standing grant, where this identity is not a root itself.
    pub fn under(self, standing: &Grant) -> Self {
        Self { grant: self.grant.from(standing), parent: Some(standing.clone()), ..self }
    }

    /// Signs the task's own grant. Opening a name again gives the same task with a new grant.
    pub fn open(self) -> Result<Task> {
        let mut grant = self.grant;
        match &self.parent {
            Some(parent) if parent.task().is_some() => {
                return Err(Error::Invalid(
                    "that grant is bound to a task already; use it with `node.join`".into(),
                ));
            }
            Some(_) => {}
            None => {
                grant = if self.has_patterns { grant } else { grant.allow("*") };
                grant = if self.has_ttl { grant } else { grant.ttl(TASK_TTL) };
            }
        }
        let grant = grant.issue()?;
        let id = grant.task().expect("it was bound to the task");
        let is_unlimited = self.parent.is_none() && !self.has_patterns;
        let (node, grants, cause) = (self.node, Arc::new([grant]), self.cause);
        Ok(Task(Arc::new(Inner { node, id, grants, cause, is_unlimited })))
    }
}
