//! Futures that Python's threads poll: an event loop through its [`Bell`], or a thread that blocks.

use std::io::{Read, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use sealwire_os::descriptor::{self, Descriptor};
use sealwire_os::local_socket::BlockingStream;
use tokio::sync::watch;

use crate::error::OrRaise;
use crate::process::{has_lost_threads, runtime};

/// How soon a blocked thread notices Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Makes the result's Python object, once the GIL is at hand.
type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    Running(BoxFuture<'static, Finish>),
    Done(Finish),
    Closed,
}

/// Work that does nothing until it is polled.
#[pyclass(frozen, generic, module = "sealwire._native")]
pub struct Operation(Mutex<State>);

impl Operation {
    /// It is polled with the GIL held, so it must leave anything slow to other threads.
    pub fn new<T>(work: impl Future<Output = sealwire::Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let work = async move {
            let result = work.await;
            Box::new(move |py: Python<'_>| result.or_raise()?.into_py_any(py)) as Finish
        };
        Self(Mutex::new(State::Running(Box::pin(work))))
    }

    /// Its result is `None`, where `()` would be an empty tuple.
    pub fn unit(work: impl Future<Output = sealwire::Result<()>> + Send + 'static) -> Self {
        Self::new(async move { work.await.map(|()| None::<bool>) })
    }

    fn poll_with(&self, waker: &Waker) -> PyResult<bool> {
        let _runtime = runtime()?.enter();
        let mut state = self.0.lock();
        let State::Running(work) = &mut *state else { return Ok(true) };
        let Poll::Ready(finish) = work.as_mut().poll(&mut Context::from_waker(waker)) else {
            return Ok(false);
        };
        *state = State::Done(finish);
        Ok(true)
    }

    fn take(&self) -> State {
        std::mem::replace(&mut self.0.lock(), State::Closed)
    }
}

#[pymethods]
impl Operation {
    /// Whether it is done. If not, `bell` rings with `token` when it is worth polling again.
    fn poll(&self, bell: &Bell, token: u64) -> PyResult<bool> {
        self.poll_with(&bell.waker(token))
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.take() {
            State::Done(finish) => finish(py),
            _ => Err(PyRuntimeError::new_err("this operation has no result to give")),
        }
    }

    /// Blocks until it is done, without the GIL.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let waker = Arc::new(Unpark(thread::current())).into();
        let poll_around_a_nap = |nap| {
            if self.poll_with(&waker)? {
                return Ok(true);
            }
            thread::park_timeout(nap);
            self.poll_with(&waker)
        };
        let mut nap = SIGNAL_INTERVAL;
        while !py.detach(|| poll_around_a_nap(nap))? {
            py.check_signals()?;
            // Only the main thread handles signals, and thousands of others may be waiting.
            let threading = py.import("threading")?;
            if !threading.call_method0("current_thread")?.is(threading.call_method0("main_thread")?)
            {
                nap = Duration::MAX;
            }
        }
        self.result(py)
    }

    /// Stops waiting. A traceback would otherwise keep the future alive.
    fn close(&self) {
        let state = self.take();
        if has_lost_threads() {
            std::mem::forget(state);
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.close();
    }
}

/// For work that must not be left half done: once begun, it goes on even if nobody waits.
pub async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = sealwire::Result<T>> + Send + 'static,
) -> sealwire::Result<T> {
    tokio::spawn(work).await.map_err(|_| sealwire::Error::Stopped)?
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Wakes one event loop, once for all that became ready since it last looked.
#[pyclass(frozen, module = "sealwire._native")]
pub struct Bell(Arc<Rung>);

struct Rung {
    tokens: Mutex<Vec<u64>>,
    writer: BlockingStream,
    reader: BlockingStream,
}

struct Ring(Arc<Rung>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let Self(rung, token) = &*self;
        let mut tokens = rung.tokens.lock();
        tokens.push(*token);
        if tokens.len() == 1 {
            drop(tokens);
            // It fails only if the socket is full, and then it is readable already.
            drop((&rung.writer).write(&[0]));
        }
    }
}

impl Bell {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(Ring(self.0.clone(), token)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (writer, reader) = BlockingStream::pair()?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Rung { tokens: Mutex::default(), writer, reader })))
    }

    fn fileno(&self) -> Descriptor {
        descriptor::of(&self.0.reader)
    }

    fn take(&self) -> Vec<u64> {
        // Reading comes first, so that a ring in between leaves a byte and not a lost token.
        drop((&self.0.reader).read(&mut [0; 64]));
        std::mem::take(&mut self.0.tokens.lock())
    }
}

/// An event that any thread or loop can wait for, and that a signal handler can set.
#[pyclass(frozen, module = "sealwire._native")]
pub struct Latch(watch::Sender<bool>);

#[pymethods]
impl Latch {
    #[new]
    fn new() -> Self {
        Self(watch::Sender::new(false))
    }

    fn set(&self) {
        self.0.send_replace(true);
    }

    fn reached(&self) -> Operation {
        let reached = self.wait();
        Operation::new(async move { Ok(reached.await) })
    }
}

impl Latch {
    /// Whether it was set, and not dropped.
    pub fn wait(&self) -> impl Future<Output = bool> + Send + use<> {
        let mut is_set = self.0.subscribe();
        async move { is_set.wait_for(|is_set| *is_set).await.is_ok() }
    }
}
