//! The four ways to send a request. Each is a builder that does nothing until it is awaited.

mod approving;
pub(crate) mod handle;
pub(crate) mod replies;
mod report;
pub(crate) mod submission;

use std::future::IntoFuture;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sealwire_proto::grant::Grant;
use sealwire_proto::payload::FromPayload;

pub use crate::model::call_handle::CallHandle;
pub(crate) use approving::Asking;
pub use replies::Replies;
pub(crate) use submission::Mode;
pub(crate) use submission::{CallExt, Submission, decode, salted};

use crate::Result;
use crate::model::options::CallOptions;

macro_rules! request_builder {
    ($(#[$doc:meta])* $name:ident $(<$reply:ident>)?) => {
        $(#[$doc])*
        #[must_use = "nothing is sent until this is awaited"]
        pub struct $name$(<$reply>)?(Result<Box<Submission>> $(, PhantomData<fn() -> $reply>)?);

        impl$(<$reply>)? CallExt for $name$(<$reply>)? {
            fn options(mut self, mut given: CallOptions) -> Self {
                if let Ok(submission) = &mut self.0 {
                    given.traceparent = given.traceparent.or(submission.options.traceparent.take());
                    submission.options = given;
                    submission.names_cause = true;
                }
                self
            }
        }

        impl$(<$reply>)? $name$(<$reply>)? {
            pub(crate) fn new(submission: Result<Box<Submission>>) -> Self {
                Self(submission $(, PhantomData::<fn() -> $reply>)?)
            }

            fn set(mut self, change: impl FnOnce(&mut CallOptions)) -> Self {
                if let Ok(submission) = &mut self.0 {
                    change(&mut submission.options);
                }
                self
            }

            /// Makes it a step that happens once. The same key in the same task, to the same peer,
            /// gets the first outcome or joins the running call, whoever sends it and also after
            /// restarts. The task must have a name.
            pub fn key(self, key: impl Into<String>) -> Self {
                self.set(|options| options.key = Some(key.into()))
            }

            /// How long to wait: five minutes by default. One that is given is also the request's
            /// deadline, unless [`deadline`](Self::deadline) sets another.
            pub fn timeout(self, timeout: Duration) -> Self {
                self.set(|options| options.timeout = Some(timeout))
            }

            /// How long the request may take to be delivered and handled, after which its handler is
            /// cancelled. For `send`, `post` and `start` the default is a day.
            pub fn deadline(self, deadline: Duration) -> Self {
                self.set(|options| options.deadline = Some(deadline))
            }

            /// Sends it under this grant, in place of the task's own.
            pub fn grant(self, grant: impl std::borrow::Borrow<Grant>) -> Self {
                self.set(|options| options.grant = Some(grant.borrow().clone()))
            }

            /// Hands the receiver a grant for its handler's onward calls.
            pub fn delegate(self, grant: impl std::borrow::Borrow<Grant>) -> Self {
                self.set(|options| options.delegate.push(grant.borrow().clone()))
            }

            /// Attaches an approver's approval of this very call.
            pub fn approval(self, approval: impl std::borrow::Borrow<Grant>) -> Self {
                self.set(|options| options.approvals.push(approval.borrow().clone()))
            }

            /// If it needs approval, asks its approvers and waits this long for them, though no longer
            /// than its grant lasts. The timeout and deadline then count from their yes.
            ///
            /// Once they have been asked, this node makes the call as soon as it is approved, also after a
            /// restart and with nobody waiting. The same key joins the wait or the call. With no yes it
            /// is refused, and [`Refusal::unapproved`](crate::Refusal::unapproved) says why.
            pub fn wait_for_approval(self, within: Duration) -> Self {
                self.set(|options| options.wait_for_approval = Some(within))
            }

            /// Carries a W3C trace context. A handler's onward calls carry their request's by default.
            pub fn traceparent(self, traceparent: impl Into<String>) -> Self {
                self.set(|options| options.traceparent = Some(traceparent.into()))
            }
        }
    };
}

request_builder!(
    /// A request that waits for its last reply. See [`Task::call`](crate::Task::call). It is an
    /// error if the handler emits replies and then returns `()`, since those would be lost.
    Call<R>
);
request_builder!(
    /// A request whose replies are read as they come. See [`Task::stream`](crate::Task::stream).
    Stream<R>
);
request_builder!(
    /// A request that waits for its receipt. See [`Task::send`](crate::Task::send).
    Send
);
request_builder!(
    /// A request that waits for this node's own log. See [`Task::post`](crate::Task::post).
    Post
);

impl<R> Call<R> {
    /// Returns as soon as the call is in this node's log, with a handle to wait on or cancel it.
    pub async fn start(self) -> Result<CallHandle> {
        self.0?.log(Mode::Start).await
    }
}

impl<R: FromPayload + 'static> IntoFuture for Call<R> {
    type Output = Result<R>;
    type IntoFuture = BoxFuture<'static, Result<R>>;

    fn into_future(self) -> Self::IntoFuture {
        let submission = self.0;
        Box::pin(async move { decode(submission?.settle(Mode::Call).await?) })
    }
}

impl<R: FromPayload + 'static> IntoFuture for Stream<R> {
    type Output = Result<Replies<R>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let submission = self.0;
        Box::pin(async move { Replies::open(submission?).await })
    }
}

impl IntoFuture for Send {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0?.settle(Mode::Send).await.map(drop) })
    }
}

impl IntoFuture for Post {
    type Output = Result<CallHandle>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0?.log(Mode::Post).await })
    }
}
