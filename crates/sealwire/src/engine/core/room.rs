//! How much disk and how many descriptors are left, and what the node may still do with them.
//!
//! | Room is | When | The node stops |
//! |---|---|---|
//! | short | the headroom is gone, the reserve is not whole, the log is stuck at its size limit, or no descriptor is free | admitting, and unless it only lacks descriptors its own new requests |
//! | scarce | endings have used a quarter of the reserve, or no descriptor is free | starting handlers too |
//! | gone | a commit found none | all that needs a commit, until that one succeeds |

use sealwire_log::{LogError, Space};
use sealwire_proto::Time;

use super::Core;
use super::size_limit::{Size, SizeLimit};
use crate::engine::Result;
use crate::model::limits::{
    ARCHIVING_RESERVE_BYTES, HEADROOM_BYTES, HEADROOM_SHARE, IDLE_ROOM_INTERVAL, LOG_PART_SHARE,
    LOW_DISK_BYTES, LOW_DISK_SHARE, RESERVE_BYTES, RESERVE_SHARE, ROOM_INTERVAL,
    SHORTAGE_EVENT_INTERVAL,
};
use crate::model::status::DiskStatus;

#[derive(Default)]
pub struct Room {
    /// As of the last look. `None` for storage that does not tell.
    space: Option<Space>,
    looked: Time,
    /// Bytes committed since.
    written: u64,
    /// Bytes let in since the last commit or look. Those that wait for a seal are not in the log's buffer yet.
    pub(in crate::engine) promised: u64,
    /// The size that the reserve should have.
    reserve: u64,
    /// The most of that which it has had. What it should have grows with the log, also on a full disk.
    filled: u64,
    /// Why the disk is short.
    short_disk: Option<LogError>,
    pub(super) limit: SizeLimit,
    lacks_descriptors: bool,
    /// Why the last commit failed. Its entries are still buffered.
    gone: Option<LogError>,
    /// Whether that commit may be tried in this turn.
    may_retry: bool,
    is_low: bool,
    /// When a shortage was last told of, and whether its end is yet to be.
    warned: Option<Time>,
    owes_relief: bool,
}

fn headroom(space: &Space) -> u64 {
    HEADROOM_BYTES.min(space.capacity / HEADROOM_SHARE)
}

impl Room {
    /// Why no request is admitted.
    pub fn shortage(&self) -> Option<LogError> {
        let descriptors = self.lacks_descriptors.then_some(LogError::NoDescriptors);
        self.refusal().cloned().or(descriptors)
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.refusal().is_some() || self.lacks_descriptors
    }

    /// Why the node begins nothing of its own. That needs no descriptor.
    #[inline]
    pub fn refusal(&self) -> Option<&LogError> {
        self.gone.as_ref().or(self.short_disk.as_ref()).or(self.limit.refusal.as_ref())
    }

    /// Whether the log is large enough to be trimmed.
    pub fn is_excessive(&self) -> bool {
        self.limit.size.is_some_and(Size::is_excessive)
    }

    /// Whether what is left must go to the handlers that run already.
    pub fn is_scarce(&self) -> bool {
        let is_drawn = |space: &Space| space.usable() < self.filled / 4 * 3;
        self.gone.is_some() || self.lacks_descriptors || self.space.as_ref().is_some_and(is_drawn)
    }

    /// Why nothing can be committed.
    pub fn gone(&self) -> Option<&LogError> {
        self.gone.as_ref()
    }

    pub fn disk(&self) -> Option<DiskStatus> {
        let disk = DiskStatus::new(self.space.as_ref()?, self.is_low || self.limit.has_warned);
        let log_bytes = self.limit.size.map(|size| size.used);
        Some(DiskStatus {
            log_bytes,
            max_log_bytes: self.limit.size.map(|size| size.limit),
            ..disk
        })
    }

    /// The error for what is too large for the room that is left.
    pub fn too_large(&self) -> Option<LogError> {
        if self.is_excessive() {
            return Some(LogError::AtLimit("trimming has not caught up; try again".into()));
        }
        self.space.as_ref().map(Space::full)
    }

    /// When to look again if no input comes.
    pub fn next_look(&self, is_awaited: bool) -> Time {
        match &self.space {
            _ if is_awaited || self.is_short() => self.looked + ROOM_INTERVAL,
            Some(_) if self.reserve > 0 => self.looked + IDLE_ROOM_INTERVAL,
            _ => Time::NEVER,
        }
    }
}

impl Core {
    pub fn is_look_due(&self) -> bool {
        let Room { space, looked, written, limit, .. } = &self.room;
        self.pace >= *looked + ROOM_INTERVAL
            || space.as_ref().is_some_and(|space| *written > space.free / 8)
            || limit.size.is_some_and(|size| *written > size.share() / 2)
    }

    /// Measures what is left, fills the reserve, and lets a failed commit be tried again.
    pub fn look_at_room(&mut self) -> Result {
        self.log.retry_removals()?;
        let backend = self.setup.storage.backend();
        self.room.lacks_descriptors = !backend.has_descriptors();
        self.room.looked = self.pace;
        let written = std::mem::take(&mut self.room.written);
        self.room.promised = 0;
        self.room.may_retry = true;
        self.room.space = backend.space();
        if let Some(space) = self.room.space.clone() {
            self.room.short_disk = self.fill_reserve(&space).err();
            self.note_low_disk(&space);
        }
        self.look_at_size(written)?;
        self.note_shortage();
        Ok(())
    }

    /// Fails if the disk is short.
    fn fill_reserve(&mut self, space: &Space) -> Result {
        let wanted = match self.setup.serves {
            // It runs nothing, and may use what a serving node has left, as to archive.
            false => 0,
            true if self.log.has_old_part() => ARCHIVING_RESERVE_BYTES,
            true => RESERVE_BYTES,
        };
        let share = self.setup.max_log_bytes.map_or(u64::MAX, |limit| limit / LOG_PART_SHARE);
        let reserve = wanted.min(space.capacity / RESERVE_SHARE).min(share);
        self.room.reserve = reserve;
        // A little more to go on than to stop, so that it does not flutter.
        let margin = if self.room.short_disk.is_some() { headroom(space) / 4 } else { 0 };
        // A failed commit comes first, and may need what was just freed.
        let mut resized = Ok(());
        if reserve > 0 && self.room.gone.is_none() {
            let affordable = space.usable().saturating_sub(headroom(space));
            let size = reserve.min(affordable.max(space.reserve));
            if size != space.reserve {
                resized = self.setup.storage.backend().set_reserve(size);
                self.room.space = self.setup.storage.backend().space();
            }
        }
        let held = self.room.space.as_ref().map_or(0, |space| space.reserve);
        self.room.filled = self.room.filled.max(held).min(reserve);
        self.log.keep_reserve(self.room.filled / 2);
        resized.or_else(ignore_unless_full)?;
        let free = space.free.min(space.usable().saturating_sub(reserve));
        if free < headroom(space) + margin { Err(space.full()) } else { Ok(()) }
    }

    fn note_low_disk(&mut self, space: &Space) {
        let low = LOW_DISK_BYTES.min(space.capacity / LOW_DISK_SHARE);
        let was_low = self.room.is_low;
        self.room.is_low = space.free < if was_low { low + low / 4 } else { low };
        if self.room.is_low && !was_low && self.setup.serves {
            tracing::warn!(
                free_bytes = space.free,
                path = %space.path.display(),
                "the log's disk is nearly full; free some space, or archive"
            );
        }
    }

    fn note_shortage(&mut self) {
        let room = &mut self.room;
        let is_news = room.warned.is_none_or(|at| self.pace.since(at) >= SHORTAGE_EVENT_INTERVAL);
        match room.shortage() {
            // Whoever only calls is told by the call.
            Some(_) if !self.setup.serves && room.gone.is_none() => {}
            Some(cause) if is_news && !room.owes_relief => {
                tracing::error!(%cause, "out of room; no request is admitted, and none is lost");
                room.warned = Some(self.pace);
                room.owes_relief = true;
            }
            None if room.owes_relief => {
                tracing::info!("there is room again");
                room.owes_relief = false;
            }
            _ => {}
        }
    }

    /// Whether new work waits for the log to be trimmed, or for the news that it cannot be.
    #[inline]
    pub fn is_at_size_limit(&self) -> bool {
        self.room.limit.is_reached(self.demand(0))
    }

    /// Whether `bytes` of new work leave the disk half its headroom.
    #[inline]
    pub fn has_room_to_begin(&self, bytes: usize) -> bool {
        let fits = |space: &Space| self.demand(bytes) + headroom(space) / 2 <= space.free;
        self.room.space.as_ref().is_none_or(fits) && !self.is_at_size_limit()
    }

    /// Whether a commit could take `bytes` more, and leave the smaller entries behind them some of
    /// the reserve.
    #[inline]
    pub fn has_room_to_finish(&self, bytes: usize) -> bool {
        let kept = |space: &Space| space.reserve.min(self.room.filled / 8 * 5);
        self.room.space.as_ref().is_none_or(|it| self.demand(bytes) + kept(it) <= it.usable())
            && !self.room.limit.awaits_trimming(self.demand(0))
    }

    #[inline]
    fn demand(&self, bytes: usize) -> u64 {
        let uncommitted = self.room.promised.max(self.log.buffered_bytes() as u64);
        self.room.written + uncommitted + bytes as u64
    }

    /// Commits, unless there is no room. The entries then stay buffered, and it returns false.
    pub(super) fn commit_if_room(&mut self) -> Result<bool> {
        if self.room.gone.is_some() && !std::mem::take(&mut self.room.may_retry) {
            return Ok(false);
        }
        let bytes = self.log.buffered_bytes() as u64;
        match self.log.commit(&self.ledger) {
            Ok(()) => {
                self.room.written += bytes;
                self.room.promised = 0;
                // Or a stream could use up the reserve before the next look.
                if self.room.gone.take().is_some() || (bytes > 0 && self.log.drew_on_reserve()) {
                    self.look_at_room()?;
                }
                Ok(true)
            }
            Err(error) if error.is_out_of_room() => {
                self.room.gone = Some(error);
                self.room.may_retry = false;
                self.note_shortage();
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// A node can work with no reserve, as where its directory takes no new file.
fn ignore_unless_full(error: LogError) -> Result {
    if matches!(error, LogError::Full { .. }) { Err(error) } else { Ok(()) }
}
