//! Claimed requests on their way to Python's handlers, and the answers on their way back.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::SystemTime;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use sealwire::internal::{ContextExt, HandlerExt, Hold};
use sealwire::{Context, Handler, HandlerError, Payload, Request};
use sealwire_os::descriptor::{self, Descriptor};
use tokio::sync::oneshot;

use crate::convert::{TaskName, datetime};
use crate::error::path_error;
use crate::grant::Grant;
use crate::operation::{Bell, Operation};
use crate::task::Task;
use crate::value::Value;

type Answer = Result<Payload, HandlerError>;

/// It has no bound of its own: each job holds one of the node's slots for handlers.
#[pyclass(frozen, module = "sealwire._native")]
pub struct Inbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    batch: Mutex<Batch>,
    taker: Mutex<Option<Waker>>,
}

/// New jobs in order, and the positions of jobs that must stop.
#[derive(Default, IntoPyObject)]
struct Batch(Vec<Job>, Vec<u64>);

impl Batch {
    fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }
}

impl Shared {
    fn add(&self, change: impl FnOnce(&mut Batch)) {
        let mut batch = self.batch.lock();
        let was_empty = batch.is_empty();
        change(&mut batch);
        drop(batch);
        if was_empty && let Some(taker) = &*self.taker.lock() {
            taker.wake_by_ref();
        }
    }
}

impl Inbox {
    /// Hands each request to Python's handler number `handler`.
    pub fn handler(&self, handler: usize) -> Handler {
        let shared = self.0.clone();
        Handler::new(move |Request { args, context }: Request<Payload>| {
            let position = context.position().0;
            let cancelled = context.cancelled();
            let (answer, mut answered) = oneshot::channel();
            let shared = shared.clone();
            let job = Job {
                handler,
                args,
                context,
                answer: Mutex::new(Some(answer)),
                hold: Mutex::default(),
            };
            shared.add(|batch| batch.0.push(job));
            // A job that is dropped unanswered stays open, and is `interrupted` at the next start.
            async move {
                tokio::select! {
                    biased;
                    Ok(answer) = &mut answered => return answer,
                    () = cancelled => shared.add(|batch| batch.1.push(position)),
                }
                let answer = if answered.is_terminated() { None } else { answered.await.ok() };
                answer.unwrap_or(Err(HandlerError::new("it was cancelled")))
            }
        })
        .inline()
    }
}

#[pymethods]
impl Inbox {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    /// Has `bell` ring with `token` now, and then whenever the inbox stops being empty.
    fn watch(&self, bell: &Bell, token: u64) {
        self.0.taker.lock().insert(bell.waker(token)).wake_by_ref();
    }

    fn take(&self) -> Batch {
        std::mem::take(&mut *self.0.batch.lock())
    }
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Job {
    #[pyo3(get)]
    handler: usize,
    args: Payload,
    context: Context,
    answer: Mutex<Option<oneshot::Sender<Answer>>>,
    /// A thread cannot be stopped, and a coroutine may ignore its cancel.
    hold: Mutex<Option<Hold>>,
}

impl Job {
    fn answer(&self, answer: Answer) {
        let hold = self.hold.lock().take();
        drop(hold);
        let sender = self.answer.lock().take();
        if let Some(sender) = sender {
            drop(sender.send(answer));
        }
    }
}

#[pymethods]
impl Job {
    /// False if the node has taken the request back. Otherwise it keeps its slot until it is answered.
    fn begin(&self) -> bool {
        // Held first, or a stop in between would free the slot.
        let hold = self.context.hold();
        let has_begun = self.context.begin();
        *self.hold.lock() = has_begun.then_some(hold);
        has_begun
    }

    fn args(&self) -> Value {
        Value(self.args.clone())
    }

    /// What nobody waits for is not converted, so it may be anything.
    fn finish(&self, reply: &Bound<'_, PyAny>) -> PyResult<()> {
        let wanted = self.context.wants_reply().then(|| reply.extract::<Value>()).transpose()?;
        self.answer(Ok(wanted.map_or(Payload::null(), |reply| reply.0)));
        Ok(())
    }

    fn fail(&self, detail: Value, safe_to_retry: bool) {
        let error = HandlerError::with_payload(detail.0);
        self.answer(Err(if safe_to_retry { error.safe_to_retry() } else { error }));
    }

    /// The caller is told `words`, and this node's own log keeps `traceback`.
    fn crash(&self, words: &str, traceback: String) {
        self.answer(Err(sealwire::internal::with_traceback(HandlerError::new(words), traceback)));
    }

    fn task_uuid(&self) -> uuid::Uuid {
        self.context.task_id().uuid
    }

    fn emit(&self, part: Value) -> Operation {
        let context = self.context.clone();
        Operation::unit(async move { context.emit(&part.0).await })
    }

    fn sender(&self) -> String {
        self.context.sender().to_string()
    }

    fn principal(&self) -> Option<&str> {
        self.context.principal()
    }

    fn capability(&self) -> &str {
        self.context.capability().as_str()
    }

    fn grant(&self) -> Grant {
        Grant(self.context.grant())
    }

    fn key(&self) -> Option<&str> {
        self.context.key()
    }

    fn traceparent(&self) -> Option<&str> {
        self.context.traceparent()
    }

    fn deadline(&self) -> SystemTime {
        datetime(self.context.deadline())
    }

    fn wants_reply(&self) -> bool {
        self.context.wants_reply()
    }

    fn position(&self) -> u64 {
        self.context.position().0
    }

    fn is_cancelled(&self) -> bool {
        self.context.is_cancelled()
    }

    fn task(&self) -> Task {
        Task(self.context.task())
    }

    fn own_task(&self, name: TaskName, terms: &Bound<'_, PyDict>) -> PyResult<Task> {
        Task::open(self.context.own_task(&name.0), terms)
    }

    /// The descriptor is the caller's to close.
    fn open(&self, py: Python<'_>, path: PathBuf, to_write: bool) -> PyResult<Descriptor> {
        let opened = py.detach(|| {
            let path = self.context.checked_path(path)?;
            let file = if to_write { path.create()? } else { path.open()? };
            Ok(descriptor::release(file))
        });
        opened.map_err(|error| path_error(py, error))
    }
}
