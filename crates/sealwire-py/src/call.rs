//! Requests that are under way.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pyo3::prelude::*;
use sealwire::internal::CallHandleExt;
use sealwire::{Error, Payload};
use tokio::sync::{Mutex, watch};

use crate::convert::{Many, Span};
use crate::grant::AnyGrant;
use crate::operation::Operation;
use crate::process::runtime;
use crate::value::Value;

#[pyclass(frozen, module = "sealwire._native")]
pub struct CallHandle(pub sealwire::CallHandle);

impl CallHandle {
    fn within(&self, timeout: Option<Span>) -> sealwire::CallHandle {
        let call = self.0.clone().naming_cause();
        match timeout {
            Some(timeout) => call.timeout(timeout.0),
            None => call,
        }
    }
}

#[pymethods]
impl CallHandle {
    fn position(&self) -> u64 {
        self.0.position().0
    }

    fn reply(&self, timeout: Option<Span>) -> Operation {
        let call = self.within(timeout);
        Operation::new(async move { call.reply().await.map(Value) })
    }

    fn ending(&self, timeout: Option<Span>) -> Operation {
        let call = self.within(timeout);
        Operation::new(async move {
            let ending = call.ending().await?;
            let cause = ending.stopped_by.map(|cause| cause.as_str());
            let detail = ending.failure.map(|failure| Value(failure.payload().clone()));
            Ok((ending.outcome.as_str(), cause, ending.safe_to_retry, detail))
        })
    }

    fn replies(&self, timeout: Option<Span>) -> Replies {
        let replies = self.within(timeout).replies();
        Replies::new(std::future::ready(Ok(replies)).boxed())
    }

    fn cancel(&self, timeout: Option<Span>) -> Operation {
        let call = self.within(timeout);
        Operation::unit(async move { call.cancel().await })
    }

    fn renew(&self, grants: Many<AnyGrant>, timeout: Option<Span>) -> Operation {
        let (call, grants) = (self.within(timeout), grants.0.into_iter().map(|grant| grant.0));
        Operation::unit(async move { call.renew(grants).await })
    }
}

type Opening = BoxFuture<'static, sealwire::Result<sealwire::Replies<Payload>>>;

/// The opening is kept here, so that a reader who stops waiting and asks again sends nothing twice.
enum Stream {
    Unsent(Opening),
    Opening(Opening),
    Open(sealwire::Replies<Payload>),
    Ended,
}

impl Stream {
    async fn open(&mut self) -> sealwire::Result<Option<&mut sealwire::Replies<Payload>>> {
        *self = match std::mem::replace(self, Self::Ended) {
            Self::Unsent(opening) => Self::Opening(opening),
            begun => begun,
        };
        if let Self::Opening(opening) = self {
            let opened = opening.await;
            *self = Self::Ended;
            *self = Self::Open(opened?);
        }
        Ok(if let Self::Open(replies) = self { Some(replies) } else { None })
    }

    async fn close(&mut self) {
        if let Self::Unsent(_) = self {
            *self = Self::Ended;
        }
        // One that is on its way to the log can be cancelled only once it is there.
        if let Ok(Some(replies)) = self.open().await {
            replies.close();
        }
    }
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Replies {
    stream: Arc<Mutex<Stream>>,
    /// Apart from the stream, so that one can cancel or close while another waits for a reply.
    call: watch::Sender<Option<sealwire::CallHandle>>,
    is_closed: watch::Sender<bool>,
}

impl Replies {
    pub fn new(opening: Opening) -> Self {
        let call = watch::Sender::new(None);
        let telling = call.clone();
        let tell = move |opened: &sealwire::Result<sealwire::Replies<Payload>>| {
            telling.send_replace(opened.as_ref().ok().map(|replies| replies.handle().clone()));
        };
        let stream = Arc::new(Mutex::new(Stream::Unsent(opening.inspect(tell).boxed())));
        Self { stream, call, is_closed: watch::Sender::new(false) }
    }
}

#[pymethods]
impl Replies {
    /// The next reply in a tuple, or `None` after the last.
    fn next(&self) -> Operation {
        let stream = self.stream.clone();
        let mut is_closed = self.is_closed.subscribe();
        let read = async move {
            let mut stream = stream.lock().await;
            let Some(replies) = stream.open().await? else { return Ok(None) };
            Ok(replies.next().await.transpose()?.map(|reply| (Value(reply),)))
        };
        Operation::new(async move {
            tokio::select! {
                biased;
                Ok(_) = is_closed.wait_for(|is_closed| *is_closed) => Ok(None),
                reply = read => reply,
            }
        })
    }

    /// It never waits, so it also works in a task that is being cancelled.
    fn close(&self) -> PyResult<()> {
        let runtime = runtime()?;
        let _entered = runtime.enter();
        self.is_closed.send_replace(true);
        let stream = self.stream.clone();
        let mut closing = Box::pin(async move { stream.lock().await.close().await });
        // At once where it can be, so that a node which is closed next still sends the cancel.
        if closing.as_mut().now_or_never().is_none() {
            runtime.spawn(closing);
        }
        Ok(())
    }

    fn handle(&self) -> Operation {
        let stream = self.stream.clone();
        let mut call = self.call.subscribe();
        Operation::new(async move {
            let open = async { stream.lock().await.open().await.map(drop) };
            tokio::select! {
                biased;
                _ = call.wait_for(Option::is_some) => {}
                opened = open => opened?,
            }
            let unsent = || Error::Invalid("this stream's request was never sent".into());
            call.borrow().clone().map(CallHandle).ok_or_else(unsent)
        })
    }
}
