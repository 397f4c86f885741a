//! Asking a call's approvers, and waiting for their answers.
//!
//! The call is first sent as it is, so that its receiver checks its counts before anyone is asked. If
//! the waiter dies, `engine/outbound/approved.rs` makes the call.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use sealwire_proto::capability::APPROVE;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::limits::{CLOCK_TOLERANCE, DEADLINE_AHEAD_MAX};

use super::{Mode, Replies, Submission};
use crate::engine::Query;
use crate::model::approval::{APPROVAL_TTL, Answer, Ask, approvers_of};
use crate::model::text::printable;
use crate::{
    ApprovalRequest, CallHandle, Error, ErrorKind, Grant, Identity, Payload, Position, Refusal,
    Result, Role, State, Task, Time, Unapproved,
};

/// Each round but the last has found approvals that expired unused, so each stands for a day.
const ROUNDS_MAX: u64 = 64;

/// The asks for one call, which are in this node's log.
pub struct Asking {
    task: Task,
    ask: Ask,
    refusal: Refusal,
    until: Time,
    asked: Vec<(Identity, CallHandle)>,
    /// No later call could join a wait that has no key, so it ends with its waiter.
    ends_with_waiter: bool,
}

impl Drop for Asking {
    fn drop(&mut self) {
        if self.ends_with_waiter {
            self.withdraw();
        }
    }
}

impl Submission {
    /// Boxed, since it submits requests of its own.
    pub(super) fn gather_approvals(&mut self, mode: Mode) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if let Some(asking) = self.ask_approvers(mode).await? {
                self.options.approvals = asking.approvals().await?;
            }
            Ok(())
        })
    }

    /// `None` if the call needs no approval, or has had it and run.
    pub async fn ask_approvers(&mut self, mode: Mode) -> Result<Option<Asking>> {
        self.check_options()?;
        let within = self.options.wait_for_approval.take().unwrap_or(APPROVAL_TTL);
        let needs_approval =
            |grant: &&Grant| !approvers_of(grant, &self.capability, &self.payload).is_empty();
        let Some(grant) = self.authority().filter(needs_approval).cloned() else { return Ok(None) };
        // The approval is for this one, though another may come to allow the call.
        self.options.grant = Some(grant.clone());
        self.has_own_key = self.options.key.is_none();
        let new_key = || format!("approved-{:032x}", rand::random::<u128>());
        let key = self.options.key.get_or_insert_with(new_key).clone();
        let Some((request, refusal)) = self.try_unapproved(mode).await? else {
            self.is_approved = true;
            return Ok(None);
        };
        self.ask_for(request, refusal, &key, within).await.map(Some)
    }

    /// For a call that needs no approval now, and whose key was sent at `earlier`: the asks that were
    /// made for that attempt. `None` if it made none.
    pub async fn earlier_asks(&mut self, earlier: Position) -> Result<Option<Asking>> {
        let key = self.options.key.clone().unwrap_or_default();
        match self.first_answer(self.handle(earlier), Mode::Call).await {
            Ok(Some((request, refusal))) => {
                self.ask_for(request, refusal, &key, APPROVAL_TTL).await.map(Some)
            }
            Ok(None) => {
                self.is_approved = true;
                Ok(None)
            }
            Err(Error::Refused(_) | Error::Undelivered { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn ask_for(
        &self,
        request: ApprovalRequest,
        refusal: Refusal,
        key: &str,
        within: Duration,
    ) -> Result<Asking> {
        let node = self.task.node();
        if node.role() != Some(Role::Remote) {
            // The approvers' addresses may have been named in a grant that was just issued.
            node.log_issued_or_warn().await;
        }
        let cause = self.task.0.cause.clone();
        let until = node.issuer().now() + within.min(DEADLINE_AHEAD_MAX - APPROVAL_TTL);
        let mut asking = Asking {
            until: until.min(request.grant().expires()),
            task: Task::new(node.clone(), self.task.id(), [request.grant().clone()].into(), cause),
            ask: Ask::new(request, key, node.issuer().count_secret(), self.goes_on),
            refusal,
            asked: Vec::new(),
            ends_with_waiter: self.has_own_key,
        };
        if !asking.left().is_zero() {
            asking.send(0).await?;
        }
        Ok(asking)
    }

    /// `None` if its key has joined an earlier call, which was approved.
    async fn try_unapproved(&self, mode: Mode) -> Result<Option<(ApprovalRequest, Refusal)>> {
        let mut unapproved = Box::new(self.clone());
        unapproved.is_detached = true;
        self.first_answer(unapproved.log(mode).await?, mode).await
    }

    async fn first_answer(
        &self,
        call: CallHandle,
        mode: Mode,
    ) -> Result<Option<(ApprovalRequest, Refusal)>> {
        let wait = self.times(mode).0.since(self.task.node().issuer().now());
        let first = Replies::<Payload>::from_log(call.timeout(wait)).next_payload().await;
        match first.ok_or(Error::Stopped)?.0 {
            Err(Error::Refused(refusal)) => match refusal.approval_request().cloned() {
                Some(request) => Ok(Some((request, *refusal))),
                None => Err(Error::Refused(refusal)),
            },
            Err(error) if !has_run(&error) => Err(error),
            _ => Ok(None),
        }
    }
}

fn has_run(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Failed | ErrorKind::Cancelled | ErrorKind::Interrupted)
}

impl Asking {
    pub fn request(&self) -> &ApprovalRequest {
        &self.ask.request
    }

    fn left(&self) -> Duration {
        self.until.since(self.task.node().issuer().now())
    }

    async fn send(&mut self, round: u64) -> Result<()> {
        let payload = self.ask.payload()?;
        let key = self.ask.key(&payload, round);
        let send = async |approver: Identity| {
            let peer = self.task.node().core.builder.spool.peer(approver);
            let call = self.task.call::<Payload>(peer, APPROVE, &payload);
            Ok::<_, Error>((approver, call.key(&key).deadline(self.left()).start().await?))
        };
        let all = self.ask.request.whom_to_ask().into_iter().map(|approver| send(approver).boxed());
        self.asked = futures_util::future::try_join_all(Vec::from_iter(all)).await?;
        Ok(())
    }

    /// Takes back the asks that are open, so that nobody answers in vain.
    pub fn withdraw(&self) {
        self.asked.iter().for_each(|(_, ask)| ask.begin_cancel());
    }

    async fn approvals(mut self) -> Result<Vec<Grant>> {
        for round in 1..=ROUNDS_MAX {
            let answers = self.answers().await;
            // A node that stops leaves them open, and goes on at its next start.
            match answers {
                Err(Error::Stopped | Error::Log(_)) => self.ends_with_waiter = false,
                _ => self.withdraw(),
            }
            let approvals = answers?;
            let now = self.task.node().issuer().now();
            if approvals.iter().all(|approval| approval.expires() > now) {
                return Ok(approvals);
            }
            self.send(round).await?;
        }
        Err(self.unapproved(Unapproved::Expired, "each approval that came had expired".into()))
    }

    /// Returns once enough have approved, or one has denied it.
    pub async fn answers(&self) -> Result<Vec<Grant>> {
        let request = &self.ask.request;
        let mut open = FuturesUnordered::new();
        for (approver, ask) in self.asked.iter().cloned() {
            let ask = ask.timeout(self.left());
            open.push(async move { (approver, ask.reply::<Answer>().await) });
        }
        let mut approvals = Vec::<Grant>::new();
        let mut lost = Vec::new();
        while let Some((approver, answer)) = open.next().await {
            let name = self.task.node().aliases().name(&approver);
            let problem = match answer {
                Ok(Answer::Approval(it)) if self.ask.is_approved_by(&approver, &it) => {
                    approvals.push(it);
                    if request.is_met_by(|one| approvals.iter().any(|it| it.terms().issuer == *one))
                    {
                        return self.first_denial(open).await.map_or(Ok(approvals), Err);
                    }
                    continue;
                }
                Err(error @ (Error::Stopped | Error::Log(_))) => return Err(error),
                Err(ref error @ Error::Failed(ref failure)) => match self.denial(approver, error) {
                    Some(denial) => return Err(denial),
                    None => Error::Invalid(format!("{name} cannot approve it: {failure}")),
                },
                Err(Error::Refused(refusal)) => refusal.of_approver(&name).into(),
                Ok(_) | Err(Error::Value(_)) => {
                    Error::Invalid(format!("{name} answered with no approval of this call"))
                }
                Err(error @ Error::Undelivered { .. }) => {
                    let words = format!("{name} could not be asked in time ({error})");
                    self.unapproved(Unapproved::Expired, words)
                }
                Err(_) if self.left() > CLOCK_TOLERANCE => {
                    let words = format!("the request to {name} was withdrawn or revoked");
                    self.unapproved(Unapproved::Expired, words)
                }
                Err(_) => {
                    self.unapproved(Unapproved::Expired, format!("{name} did not answer in time"))
                }
            };
            lost.push(approver);
            if !request.is_met_by(|one| !lost.contains(one) && *one != request.sender()) {
                return Err(problem);
            }
        }
        Err(self.refusal.clone().into())
    }

    /// Answers that were in the log before the wait come in no order, and a denial among them counts.
    async fn first_denial(
        &self,
        mut open: impl Stream<Item = (Identity, Result<Answer>)> + Unpin,
    ) -> Option<Error> {
        let mut has_read_log = false;
        loop {
            match open.next().now_or_never() {
                Some(None) => return None,
                Some(Some((approver, answer))) => {
                    if let Some(denial) = answer.err().and_then(|it| self.denial(approver, &it)) {
                        return Some(denial);
                    }
                }
                None if has_read_log => return None,
                // Each has now been asked of the log, which has answered them when it answers this.
                None => {
                    drop(self.task.node().queue().query::<State>(Query::State).await);
                    has_read_log = true;
                }
            }
        }
    }

    fn denial(&self, approver: Identity, answer: &Error) -> Option<Error> {
        let Error::Failed(failure) = answer else { return None };
        let Ok(Answer::Denied(reason)) = failure.payload().decode()? else { return None };
        let name = self.task.node().aliases().name(&approver);
        let words = match reason.is_empty() {
            true => format!("{name} denied it"),
            false => format!("{name} denied it: {}", printable(&reason)),
        };
        Some(self.unapproved(Unapproved::Denied { approver, reason }, words))
    }

    fn unapproved(&self, why: Unapproved, reason: String) -> Error {
        self.refusal.clone().after_asking(why, reason).into()
    }
}
