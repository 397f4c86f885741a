//! From the engine's last word on a request to the caller's result.

use sealwire_proto::admission::{Attempt, UNLISTED, check_rules};
use sealwire_proto::burst::Message;
use sealwire_proto::envelope::{Kind, Scope};
use sealwire_proto::internal::VerdictExt;
use sealwire_proto::limits::RULES;
use sealwire_proto::payload::PayloadRef;
use sealwire_proto::record::Logged;
use sealwire_proto::{Code, Identity, Outcome, Payload, Verdict};

use crate::engine::Report;
use crate::model::call_handle::Reading;
use crate::{ApprovalRequest, Ending, Error, Node, Refusal, Result};

impl Node {
    /// What the engine's last word on a request means. `subject` gives its receiver and scope, for a
    /// report that does not name them.
    pub(crate) fn interpret(
        &self,
        report: Report,
        subject: impl FnOnce() -> Option<(Identity, Scope)>,
        reading: Reading,
    ) -> Result<Payload> {
        let ending = ending_of(&report).filter(|it| it.outcome != Outcome::Done);
        let mut error = match ending {
            Some(ending) => ending.into_error(reading.names_cause),
            None => match self.read_report(report, subject) {
                Ok(payload) => return Ok(payload),
                Err(error) => error,
            },
        };
        match &mut error {
            Error::Refused(refusal) => refusal.is_delegated = reading.is_delegated,
            Error::Failed(failure) => failure.is_delegated = reading.is_delegated,
            Error::Unknown { call, .. } => call.reading = reading,
            _ => {}
        }
        Err(error)
    }

    fn read_report(
        &self,
        report: Report,
        subject: impl FnOnce() -> Option<(Identity, Scope)>,
    ) -> Result<Payload> {
        Err(match report {
            Report::Accepted | Report::Ended(_) => return Ok(Payload::null()),
            Report::Reply(reply) => return self.interpret_reply(&reply),
            Report::Refused { verdict, request: Some(request) } => {
                let message = request.message();
                let verdict = name_unlisted(&verdict, message).unwrap_or(verdict);
                let receiver = message.burst.route.receiver;
                let mut refusal =
                    self.explain(verdict, receiver, message.scope, message.payload_ref());
                if refusal.code() == Code::ApprovalRequired {
                    refusal.approval_request = ApprovalRequest::of(message);
                }
                refusal.into()
            }
            Report::Refused { verdict, request: None } => match subject() {
                Some((receiver, scope)) => self.explain(verdict, receiver, &scope, None).into(),
                None => Error::Invalid(format!("refused: {}", verdict.code)),
            },
            Report::Undelivered(failure) => Error::Undelivered {
                peer: subject()
                    .map_or("its receiver".into(), |(peer, _)| self.aliases().name(&peer)),
                reason: failure
                    .unwrap_or("it did not answer in time; is it serving at that address?".into()),
            },
            Report::Unknown { position, cause: failure } => Error::Unknown {
                call: self.call_at(position),
                reason: format!(
                    "it may have run: {}",
                    failure.unwrap_or("no answer came in time".into())
                ),
            },
            Report::Invalid(problem) => Error::Invalid(problem),
            Report::NoRoom(error) => Error::Log(error),
            Report::Logged(_) | Report::Behind => {
                unreachable!("only streams and posts get these, and they look first")
            }
        })
    }

    fn explain(
        &self,
        verdict: Verdict,
        receiver: Identity,
        scope: &Scope,
        payload: Option<PayloadRef<'_>>,
    ) -> Refusal {
        Refusal::explain(verdict, self.identity(), receiver, scope, payload, &self.aliases())
    }

    fn interpret_reply(&self, reply: &Logged) -> Result<Payload> {
        let message = reply.message();
        message.payload().ok_or_else(|| {
            let verdict = Verdict::from(Code::Erased).in_field("key");
            self.explain(verdict, message.burst.route.sender, message.scope, None).into()
        })
    }
}

/// How the request ended, if `report` says.
pub(super) fn ending_of(report: &Report) -> Option<Ending> {
    match report {
        Report::Ended(ending) => Some(Ending::new(*ending, || None)),
        Report::Reply(reply) => match reply.message().envelope.kind {
            Kind::Reply { ending, .. } => Some(Ending::new(ending?, || reply.message().payload())),
            _ => None,
        },
        _ => None,
    }
}

/// The receiver logs no key of the payload, so the caller finds the unlisted one itself.
fn name_unlisted(verdict: &Verdict, message: Message<'_>) -> Option<Verdict> {
    message.payload_ref().filter(|_| verdict.field() == Some(UNLISTED))?;
    check_rules(message.scope.chain.as_ref()?, Attempt::of(message, RULES)).err()
}
