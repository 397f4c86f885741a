//! The replies to one request, in order, with no gap or repeat.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sealwire_proto::envelope::Kind;
use sealwire_proto::history::replies_after;
use sealwire_proto::payload::FromPayload;
use sealwire_proto::record::Logged;
use sealwire_proto::{Payload, Position, Time};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::submission::Mode;
use super::{Submission, decode};

use crate::engine::{self, Input, Listener, Report, Waiter, buffer_cost};
use crate::model::limits::CATCH_UP_REPLIES;
use crate::{CallHandle, Error, Result};

/// Yields what the handler emits, and then what it returns unless that is `()`. A slow reader holds
/// nobody up: what it has not read waits in the log. Dropping it only stops the reading, and
/// [`close`](Self::close) stops the handler too.
pub struct Replies<R> {
    call: CallHandle,
    until: Time,
    /// The last reply that was taken from either source.
    after: Position,
    source: Source,
    from_log: VecDeque<Logged>,
    /// It sent the request, which has no key for another reader to find it by, and has not ended.
    owns_request: bool,
    closes_on_drop: bool,
    reply: PhantomData<fn() -> R>,
}

impl<R> Replies<R> {
    /// Ends the reading, and cancels the request if it has not ended. It does not wait for the
    /// receiver, as [`CallHandle::cancel`] does.
    ///
    /// A request that has a key, or is read through [`CallHandle::replies`], goes on, so that it can
    /// be read again.
    pub fn close(&mut self) {
        if std::mem::take(&mut self.owns_request) {
            self.call.begin_cancel();
        }
        self.end();
    }

    /// Has it [`close`](Self::close) when it is dropped, also as a [stream](Self::into_stream).
    pub fn close_on_drop(mut self) -> Self {
        self.closes_on_drop = true;
        self
    }

    fn end(&mut self) {
        self.source = Source::Ended;
        self.from_log = VecDeque::new();
    }
}

impl<R> Drop for Replies<R> {
    fn drop(&mut self) {
        if self.closes_on_drop {
            self.close();
        }
    }
}

enum Source {
    Live(UnboundedReceiver<Report>, Arc<AtomicUsize>),
    Log,
    Ended,
}

fn live() -> (Listener, Source) {
    let ((sender, receiver), buffered) = (unbounded_channel(), Arc::<AtomicUsize>::default());
    (Listener::Stream(sender, buffered.clone()), Source::Live(receiver, buffered))
}

/// What front ends need of [`Replies`].
pub trait RepliesExt {
    /// Like [`Replies::next`], but also yields a last reply of `()`, and says which is the last.
    fn next_payload(&mut self) -> impl Future<Output = Option<(Result<Payload>, bool)>> + Send;
}

impl RepliesExt for Replies<Payload> {
    fn next_payload(&mut self) -> impl Future<Output = Option<(Result<Payload>, bool)>> + Send {
        Replies::next_payload(self)
    }
}

impl<R: FromPayload> Replies<R> {
    pub(crate) async fn open(mut submission: Box<Submission>) -> Result<Self> {
        let (listener, mut source) = live();
        let owns_request = submission.options.key.is_none();
        let until = submission.submit(Mode::Call, listener).await?;
        let node = submission.task.node();
        let Source::Live(reports, _) = &mut source else { unreachable!("it is live") };
        match reports.recv().await.ok_or_else(|| node.queue().why_stopped())? {
            Report::Logged(position) => {
                let mut replies = Self::from_log(submission.handle(position));
                replies.until = until;
                replies.source = source;
                replies.owns_request = owns_request;
                Ok(replies)
            }
            report => Err(submission.interpret(report).err().unwrap_or(Error::Stopped)),
        }
    }

    pub(crate) fn from_log(call: CallHandle) -> Self {
        let until = call.node().issuer().now() + call.timeout;
        let after = call.position;
        Self {
            call,
            until,
            after,
            source: Source::Log,
            from_log: VecDeque::new(),
            owns_request: false,
            closes_on_drop: false,
            reply: PhantomData,
        }
    }

    /// For cancelling or renewing the request.
    pub fn handle(&self) -> &CallHandle {
        &self.call
    }

    /// The next reply, or `None` after the last or after an error. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Result<R>> {
        let (payload, is_last) = self.next_payload().await?;
        match payload {
            Ok(payload) if is_last && payload == Payload::null() => None,
            payload => Some(payload.and_then(decode)),
        }
    }

    /// See [`RepliesExt::next_payload`].
    pub(crate) async fn next_payload(&mut self) -> Option<(Result<Payload>, bool)> {
        let report = self.next_report().await.transpose()?;
        let is_last = !matches!(&report, Ok(Report::Reply(reply))
            if matches!(reply.message().envelope.kind, Kind::Reply { ending: None, .. }));
        if is_last {
            // After a time-out or a failure of the log, the handler may still run.
            self.owns_request &= matches!(report, Err(_) | Ok(Report::Unknown { .. }));
            self.end();
        }
        Some((report.and_then(|report| self.call.interpret(report)), is_last))
    }

    /// As a `futures` stream.
    pub fn into_stream(self) -> impl futures_util::Stream<Item = Result<R>> {
        futures_util::stream::unfold(self, |mut replies| async {
            Some((replies.next().await?, replies))
        })
    }

    async fn next_report(&mut self) -> Result<Option<Report>> {
        loop {
            if let Some(reply) = self.from_log.pop_front() {
                return Ok(Some(Report::Reply(reply)));
            }
            let (reports, buffered) = match &mut self.source {
                Source::Ended => return Ok(None),
                Source::Log => {
                    self.catch_up().await?;
                    continue;
                }
                Source::Live(reports, buffered) => (reports, buffered),
            };
            match reports.recv().await.ok_or_else(|| self.call.node().queue().why_stopped())? {
                // The request that it had joined by its key was refused, and this one took its place.
                Report::Logged(position) => (self.call.position, self.after) = (position, position),
                Report::Behind => self.source = Source::Log,
                Report::Reply(reply) => {
                    let taken = |bytes: usize| Some(bytes.saturating_sub(buffer_cost(&reply)));
                    buffered.fetch_update(Ordering::Relaxed, Ordering::Relaxed, taken).ok();
                    self.after = reply.position();
                    return Ok(Some(Report::Reply(reply)));
                }
                report => return Ok(Some(report)),
            }
        }
    }

    /// Reads the next replies from the log, off the engine's thread, or else watches for more.
    async fn catch_up(&mut self) -> Result<()> {
        let position = self.call.position;
        let after = self.after;
        let until = self.until;
        // A member is sent them by the process that has the log, a buffer's worth at a time.
        if self.call.node().has_log() {
            let reader = self.call.node().reader().await?;
            let read = tokio::task::spawn_blocking(move || {
                replies_after(&reader, position, after, CATCH_UP_REPLIES)
            });
            let read = read.await.map_err(|_| Error::Stopped)?;
            self.from_log = read.map_err(sealwire_log::LogError::from)?.into();
        }
        if let Some(last) = self.from_log.back() {
            self.after = last.position();
            return Ok(());
        }
        let (listener, source) = live();
        self.source = source;
        let waiter = Waiter::new(listener, until);
        let watch = engine::Call::Watch { request: position, after };
        self.call.node().queue().push(Input::Call(watch, waiter));
        Ok(())
    }
}
