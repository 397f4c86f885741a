//! Which direct path a route takes, and when to probe. It has no socket and no clock.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::probe::Probe;
use crate::model::limits::relay::{
    CANDIDATES_MAX, EAGER_SEARCH, PATH_SILENCE, PROBE_INTERVAL, SEARCH_INTERVAL,
};

/// An older answer says nothing about now, and may be a recording.
const ANSWER_AGE_MAX: Duration = Duration::from_secs(2);

pub struct Search {
    began: Instant,
    /// As the peer names them.
    named: Vec<SocketAddr>,
    /// Where its probes have come from. A NAT may give it another port for each destination.
    seen: VecDeque<SocketAddr>,
    chosen: Option<Chosen>,
    eager_until: Instant,
    last_round: Option<Instant>,
    /// That of the newest answer that counted, so that none counts twice.
    last_answered: Option<u64>,
    probes: Vec<(SocketAddr, Probe)>,
}

struct Chosen {
    address: SocketAddr,
    round_trip: Duration,
    unanswered_since: Option<Instant>,
}

impl Search {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            named: Vec::new(),
            seen: VecDeque::new(),
            chosen: None,
            eager_until: now + EAGER_SEARCH,
            last_round: None,
            last_answered: None,
            probes: Vec::new(),
        }
    }

    pub fn path(&self) -> Option<SocketAddr> {
        self.chosen.as_ref().map(|chosen| chosen.address)
    }

    pub fn take_probes(&mut self) -> Vec<(SocketAddr, Probe)> {
        std::mem::take(&mut self.probes)
    }

    /// Something has changed, so a path may have opened.
    pub fn hurry(&mut self, now: Instant) {
        self.eager_until = now + EAGER_SEARCH;
    }

    /// When to call `handle_timeout`. A direct path is probed only while it is used.
    pub fn due(&self, has_sent: bool) -> Option<Instant> {
        let Some(last) = self.last_round else { return Some(self.began) };
        match &self.chosen {
            Some(chosen) if chosen.unanswered_since.is_none() && !has_sent => None,
            None if last >= self.eager_until => Some(last + SEARCH_INTERVAL),
            _ => Some(last + PROBE_INTERVAL),
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.last_round = Some(now);
        if let Some(chosen) = &mut self.chosen {
            let silence = now - *chosen.unanswered_since.get_or_insert(now);
            if silence < PATH_SILENCE + 2 * chosen.round_trip {
                let address = chosen.address;
                return self.ask(address, true, now);
            }
            self.chosen = None;
            self.hurry(now);
        }
        let unnamed = self.seen.iter().filter(|address| !self.named.contains(address));
        for address in Vec::from_iter(self.named.iter().chain(unnamed).copied()) {
            self.ask(address, false, now);
        }
    }

    /// The peer names its addresses for as long as it has no direct path.
    pub fn handle_addresses(&mut self, named: Vec<SocketAddr>, now: Instant) {
        if self.named != named {
            self.named = named;
            self.hurry(now);
        }
        // This shows it where this end is.
        if let Some(address) = self.path() {
            self.ask(address, false, now);
        }
    }

    pub fn handle_probe(&mut self, from: SocketAddr, probe: Probe, now: Instant) {
        if !probe.is_answer {
            self.probes.push((from, Probe { is_answer: true, ..probe }));
            if !self.seen.contains(&from) {
                self.seen.truncate(CANDIDATES_MAX - 1);
                self.seen.push_front(from);
                self.hurry(now);
            }
            return;
        }
        let age = (now - self.began).checked_sub(Duration::from_micros(probe.sent));
        let Some(round_trip) = age.filter(|age| *age <= ANSWER_AGE_MAX) else { return };
        let Ok(address) = probe.to.parse() else { return };
        if self.path().is_some_and(|chosen| chosen != address) {
            return;
        }
        if !probe.is_full && self.chosen.is_none() {
            // Some paths carry only small packets.
            self.ask(address, true, now);
        } else if probe.is_full && self.last_answered < Some(probe.sent) {
            self.last_answered = Some(probe.sent);
            self.chosen = Some(Chosen { address, round_trip, unanswered_since: None });
        }
    }

    fn ask(&mut self, to: SocketAddr, is_full: bool, now: Instant) {
        let sent = (now - self.began).as_micros() as u64;
        self.probes.push((to, Probe { is_answer: false, is_full, sent, to: to.to_string() }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a search for ten seconds, with a peer that answers the probes for which `passes` holds.
    fn run(search: &mut Search, now: &mut Instant, passes: impl Fn(&Probe) -> bool) {
        let end = *now + Duration::from_secs(10);
        while let Some(due) = search.due(true).filter(|due| *due < end) {
            *now = due.max(*now);
            search.handle_timeout(*now);
            while let Some((from, probe)) = search.probes.pop() {
                if passes(&probe) {
                    search.handle_probe(from, Probe { is_answer: true, ..probe }, *now);
                }
            }
        }
    }

    #[test]
    fn a_path_is_taken_only_while_it_carries_whole_datagrams() {
        let mut now = Instant::now();
        let mut search = Search::new(now);
        let address = "10.0.0.1:1".parse().unwrap();
        search.handle_addresses(vec![address], now);
        run(&mut search, &mut now, |probe| !probe.is_full);
        assert_eq!(search.path(), None);
        run(&mut search, &mut now, |_| true);
        assert_eq!((search.path(), search.due(false)), (Some(address), None));
        run(&mut search, &mut now, |probe| !probe.is_full);
        assert_eq!(search.path(), None);

        let recorded = Probe { is_answer: true, is_full: true, sent: 1, to: address.to_string() };
        search.handle_probe(address, recorded, now);
        assert_eq!(search.path(), None);
    }
}
