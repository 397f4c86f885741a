//! Looking after the log itself: its kept head, erasure, archiving, and alarms for retention.

use std::time::Duration;

use sealwire_log::{Chosen, Log};
use sealwire_proto::internal::HeadExt;
use sealwire_proto::ledger::Unreceipted;
use sealwire_proto::record::{Event, Part};
use sealwire_proto::{Digest, Head, Position, Time, Verifier};
use tokio::sync::oneshot;

use super::answering::OWN_ROLLBACK;
use super::{Result, Writer};

/// How long an entry may go without a kept head over it. Signing at each commit would slow lone calls.
const HEAD_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Upkeep {
    unsigned_since: Option<Time>,
    alarm: Option<(Time, oneshot::Sender<()>)>,
}

impl Upkeep {
    /// Wakes whoever waits for it.
    pub fn drop_alarm(&mut self) {
        self.alarm = None;
    }

    pub fn next_wake(&self) -> Time {
        let head = self.unsigned_since.map_or(Time::NEVER, |since| since + HEAD_INTERVAL);
        self.alarm.as_ref().map_or(head, |(time, _)| head.min(*time))
    }
}

impl Writer {
    /// Runs at each start, before anything is committed.
    pub(super) fn inspect_log(&mut self) -> Result {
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
        // The payloads of answers to auditors were not stored, so those cannot be sent again.
        let is_unstored = |burst: &Unreceipted| burst.sent().answers_auditor();
        let peers: Vec<_> = self.ledger.peers().map(|(peer, _)| *peer).collect();
        for peer in peers {
            if let Some(losses) = self.ledger.decide_losses(&peer, is_unstored, |_| false) {
                self.record_settlement(peer, losses)?;
            }
        }
        Ok(())
    }

    pub(super) fn has_in_log(&self, head: &Head) -> Result<bool> {
        Ok(head.size <= self.log.durable_size() && self.log.root(head.size)? == head.root)
    }

    /// Signs all that is durable, and keeps that head beside the journal.
    pub fn keep_head(&mut self) -> Result<Head> {
        let head = self.head()?;
        self.upkeep.unsigned_since = None;
        if !self.is_halted() && self.log.head() != Some(head) {
            self.log.keep_head(&head)?;
            if let Some(Err(error)) = self.setup.stamp.as_ref().map(|stamp| stamp.advance(&head)) {
                tracing::warn!(%error, "cannot rename the log's stamp");
            }
        }
        Ok(head)
    }

    /// Runs after each turn.
    pub(super) fn keep_up(&mut self) -> Result {
        if let Some((_, alarm)) = self.upkeep.alarm.take_if(|(time, _)| *time <= self.now) {
            _ = alarm.send(());
        }
        if self.is_halted() || self.log.head().is_some_and(|it| it.size == self.log.durable_size())
        {
            return Ok(self.upkeep.unsigned_since = None);
        }
        let since = *self.upkeep.unsigned_since.get_or_insert(self.now);
        let is_waiting = (since..since + HEAD_INTERVAL).contains(&self.now)
            && !self.has_urgent_news(self.log.head().map_or(0, |head| head.size));
        if is_waiting { Ok(()) } else { self.keep_head().map(drop) }
    }

    /// Rings at `time` by the node's clock. It replaces the alarm before it.
    pub fn set_alarm(&mut self, time: Time) -> oneshot::Receiver<()> {
        let (alarm, ringing) = oneshot::channel();
        self.upkeep.alarm = Some((time, alarm));
        ringing
    }

    /// Returns how many payloads go at the next commit, and the envelopes that are still in use.
    pub fn erase(&mut self, chosen: Chosen) -> (u64, Vec<Position>) {
        let (payloads, in_use) = chosen.decide(&self.ledger);
        let count = payloads.iter().map(|(_, indices)| indices.len() as u64).sum();
        if count > 0 {
            self.record(Event::Erased { payloads });
        }
        (count, in_use)
    }

    /// Has `part` summarized at the next commit, unless something in it is still open. Call it only
    /// when all entries have had their effects, since those may read it.
    pub fn archive(&mut self, part: Part, digest: Digest) -> bool {
        let is_free = part.end <= Log::first_needed(&self.ledger);
        if is_free {
            self.record(Event::Archived { part, digest });
        }
        is_free
    }
}
