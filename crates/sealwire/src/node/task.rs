//! Tasks: whose work a message is part of, and the authority that it has.

mod builder;

use std::sync::Arc;

use sealwire_proto::admission::Remaining;
use sealwire_proto::capability::{DISCOVER, REMAINING};
use sealwire_proto::grant::Grant;
use sealwire_proto::payload::{FromPayload, ToPayload};
use sealwire_proto::{Digest, Pattern, Position, TaskId, Time};

pub use builder::{TaskBuilder, TaskBuilderExt};

use crate::issuer::counts::Places;
use crate::model::options::CallOptions;
use crate::node::call::{Call, CallExt, Post, Send, Stream, Submission};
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
    /// Nothing could open it again, so a key in it would never be found.
    pub is_unnamed: bool,
    /// Its grants are those that a handler's caller delegated.
    pub is_delegated: bool,
    /// For a task that is limited to one receiver: lets it hand a grant to that grant's holder.
    pub handover: Option<Grant>,
    places: Arc<Places>,
}

impl Inner {
    fn new(node: Node, id: TaskId, grants: Arc<[Grant]>, cause: Option<Cause>) -> Self {
        let places = Arc::new(Places::new(cause.as_ref().map(|cause| cause.name)));
        Self {
            node,
            id,
            grants,
            cause,
            is_unlimited: false,
            is_unnamed: false,
            is_delegated: false,
            handover: None,
            places,
        }
    }
}

/// The received request on whose account a task's messages are sent.
#[derive(Clone)]
pub(crate) struct Cause {
    pub position: Position,
    pub digest: Digest,
    /// The same whenever the request is handled again.
    pub name: Digest,
    pub deadline: Time,
    pub traceparent: Option<String>,
}

impl Task {
    pub(crate) fn new(node: Node, id: TaskId, grants: Arc<[Grant]>, cause: Option<Cause>) -> Self {
        Self(Arc::new(Inner::new(node, id, grants, cause)))
    }

    /// A handler's task. All that one run of a handler gets share their `places`.
    pub(crate) fn delegated(
        node: Node,
        id: TaskId,
        grants: Arc<[Grant]>,
        cause: Cause,
        places: Arc<Places>,
    ) -> Self {
        Self(Arc::new(Inner {
            is_delegated: true,
            places,
            ..Inner::new(node, id, grants, Some(cause))
        }))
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
        builder.naming.places = Some(self.0.places.clone());
        builder
    }

    /// The capabilities at `peer` that this task's grants cover. What is absent and what is
    /// forbidden look the same.
    pub async fn discover(&self, peer: impl ToPeer) -> Result<Vec<Pattern>> {
        self.discover_with(peer, &CallOptions::default()).await
    }

    pub(crate) async fn discover_with(
        &self,
        peer: impl ToPeer,
        options: &CallOptions,
    ) -> Result<Vec<Pattern>> {
        let answers = self.ask_each_grant::<Vec<Pattern>>(peer, &(), options).await?;
        let mut found = Vec::from_iter(answers.into_iter().flat_map(|(_, covered)| covered));
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// What `sealwire.discover` answers under each grant that `peer` takes.
    pub(crate) async fn ask_each_grant<R: FromPayload + 'static>(
        &self,
        peer: impl ToPeer,
        args: &(impl ToPayload + Sync),
        options: &CallOptions,
    ) -> Result<Vec<(Grant, R)>> {
        let peer = self.node().resolve(peer)?;
        let mut found = Vec::new();
        let mut refusals = Vec::new();
        for grant in self.grants() {
            let call = self.call::<R>(&peer, DISCOVER, args);
            match call.options(options.clone()).grant(grant).await {
                // It may have been renewed, or be from a root of another peer's.
                Err(refusal @ Error::Refused(_)) => refusals.push(refusal),
                covered => found.push((grant.clone(), covered?)),
            }
        }
        if refusals.len() == self.grants().len() && !refusals.is_empty() {
            return Err(refusals.remove(0));
        }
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
