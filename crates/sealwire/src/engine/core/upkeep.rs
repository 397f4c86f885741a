//! Looking after the log itself: its kept head, erasure, archiving, and alarms for retention.

use std::time::Duration;

use sealwire_log::Chosen;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::record::Event;
use sealwire_proto::{Head, Position, Time, Verifier};
use tokio::sync::oneshot;

use super::Core;
use crate::engine::Result;
use crate::engine::output::Output;

pub const OWN_ROLLBACK: &str = "this node's log was restored or cloned: a peer holds a head that it \
    lacks. Make sure that no other copy is running, then run `sealwire log recover`";

const NO_ROOM_TO_ERASE: &str = "no room left to erase, which copies a journal file of about 64 MiB; \
    free that much, as with `sealwire log archive`, and run it again";

/// How long an entry may go without a kept head over it. Signing at each commit would slow lone calls.
const HEAD_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Upkeep {
    /// The last that was signed.
    head: Option<Head>,
    unsigned_since: Option<Time>,
    alarm: Option<(Time, oneshot::Sender<()>)>,
}

impl Upkeep {
    pub fn next_wake(&self) -> Time {
        let head = self.unsigned_since.map_or(Time::NEVER, |since| since + HEAD_INTERVAL);
        self.alarm.as_ref().map_or(head, |(time, _)| head.min(*time))
    }
}

impl Core {
    /// Runs at each start, before anything is committed.
    pub fn inspect_log(&mut self) -> Result {
        let own = self.ledger.identity();
        let is_current = |head: &Head| {
            head.log == self.ledger.log() && head.is_signed_by(&own, &Verifier::default())
        };
        match self.log.head().filter(is_current) {
            // Signing again would hide that the journal was cut or rewritten.
            Some(head) if !self.is_halted() && !self.has_in_log(&head)? => {
                tracing::error!("the log lacks a head that it signed itself. {OWN_ROLLBACK}");
                self.record(Event::RolledBack { witness: own, head: Box::new(head) });
            }
            Some(_) => {}
            None => drop(self.keep_head()?),
        }
        Ok(())
    }

    /// The signed head of all that is durable.
    pub fn head(&mut self) -> Result<Head> {
        let size = self.log.durable_size();
        if let Some(head) = self.upkeep.head.filter(|head| head.size == size) {
            return Ok(head);
        }
        let head = Head::sign(&self.setup.key, self.ledger.log(), size, self.log.root(size)?);
        self.upkeep.head = Some(head);
        Ok(head)
    }

    /// The signed head of the first `size` entries, or of the fewest more that verify by themselves
    /// for a reader who has those before `from`.
    pub fn head_near(&mut self, from: u64, size: u64) -> Result<Head> {
        let whole = self.keep_head()?;
        // What accounts for summaries lies near the end.
        if size >= whole.size || from < self.log.archived()? {
            return Ok(whole);
        }
        // A head names the id of the last birth under it, and an earlier id is signed for no more.
        let size = self.log.latest(Fact::born())?.map_or(whole.size, |born| size.max(born + 1));
        let size = size.min(whole.size);
        Ok(Head::sign(&self.setup.key, self.ledger.log(), size, self.log.root(size)?))
    }

    pub fn has_in_log(&self, head: &Head) -> Result<bool> {
        Ok(head.size <= self.log.durable_size() && self.log.root(head.size)? == head.root)
    }

    /// Signs all that is durable, and keeps that head beside the journal.
    pub fn keep_head(&mut self) -> Result<Head> {
        let head = self.head()?;
        self.upkeep.unsigned_since = None;
        if !self.is_halted() && self.log.head() != Some(head) {
            match self.log.keep_head(&head) {
                // The one before it is still true, and `keep_up` comes back to this.
                Err(error) if error.is_out_of_room() => return Ok(head),
                kept => kept?,
            }
            let advanced = self.setup.stamp.as_ref().map(|stamp| stamp.advance(&head));
            if let Some(Err(error)) = advanced.filter(|_| !self.room.is_short()) {
                tracing::warn!(%error, "cannot rename the log's stamp");
            }
        }
        Ok(head)
    }

    /// Runs after each turn.
    pub fn keep_up(&mut self) -> Result {
        if let Some((_, alarm)) = self.upkeep.alarm.take_if(|(time, _)| *time <= self.now) {
            _ = alarm.send(());
        }
        if self.is_halted() || self.log.head().is_some_and(|it| it.size == self.log.durable_size())
        {
            self.upkeep.unsigned_since = None;
            return Ok(());
        }
        let since = *self.upkeep.unsigned_since.get_or_insert(self.now);
        let is_waiting = (since..since + HEAD_INTERVAL).contains(&self.now)
            && self.urgent_news <= self.log.head().map_or(0, |head| head.size);
        if is_waiting { Ok(()) } else { self.keep_head().map(drop) }
    }

    /// Rings at `time` by the node's clock. It replaces the alarm before it.
    pub fn set_alarm(&mut self, time: Time) -> oneshot::Receiver<()> {
        let (alarm, ringing) = oneshot::channel();
        self.upkeep.alarm = Some((time, alarm));
        ringing
    }

    /// Wakes whoever waits for it.
    pub fn drop_alarm(&mut self) {
        self.upkeep.alarm = None;
    }

    /// Gives how many payloads go at the next commit, and the envelopes that are still in use.
    pub fn erase(
        &mut self,
        envelopes: Vec<(Position, Option<Position>)>,
        notes: Vec<Position>,
    ) -> Result<Output> {
        let count = envelopes.len();
        let (envelopes, notes) = (envelopes.into_iter().collect(), notes.into_iter().collect());
        let chosen = Chosen { envelopes, notes, ..Chosen::default() };
        let (payloads, in_use) = chosen.decide(&self.ledger, self.now);
        if !payloads.is_empty() {
            match self.log.check_room_to_erase(&payloads) {
                Err(error) if error.is_out_of_room() => {
                    return Ok(Output::Invalid(NO_ROOM_TO_ERASE.into()));
                }
                checked => checked?,
            }
            self.record(Event::Erased { payloads });
        }
        Ok(((count - in_use.len()) as u64, in_use).into())
    }
}
