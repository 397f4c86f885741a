//! An admitted request, as its handler sees it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealwire_proto::grant::Grant;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::payload::ToPayload;
use sealwire_proto::record::Logged;
use sealwire_proto::{Capability, Identity, Position, TaskId, Time};

use crate::engine::{Emitted, Input, Signal, Step, units_of};
use crate::issuer::counts::{Places, request_name};
use crate::node::call::salted;
use crate::node::task::Cause;
use crate::{Error, Node, Result, Task, TaskBuilder};

/// The arguments, which are the very value that the grant was checked against, and their
/// [`Context`], whose methods can be called on the request itself.
pub struct Request<A> {
    /// The payload, decoded.
    pub args: A,
    /// Who asked, and under which grant.
    pub context: Context,
}

impl<A> Deref for Request<A> {
    type Target = Context;
    fn deref(&self) -> &Context {
        &self.context
    }
}

/// Who asked, in whose name, and what the handler may do about it.
#[derive(Clone)]
pub struct Context {
    pub(crate) node: Node,
    pub(crate) request: Logged,
    pub(crate) signal: Arc<Signal>,
}

impl Context {
    /// Who signed the request.
    pub fn sender(&self) -> Identity {
        self.request.message().burst.route.sender
    }

    /// Who asked for the task, as the grant chain proves.
    pub fn originator(&self) -> Identity {
        self.task_id().originator
    }

    /// The user for whom the originator says that it acts.
    pub fn principal(&self) -> Option<&str> {
        self.request.message().scope.principal()
    }

    /// The task that the request is part of. For onward calls in it, see [`task`](Self::task).
    pub fn task_id(&self) -> TaskId {
        self.request.message().scope.task
    }

    /// What was called, which tells a handler of a whole pattern its work.
    pub fn capability(&self) -> &Capability {
        &self.request.message().scope.capability
    }

    /// The grant under which it was admitted.
    pub fn grant(&self) -> Grant {
        let chain = self.request.message().scope.chain.clone();
        Grant::new(chain.expect("an admitted request has a chain"), Vec::new())
    }

    /// The idempotency key. It belongs to the task, so a handler can build its onward keys from it.
    pub fn key(&self) -> Option<&str> {
        self.request.message().envelope.extras().key.as_deref()
    }

    /// The caller's W3C trace context. One that is not well formed is ignored, as that standard asks,
    /// so this is safe to put in a header.
    pub fn traceparent(&self) -> Option<&str> {
        let given = self.request.message().envelope.extras().traceparent.as_deref();
        given.filter(|text| crate::model::text::is_traceparent(text))
    }

    /// When the handler is cancelled.
    pub fn deadline(&self) -> Time {
        self.request.message().envelope.deadline
    }

    /// Whether the caller waits for a reply, as with `call` and `stream`.
    pub fn wants_reply(&self) -> bool {
        self.request.message().envelope.wants_reply()
    }

    /// Its place in this node's log.
    pub fn position(&self) -> Position {
        self.request.position()
    }

    /// The node that received it. This handle does not keep the node running.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The caller's task, for onward calls. It has only the grants that the caller delegated, so the
    /// handler cannot be made to use this node's own authority. Call it anew to see a renewal.
    pub fn task(&self) -> Task {
        let renewal = self.signal.renewal.lock().clone();
        let sources = renewal.iter().chain([&self.request]);
        let grants = sources.flat_map(|logged| logged.message().delegated_grants()).collect();
        let cause = self.cause();
        let places = self.signal.places.get_or_init(|| Arc::new(Places::new(Some(cause.name))));
        Task::delegated(self.node.clone(), self.task_id(), grants, cause, places.clone())
    }

    /// Begins a task in this node's own name and on its own authority, with this request as its cause.
    pub fn own_task(&self, name: &str) -> TaskBuilder {
        TaskBuilder::new(self.node.clone(), Some(name), Some(self.cause()))
    }

    fn cause(&self) -> Cause {
        let digest = self.request.message().digest();
        Cause {
            position: self.position(),
            digest,
            name: request_name(&self.task_id(), self.key(), &digest.0),
            deadline: self.deadline(),
            traceparent: self.traceparent().map(Into::into),
        }
    }

    /// Sends one reply ahead of the handler's result, for a caller that uses `stream`. It waits while
    /// the caller's node is far behind.
    pub fn emit<P: ToPayload + ?Sized>(
        &self,
        part: &P,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, P> {
        let part = part.to_payload();
        async move {
            let slot = salted(&part?, rand::random(), Vec::new()).await?;
            let units = units_of(&slot);
            self.signal.room.acquire_many(units).await.map_err(|_| Error::Cancelled)?.forget();
            let emitted = Emitted {
                request: self.position(),
                slot: Some(slot),
                step: Step::Part(units),
                traceback: None,
            };
            self.node.queue().push(Input::Emit(emitted, self.signal.clone()));
            Ok(())
        }
    }

    /// Runs `work` on a thread that may block. A thread cannot be stopped, so until `work` returns the
    /// request keeps its place among `handlers_at_once`, and its turn if it is serial.
    pub fn blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let hold = self.hold();
        crate::model::runtime::blocking(move || {
            let _hold = hold;
            Ok(work())
        })
    }

    /// Whether a cancel, a revocation or the deadline has stopped the request. For code that blocks.
    pub fn is_cancelled(&self) -> bool {
        self.signal.is_stopped()
    }

    /// Resolves when the request is stopped. A handler that has asked this gets five seconds to tidy
    /// up and return; any other is dropped where it waits.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        let signal = self.signal.clone();
        signal.is_watched.store(true, Ordering::Relaxed);
        async move { signal.stopped().await }
    }
}

/// While it lives, a request keeps its slot, even if it has been given its ending.
pub struct Hold(Context);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.signal.let_go(|| self.0.node.queue().push(Input::Wake));
    }
}

/// What a language binding needs of a [`Context`].
pub trait ContextExt {
    /// Call it just before the handler's own code. If it is false, the node has taken the request
    /// back, and that code must not run.
    fn begin(&self) -> bool;

    /// For code that goes on when its request is stopped.
    fn hold(&self) -> Hold;
}

impl ContextExt for Context {
    fn begin(&self) -> bool {
        self.signal.begin(|| self.node.queue().push(Input::Wake))
    }

    fn hold(&self) -> Hold {
        self.signal.hold();
        Hold(self.clone())
    }
}
