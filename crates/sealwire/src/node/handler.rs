//! Declaring handlers, and running them once their claims are durable.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, select};
use schemars::JsonSchema;
use sealwire_proto::capability::PatternMap;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::payload::{FromPayload, Slot, ToPayload};
use sealwire_proto::record::abridged;
use sealwire_proto::{Ending, Outcome, Payload};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::engine::{Emitted, HandlerOptions, Input, Job, Step};
use crate::model::limits::CANCEL_GRACE;
use crate::node::call::{decode, salted};
use crate::node::request::ContextExt;
use crate::{Context, Description, HandlerError, Node, Request};

type Run = dyn Fn(Context) -> BoxFuture<'static, ()> + Send + Sync;

/// A function that serves requests, and how it may be run. For the defaults, give the function
/// straight to [`NodeBuilder::handle`](crate::NodeBuilder::handle).
#[derive(Clone)]
pub struct Handler {
    run: Arc<Run>,
    pub(crate) options: HandlerOptions,
    pub(crate) description: Option<Arc<Description>>,
    begins_itself: bool,
}

impl Handler {
    /// By default it runs at most once for each request, and beside others of the same task. A
    /// handler must not block: use [`Context::blocking`] for that.
    pub fn new<A, R, F>(handler: impl Fn(Request<A>) -> F + Send + Sync + 'static) -> Self
    where
        A: FromPayload,
        R: ToPayload,
        F: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let run = move |context: Context| -> BoxFuture<'static, ()> {
            let handler = handler.clone();
            let ours = context.clone();
            let work = async move {
                let payload =
                    context.request.message().payload().ok_or("the payload was erased")?;
                let unfit = |error| {
                    HandlerError::new(format!("the arguments do not fit: {error}")).safe_to_retry()
                };
                let wants_reply = context.wants_reply();
                let args = decode(payload).map_err(unfit)?;
                let reply = handler(Request { args, context }).await?;
                Ok(if wants_reply { reply.to_payload()? } else { Payload::null() })
            };
            Box::pin(supervise(ours, work))
        };
        Self {
            run: Arc::new(run),
            options: HandlerOptions::default(),
            description: None,
            begins_itself: false,
        }
    }

    /// Like [`new`](Self::new), and described by `text` and the schemas of its types.
    pub fn tool<A, R, F>(
        text: &str,
        handler: impl Fn(Request<A>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: FromPayload + JsonSchema,
        R: ToPayload + JsonSchema,
        F: Future<Output = Result<R, HandlerError>> + Send + 'static,
    {
        Self::new(handler).describe(Description::of::<A, R>(text))
    }

    /// Tells callers whose grants cover it what it does. The schemas are not checked against calls.
    pub fn describe(self, description: Description) -> Self {
        Self { description: Some(Arc::new(description)), ..self }
    }

    /// Declares that running it again is harmless. After a crash it is then run again, where another
    /// would end as `interrupted`. If it emits replies, it must emit the same ones each time.
    pub fn idempotent(self) -> Self {
        Self { options: HandlerOptions { idempotent: true, ..self.options }, ..self }
    }

    /// Has it wait for the other serial handlers of the same task, so that they run one at a time.
    pub fn serial(self) -> Self {
        Self { options: HandlerOptions { serial: true, ..self.options }, ..self }
    }
}

/// What a language binding or the command line needs of a [`Handler`].
pub trait HandlerExt {
    /// For one that may have to wait before it has any effect. It calls
    /// [`ContextExt::begin`](super::request::ContextExt::begin) after that wait, for its requests in
    /// the order of their first polls. Until then the node can take a request back.
    fn begins_itself(self) -> Self;

    /// For one that only passes requests to other threads, as a language binding does. It is polled
    /// on whichever thread wakes it, which saves a hand-over each way. That may be the log's own, so
    /// a poll must be over within microseconds. It starts in order only with other inline handlers,
    /// and [begins itself](Self::begins_itself).
    fn inline(self) -> Self;
}

impl HandlerExt for Handler {
    fn begins_itself(self) -> Self {
        Self { begins_itself: true, ..self }
    }

    fn inline(self) -> Self {
        Self { options: HandlerOptions { inline: true, ..self.options }, ..self }.begins_itself()
    }
}

/// Runs `work` with no thread of its own: whoever wakes it polls it.
fn spawn_inline(work: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Handle::current();
    let poll = move |task: async_task::Runnable| {
        let _timers = runtime.enter();
        task.run();
    };
    // A task that yielded for the sake of others would only be polled again at once.
    let (first_poll, task) = async_task::spawn(tokio::task::coop::unconstrained(work), poll);
    task.detach();
    first_poll.run();
}

/// Runs `work` until it ends or is stopped, and tells the writer how it ended.
async fn supervise(context: Context, work: impl Future<Output = Result<Payload, HandlerError>>) {
    let signal = &context.signal;
    let stopped = || async {
        signal.stopped().await;
        if signal.is_watched.load(Ordering::Relaxed) {
            tokio::time::sleep(CANCEL_GRACE).await;
        }
    };
    let mut work = pin!(Some(work));
    let running = AssertUnwindSafe(work.as_mut().as_pin_mut().expect("it is there")).catch_unwind();
    // Not `tokio::select!`, which may yield before it polls anything and so start handlers out of order.
    let result = match select(running, pin!(stopped())).await {
        Either::Left((result, _)) => Some(result),
        Either::Right(_) => None,
    };
    // What a stopped handler holds may panic as it is dropped, and its request must still end.
    drop(std::panic::catch_unwind(AssertUnwindSafe(|| work.set(None))));
    let mut traceback = None;
    let mut failed = |error: HandlerError| {
        if error.cause.is_some() {
            let capability = context.capability();
            let task = context.task_id().uuid;
            let position = context.position();
            tracing::error!(%capability, %task, %position, %error, "a handler failed");
        }
        traceback = error.traceback.or(error.cause).map(abridged);
        (Ending::failed(error.safe_to_retry), error.payload)
    };
    let (mut ending, payload) = match result {
        Some(Ok(Ok(reply))) => (Outcome::Done.into(), reply),
        Some(Ok(Err(error))) if !signal.is_stopped() => failed(error),
        // Its words may hold secrets.
        Some(Err(panic)) => {
            let words = panic.downcast_ref::<&str>().copied();
            let words = words.or(panic.downcast_ref::<String>().map(String::as_str));
            let cause = Some(format!("it panicked: {}", words.unwrap_or("with no message")));
            failed(HandlerError { cause, ..HandlerError::new("it panicked") })
        }
        _ => (Outcome::Cancelled.into(), Payload::null()),
    };
    let slot = match context.wants_reply() || ending.outcome == Outcome::Failed {
        false => None,
        true => Some(salted(&payload, rand::random(), Vec::new()).await.unwrap_or_else(|error| {
            ending = Outcome::Failed.into();
            Slot::new(HandlerError::new(error).payload.view(), &rand::random(), &[])
        })),
    };
    let Context { node, request, signal } = context;
    let emitted = Emitted { request: request.position(), slot, step: Step::End(ending), traceback };
    node.queue().push(Input::Emit(emitted, signal));
}

/// The last queue is that of inline handlers.
pub(crate) fn start_dispatchers(
    node: &Node,
    handlers: &Arc<PatternMap<Handler>>,
    queues: Vec<UnboundedReceiver<Vec<Job>>>,
) {
    let mut all = queues.into_iter().map(|jobs| dispatch(node.borrowed(), handlers.clone(), jobs));
    all.next_back().into_iter().for_each(spawn_inline);
    all.for_each(|dispatcher| drop(tokio::spawn(dispatcher)));
}

/// Starts jobs in the order of their claims. Each is polled here first, which fixes that order and
/// spares a task for a handler that finishes at once.
async fn dispatch(
    node: Node,
    handlers: Arc<PatternMap<Handler>>,
    mut jobs: UnboundedReceiver<Vec<Job>>,
) {
    while let Some(batch) = jobs.recv().await {
        for Job { request, signal } in batch {
            let handler = handlers
                .get(&request.message().scope.capability)
                .expect("only handled requests are claimed");
            let context = Context { node: node.clone(), request, signal };
            if !handler.begins_itself && !context.begin() {
                continue;
            }
            let mut running = (handler.run)(context);
            if handler.options.inline {
                spawn_inline(running);
            } else if running
                .poll_unpin(&mut std::task::Context::from_waker(Waker::noop()))
                .is_pending()
            {
                // The task that it moves to polls it again, with the waker that counts.
                tokio::spawn(running);
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
