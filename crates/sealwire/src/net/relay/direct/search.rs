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
/// A peer's announcements cause questions, so it could make these many.
const QUESTIONS_MAX: usize = 256;

pub struct Search {
    began: Instant,
    /// As the peer names them.
    named: Vec<SocketAddr>,
    /// Where its probes have come from. A NAT may give it another port for each destination.
    seen: VecDeque<SocketAddr>,
    chosen: Option<Chosen>,
    eager_until: Instant,
    last_round: Option<Instant>,
    /// Those that have had no answer, oldest first.
    questions: VecDeque<Question>,
    probes: Vec<(SocketAddr, Probe)>,
}

struct Question {
    nonce: u64,
    address: SocketAddr,
    is_full: bool,
    sent: Instant,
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
            questions: VecDeque::new(),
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
        let place = self.questions.iter().rposition(|asked| asked.nonce == probe.nonce);
        let Some(Question { address, is_full, sent, .. }) =
            place.and_then(|place| self.questions.remove(place))
        else {
            return;
        };
        let round_trip = now - sent;
        if round_trip > ANSWER_AGE_MAX || self.path().is_some_and(|chosen| chosen != address) {
            return;
        }
        if is_full {
            self.chosen = Some(Chosen { address, round_trip, unanswered_since: None });
        } else if self.chosen.is_none() {
            // Some paths carry only small packets.
            self.ask(address, true, now);
        }
    }

    fn ask(&mut self, address: SocketAddr, is_full: bool, now: Instant) {
        let stale = self.questions.partition_point(|asked| now - asked.sent > ANSWER_AGE_MAX);
        self.questions.drain(..stale.max(usize::from(self.questions.len() == QUESTIONS_MAX)));
        let nonce = rand::random();
        self.questions.push_back(Question { nonce, address, is_full, sent: now });
        self.probes.push((address, Probe { is_answer: false, is_full, nonce }));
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
    }

    #[test]
    fn a_peer_cannot_answer_for_an_address_that_it_only_names() {
        let now = Instant::now();
        let mut search = Search::new(now);
        let [own, other] = ["10.0.0.1:1", "10.0.0.2:53"].map(|text| text.parse().unwrap());
        search.handle_addresses(vec![own, other], now);
        search.handle_timeout(now);
        let (_, heard) = search.take_probes().remove(0);
        for nonce in [heard.nonce, heard.nonce, heard.nonce.wrapping_add(1)] {
            search.handle_probe(other, Probe { is_answer: true, is_full: true, nonce }, now);
        }
        assert_eq!(search.path(), None);
        assert_eq!(Vec::from_iter(search.take_probes().into_iter().map(|it| it.0)), [own]);
    }
}
