//! Inputs that wait for room, so that what is too large for the disk never holds up a commit.
//!
//! Each stands for a share of a stream's room or a running handler, which bounds them.

use std::collections::{BTreeMap, VecDeque};

use sealwire_proto::Position;

use super::input::{Call, Input};
use super::outgoing::Report;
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
    is_new_work: bool,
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
                is_new_work: cause.is_none(),
            }),
            Input::Emit(emitted, _) => Some(Self {
                line: Some(Line::Replies(emitted.request)),
                bytes: emitted.slot.as_ref().map_or(0, |slot| slot.size()),
                is_new_work: false,
            }),
            Input::Arrival(arrived) => {
                let burst = arrived.arrival.authentic()?;
                let stream = burst.route.lane.stream;
                Some(Self {
                    line: Some(Line::Stream(arrived.session, stream as u8)),
                    bytes: burst.size(),
                    is_new_work: stream.carries_requests(),
                })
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
        if demand.is_new_work {
            self.core.room.refusal().is_none() && self.core.has_room_to_begin(demand.bytes)
        } else {
            demand.bytes <= SMALL_BYTES || self.core.has_room_to_finish(demand.bytes)
        }
    }

    fn refuse(&self, input: Input) {
        let error = self.core.room.refusal().cloned().or(self.core.room.too_large());
        if let (Input::Call(_, waiter), Some(error)) = (input, error) {
            waiter.finish(Report::NoRoom(error));
        }
    }

    /// Handles what now has room, and drops what nobody waits for any more.
    pub(super) fn unpark(&mut self) -> Result {
        for (line, mut inputs) in std::mem::take(&mut self.parking.lines) {
            // Its sender has it still, and sends it again in its next session.
            if matches!(line, Line::Stream(session, _) if !self.inbound.has_session(session)) {
                continue;
            }
            while let Some(input) = inputs.pop_front() {
                if matches!(&input, Input::Call(_, waiter) if waiter.until <= self.core.now) {
                    self.refuse(input);
                } else if let Some(input) = self.park_unless_room(input) {
                    self.handle(input)?;
                    self.route()?;
                }
            }
        }
        Ok(())
    }
}
