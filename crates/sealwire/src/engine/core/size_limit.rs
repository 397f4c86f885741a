//! How near the log is to `max_log_size`, and what waits for it to be trimmed.
//!
//! | The log takes | While trimming frees files | Once it frees none |
//! |---|---|---|
//! | over 3/4 | nothing waits | the node warns |
//! | over 7/8 | all but small endings wait | no new work is taken, and admitted work goes on past the limit |

use bytesize::ByteSize;
use sealwire_log::LogError;
use sealwire_proto::Time;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::record::Event;
use tokio::sync::oneshot;

use super::Core;
use crate::engine::Result;
use crate::model::limits::{
    LOG_PART_SHARE, ROOM_INTERVAL, TRIMMING_PATIENCE, TRIMMING_RETRY, TRIMMING_SHARES,
    WAITING_SHARES,
};

#[derive(Default)]
pub struct SizeLimit {
    /// As of the last look. `None` with no limit, and for storage that does not tell.
    pub size: Option<Size>,
    obstacle: Option<Obstacle>,
    /// When trimming first met one, since the log was last small enough.
    hindered_since: Option<Time>,
    pub has_warned: bool,
    /// Why no new work is taken.
    pub refusal: Option<LogError>,
    alarm: Option<Alarm>,
}

struct Alarm {
    bell: oneshot::Sender<()>,
    is_lazy: bool,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub used: u64,
    pub limit: u64,
}

/// Why trimming frees nothing.
struct Obstacle {
    cause: String,
    since: Time,
    /// When it last tried, and how large the log was then.
    tried: Time,
    used: u64,
}

impl Size {
    /// That of one journal file.
    pub fn share(self) -> u64 {
        self.limit / LOG_PART_SHARE
    }

    fn leaves_less_than(self, shares: u64) -> bool {
        self.used > self.limit - shares * self.share()
    }

    pub fn is_excessive(self) -> bool {
        self.leaves_less_than(TRIMMING_SHARES)
    }
}

impl Obstacle {
    /// Whether so much has been logged since that there may be another file to free.
    fn is_outdated(&self, size: Size) -> bool {
        size.used >= self.used + size.share()
    }
}

impl SizeLimit {
    /// Whether new work must wait, with `growth` logged since the last look.
    #[inline]
    pub fn is_reached(&self, growth: u64) -> bool {
        self.grown(growth).is_some_and(|size| size.leaves_less_than(WAITING_SHARES))
    }

    /// Whether admitted work must wait too. It does so only while trimming may help, since its own
    /// end may be what trimming needs.
    #[inline]
    pub fn awaits_trimming(&self, growth: u64) -> bool {
        let may_help = |size| self.obstacle.as_ref().is_none_or(|it| it.is_outdated(size));
        self.is_reached(growth) && self.grown(growth).is_some_and(may_help)
    }

    #[inline]
    fn grown(&self, growth: u64) -> Option<Size> {
        self.size.map(|size| Size { used: size.used + growth, ..size })
    }
}

impl Core {
    /// Rings when the log should be trimmed. `cause` is why the last try freed nothing.
    pub fn await_excess(&mut self, cause: Option<String>, is_lazy: bool) -> oneshot::Receiver<()> {
        let state = &mut self.room.limit;
        let since = state.obstacle.as_ref().map_or(self.pace, |obstacle| obstacle.since);
        let used = state.size.map_or(0, |size| size.used);
        state.obstacle = cause.map(|cause| Obstacle { cause, since, tried: self.pace, used });
        let (bell, ringing) = oneshot::channel();
        state.alarm = Some(Alarm { bell, is_lazy });
        ringing
    }

    /// Measures the log. `written` has been committed since the last time.
    pub(super) fn look_at_size(&mut self, written: u64) -> Result {
        let size = self.measure(written)?;
        self.log.limit_parts(size.map_or(u64::MAX, Size::share));
        let Some(size) = size.filter(|size| size.is_excessive()) else {
            let alarm = self.room.limit.alarm.take();
            self.room.limit = SizeLimit { size, alarm, ..SizeLimit::default() };
            return Ok(());
        };
        self.room.limit.size = Some(size);
        self.note_obstacle(size);
        Ok(())
    }

    /// Rings the alarm if it is time. `is_awaited` says whether any input waits for room.
    pub fn call_for_trimming(&mut self, is_awaited: bool) -> Result {
        let Some(size) = self.room.limit.size.filter(|size| size.is_excessive()) else {
            return Ok(());
        };
        if self.is_halted() || self.room.gone().is_some() {
            return Ok(());
        }
        if self.room.limit.obstacle.is_some() && self.log.is_part_full() {
            // Only a commit ends the last file, and with new work held back there may be no other.
            let from = self.log.latest(Fact::retained())?.unwrap_or(0);
            self.record(Event::Retained { from });
        }
        let is_needed = is_awaited && self.is_at_size_limit();
        let state = &mut self.room.limit;
        let is_due = state.obstacle.as_ref().is_none_or(|obstacle| {
            let is_new = self.pace.since(obstacle.since) < TRIMMING_PATIENCE;
            let pause = if is_new { ROOM_INTERVAL } else { TRIMMING_RETRY };
            obstacle.is_outdated(size) || self.pace >= obstacle.tried + pause
        });
        if let Some(alarm) = state.alarm.take_if(|alarm| is_due && (is_needed || !alarm.is_lazy)) {
            _ = alarm.bell.send(());
        }
        Ok(())
    }

    fn measure(&self, written: u64) -> Result<Option<Size>> {
        let Some(limit) = self.setup.max_log_bytes else { return Ok(None) };
        match self.log.occupied() {
            Err(error) if error.is_out_of_room() => Ok(self.room.limit.grown(written)),
            used => Ok(used?.map(|used| Size { used, limit })),
        }
    }

    fn note_obstacle(&mut self, size: Size) {
        let state = &mut self.room.limit;
        state.refusal = None;
        let Some(Obstacle { cause, since, tried, .. }) = &state.obstacle else { return };
        let hindered_since = *state.hindered_since.get_or_insert(*since);
        if tried.since(hindered_since) >= TRIMMING_PATIENCE && !state.has_warned {
            state.has_warned = true;
            tracing::warn!(
                used = %ByteSize(size.used),
                max_log_size = %ByteSize(size.limit),
                %cause,
                "the log is near max_log_size and cannot be trimmed; new work stops at seven eighths"
            );
        }
        if tried.since(*since) >= TRIMMING_PATIENCE && size.leaves_less_than(WAITING_SHARES) {
            state.refusal = Some(LogError::AtLimit(cause.clone()));
        }
    }
}
