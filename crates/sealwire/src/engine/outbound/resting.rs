//! Dialling a peer that stays away more and more seldom, while nobody waits for it. Between attempts
//! it has no session, and so costs no task or timer. One that connects by itself is served at once.

use std::collections::BTreeSet;
use std::time::Duration;

use sealwire_proto::{Identity, Time};

use super::{Channel, Outbound, Stage};
use crate::engine::core::Core;
use crate::model::limits::{DIAL_REST_LONGEST, DIAL_SPACING, QUICK_DIALS, REDIAL_LONGEST};

/// How a peer has been failing to answer, since its last session.
pub struct Absence {
    since: Time,
    attempts: u32,
    /// When it is dialled next, if it has no session until then.
    rests_until: Option<Time>,
}

impl Absence {
    /// How long the next attempt waits, while this many peers are away.
    fn rest(&self, now: Time, away: usize) -> Duration {
        let length = now.since(self.since);
        let for_all = DIAL_SPACING.saturating_mul(away as u32).min(length);
        if self.attempts < QUICK_DIALS {
            return for_all;
        }
        (length / 8).min(DIAL_REST_LONGEST).max(for_all)
    }
}

impl Channel {
    #[inline]
    pub fn is_resting(&self) -> bool {
        self.absence.as_ref().is_some_and(|absence| absence.rests_until.is_some())
    }

    /// Somebody waits for the peer, or it has a new address.
    #[inline]
    pub fn end_rest(&mut self) {
        if let Some(absence) = &mut self.absence {
            absence.rests_until = None;
        }
    }
}

impl Outbound {
    /// An attempt to reach `peer` has failed.
    pub fn note_absence(&mut self, core: &mut Core, peer: Identity, has_waiters: bool) {
        let has_address = self.can_reach(core, &peer);
        let Some(channel) = self.peers.get_mut(&peer) else { return };
        let absence = channel.absence.get_or_insert_with(|| {
            self.away += 1;
            Absence { since: core.now, attempts: 0, rests_until: None }
        });
        absence.attempts = absence.attempts.saturating_add(1);
        let rest = absence.rest(core.now, self.away);
        let is_awaited = has_waiters || channel.is_pinned || channel.flows.has_waiters();
        if is_awaited || channel.has_new_connection || (has_address && rest <= REDIAL_LONGEST) {
            return;
        }
        if channel.session.take_if(|session| session.stage == Stage::Opening).is_some() {
            // On a whole second, so that many share a sweep.
            let next = Time((core.now + rest).0.next_multiple_of(1_000_000));
            let until = if has_address { next } else { Time::NEVER };
            absence.rests_until = Some(until);
            core.sweep_at(until);
        }
    }

    /// Stops dialling all but the `wanted`, and dials those of them whose rest is over.
    pub fn sweep_dialling(&mut self, core: &mut Core, wanted: &BTreeSet<Identity>) {
        let mut rested = Vec::new();
        self.away = 0;
        for (peer, channel) in &mut self.peers {
            if !wanted.contains(peer) {
                channel.session.take_if(|it| it.persists && it.stage == Stage::Opening);
                channel.absence = None;
            }
            let Some(absence) = &mut channel.absence else { continue };
            self.away += 1;
            match absence.rests_until {
                // The clock may have been set back.
                Some(until) if (absence.since..until).contains(&core.now) => core.sweep_at(until),
                Some(_) => {
                    absence.since = absence.since.min(core.now);
                    absence.rests_until = None;
                    rested.push(*peer);
                }
                None => {}
            }
        }
        rested.into_iter().for_each(|peer| self.want(core, peer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_grows_with_the_absence_and_with_the_crowd() {
        let rest = |attempts, seconds: u64, away| {
            let absence = Absence { since: Time(0), attempts, rests_until: None };
            absence.rest(Time(seconds * 1_000_000), away).as_secs()
        };
        assert_eq!(rest(1, 3600, 1), 0, "the first attempts follow each other");
        assert_eq!(rest(QUICK_DIALS, 80, 1), 10);
        assert_eq!(rest(QUICK_DIALS, 86_400, 1), DIAL_REST_LONGEST.as_secs());
        assert_eq!(rest(QUICK_DIALS, 86_400, 10_000), 2500);
        assert_eq!(rest(1, 5, 10_000), 5, "it is never longer than the absence");
    }
}
