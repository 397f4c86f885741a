//! Telling the operator of work that was lost, a few lines a second however much there is.

use std::collections::BTreeMap;

use sealwire_proto::envelope::Kind;
use sealwire_proto::ledger::News;
use sealwire_proto::record::{Event, Logged, Loss};
use sealwire_proto::{Code, Ending, Outcome, Position, StopCause, Time};

use super::Result;
use super::core::Core;
use crate::HandlerError;
use crate::model::limits::WARNING_INTERVAL;

/// How much of a failure's text a warning quotes.
const QUOTED_CHARS: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// These are about received requests.
    Dropped(StopCause),
    Stopped(StopCause),
    Interrupted,
    NoHandler,
    /// These are about sent requests that nobody waits for.
    Refused(Code),
    Lost(Loss),
    Ended(Outcome, Option<StopCause>),
}

/// Each kind since the last round, with its first envelope and how many there were.
#[derive(Default)]
pub struct Warnings {
    pending: BTreeMap<Warning, (Position, usize)>,
    last_round: Time,
}

impl Warnings {
    pub fn note(&mut self, warning: Warning, first: Position, count: usize) {
        self.pending.entry(warning).or_insert((first, 0)).1 += count;
    }

    pub fn next_round(&self) -> Time {
        if self.pending.is_empty() { Time::NEVER } else { self.last_round + WARNING_INTERVAL }
    }
}

impl Warning {
    /// A sender that cancels its request knows of it.
    pub fn note_stop(core: &mut Core, request: Position, ending: Ending) {
        if let Some(cause) = ending.stopped_by.filter(|cause| *cause != StopCause::Cancel) {
            let warning = if ending.safe_to_retry { Self::Dropped } else { Self::Stopped };
            core.warnings.note(warning(cause), request, 1);
        }
    }

    /// Of the sent requests from `first` on.
    pub fn note_news(core: &mut Core, first: Position, count: usize, news: &News) {
        let (warning, envelope) = match news {
            News::Verdict(verdict) => {
                (Self::Refused(verdict.refusal().unwrap_or(verdict.code)), first)
            }
            News::Lost(loss) => (Self::Lost(*loss), first),
            News::Reply(reply) => match reply.message().envelope.kind {
                Kind::Reply { ending: Some(ending), .. } => {
                    (Self::Ended(ending.outcome, ending.stopped_by), reply.position())
                }
                _ => return,
            },
            News::Ended(ending) => (Self::Ended(ending.outcome, ending.stopped_by), first),
        };
        if !matches!(
            warning,
            Self::Ended(Outcome::Done, _) | Self::Ended(_, Some(StopCause::Cancel))
        ) {
            core.warnings.note(warning, envelope, count);
        }
    }

    fn words(self) -> String {
        let by = |cause| match cause {
            StopCause::Deadline => "by their deadline",
            StopCause::Expiry => "by their grant's expiry",
            StopCause::Revocation => "by a revocation or a change of trust",
            _ => "by a cancel",
        };
        match self {
            Self::Dropped(StopCause::Revocation) => {
                format!("admitted requests were dropped {}", by(StopCause::Revocation))
            }
            Self::Dropped(cause) => format!(
                "admitted requests were dropped {} before they began; `sealwire log rerun --outcome cancelled` runs them",
                by(cause)
            ),
            Self::Stopped(cause) => format!("running handlers were stopped {}", by(cause)),
            Self::Interrupted => {
                "requests were interrupted while they ran; `sealwire log interrupted` lists them"
                    .into()
            }
            Self::NoHandler => "admitted requests wait for a handler that this node lacks".into(),
            Self::Refused(code) => format!("sent requests were refused as {code}"),
            Self::Lost(Loss::Undelivered) => "sent requests were never delivered".into(),
            Self::Lost(Loss::Unknown) => "sent requests were given up, and may have run".into(),
            Self::Ended(_, Some(cause)) => format!("sent requests were cancelled {}", by(cause)),
            Self::Ended(outcome, None) => format!("sent requests ended as {outcome}"),
        }
    }
}

/// Runs after each turn.
pub fn warn_if_due(core: &mut Core) -> Result {
    if core.pace >= core.warnings.next_round() { warn(core) } else { Ok(()) }
}

pub fn warn(core: &mut Core) -> Result {
    core.warnings.last_round = core.pace;
    for (warning, (position, count)) in std::mem::take(&mut core.warnings.pending) {
        let words = warning.words();
        let Some(envelope) = core.kept(position)? else {
            tracing::warn!(count, %position, "{words}");
            continue;
        };
        let message = envelope.message();
        let route = message.burst.route;
        let peer =
            if route.sender == core.ledger.identity() { route.receiver } else { route.sender };
        let capability = &message.scope.capability;
        match failure(&envelope) {
            Some((position, error)) => {
                tracing::warn!(count, %position, %capability, %peer, error, "{words}")
            }
            None => tracing::warn!(count, %position, %capability, %peer, "{words}"),
        }
    }
    Ok(())
}

/// The request that a reply is about, and the start of its text.
fn failure(reply: &Logged) -> Option<(Position, String)> {
    let message = reply.message();
    let Event::Received(received) = reply.entry().event() else { return None };
    let request = received.judgement.about[message.index]
        .filter(|_| message.envelope.kind.is_last_reply())?;
    let text = HandlerError::with_payload(message.payload()?).to_string();
    Some((request, text.chars().take(QUOTED_CHARS).collect()))
}
