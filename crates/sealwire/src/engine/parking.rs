//! Inputs that wait for room, so that what is too large for the disk never holds up a commit.
//!
//! Each stands for a share of a stream's room or a running handler, which bounds them.

use std::collections::{BTreeMap, VecDeque};

use sealwire_proto::Position;

use super::core::Deferred;
use super::input::{Call, Input};
use super::job::Step;
use super::outgoing::Report;
use super::output::Output;
use super::session::SessionId;
use super::{Engine, Result};

/// An ending or a cancel is about this large at most. The reserve is there for those.
const SMALL_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Parking {
    lines: BTreeMap<Line, VecDeque<Input>>,
}

/// The inputs that must keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    /// New requests of this node's own, while the log is being trimmed.
    OwnCalls,
    Replies(Position),
    OnwardCalls(Position),
    Stream(SessionId, u8),
}

/// What an input would add to the log.
struct Demand {
    /// `None` for a new request of this node's own, which waits only for trimming.
    line: Option<Line>,
    bytes: usize,
    need: Need,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    NewWork,
    /// A part of a stream or an onward call, of which there may be any number.
    Progress,
    /// An ending, a cancel or a revocation.
    End,
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

impl Demand {
    #[inline]
    fn of(input: &Input) -> Option<Self> {
        match input {
            Input::Call(Call::Submit { unsealed, cause, .. }, _) => Some(Self {
                line: cause.map(Line::OnwardCalls),
                bytes: unsealed.slot.size(),
                need: if cause.is_none() { Need::NewWork } else { Need::Progress },
            }),
            Input::Emit(emitted, _) => Some(Self {
                line: Some(Line::Replies(emitted.request)),
                bytes: emitted.slot.as_ref().map_or(0, |slot| slot.size()),
                need: if matches!(emitted.step, Step::End(_)) { Need::End } else { Need::Progress },
            }),
            Input::Arrival(arrived) => {
                let burst = arrived.arrival.authentic()?;
                let stream = burst.route.lane.stream;
                let need = if stream.carries_requests() {
                    Need::NewWork
                } else if stream.carries_replies()
                    && !burst.messages().any(|message| message.envelope.kind.is_last_reply())
                {
                    Need::Progress
                } else {
                    Need::End
                };
                let line = Some(Line::Stream(arrived.session, stream as u8));
                Some(Self { line, bytes: burst.size(), need })
            }
            _ => None,
        }
    }
}

impl Engine {
    /// Gives `input` back if there is room for it now.
    #[inline]
    pub(super) fn park_unless_room(&mut self, input: Input) -> Option<Input> {
        let Some(demand) = Demand::of(&input) else { return Some(input) };
        let line = demand.line.unwrap_or(Line::OwnCalls);
        let is_behind = self.parking.lines.contains_key(&line);
        if !is_behind && self.has_room_for(&demand) {
            self.core.room.promised += demand.bytes as u64;
            return Some(input);
        }
        let awaits_trimming =
            self.core.room.refusal().is_none() && (is_behind || self.core.is_at_size_limit());
        if demand.line.is_some() || awaits_trimming {
            self.parking.lines.entry(line).or_default().push_back(input);
        } else {
            self.refuse(input);
        }
        None
    }

    #[inline]
    fn has_room_for(&self, demand: &Demand) -> bool {
        let core = &self.core;
        match (demand.need, demand.line) {
            (Need::NewWork, _) => {
                core.room.refusal().is_none() && core.has_room_to_begin(demand.bytes)
            }
            (Need::End, _) if demand.bytes <= SMALL_BYTES => true,
            // It is about to be refused.
            (_, Some(Line::OnwardCalls(cause))) if self.outbound.is_stopping(cause) => true,
            _ => core.room.gone().is_none() && core.has_room_to_finish(demand.bytes),
        }
    }

    fn refuse(&self, input: Input) {
        let error = self.core.room.refusal().cloned().or(self.core.room.too_large());
        if let (Input::Call(_, waiter), Some(error)) = (input, error) {
            waiter.finish(Report::NoRoom(error));
        }
    }

    /// A commit has had no room. Closes the gates, and answers those who cannot wait for it.
    pub(super) fn wait_for_room(&mut self) -> Result {
        self.inbound.recheck_all();
        self.update_gates();
        let Some(error) = self.core.room.gone().cloned() else { return Ok(()) };
        self.waiters.expire_unlogged(&self.core, &error);
        for deferred in self.core.take_impatient() {
            match deferred {
                Deferred::RespondUnlessFull(responder, _) => {
                    responder.send(Output::NoRoom(error.clone()));
                }
                Deferred::Watch { waiter, .. } | Deferred::Join { waiter, .. } => {
                    waiter.finish(Report::NoRoom(error.clone()));
                }
                other => self.finish(other)?,
            }
        }
        Ok(())
    }

    /// Handles what now has room, and drops what nobody waits for any more.
    pub(super) fn unpark(&mut self) -> Result {
        for (line, mut inputs) in std::mem::take(&mut self.parking.lines) {
            // Its sender has it still, and sends it again in its next session.
            if matches!(line, Line::Stream(session, _) if !self.inbound.has_session(session)) {
                continue;
            }
            while let Some(input) = inputs.pop_front() {
                if matches!(&input, Input::Call(_, waiter) if waiter.until <= self.core.now || waiter.is_gone())
                {
                    self.refuse(input);
                } else {
                    self.take(input)?;
                }
            }
        }
        Ok(())
    }
}
