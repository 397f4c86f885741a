//! What the writer shows of itself to those who watch the node.

use std::time::Instant;

use super::{Result, Writer};
use crate::{State, Status};

impl Writer {
    pub(super) fn timed_commit(&mut self) -> Result {
        let start = (self.log.size() > self.log.durable_size()).then(Instant::now);
        self.log.commit(&self.ledger)?;
        Ok(start.into_iter().for_each(|start| self.setup.meters.note_commit(start.elapsed())))
    }

    pub fn state(&self) -> State {
        match self.setup.service {
            _ if self.is_spent => State::Starting,
            _ if self.is_halted() => State::RolledBack,
            _ if self.setup.is_draining => State::Draining,
            Some(_) if !self.is_serving() => State::AwaitingWitnesses,
            Some(_) => State::Serving,
            None => State::Calling,
        }
    }

    pub fn status(&self) -> Status {
        let mut status =
            Status { state: self.state(), ..Status::of(&self.log, &self.ledger, self.now) };
        // A peer that has merely gone away is no trouble.
        for peer in self.wanted_peers() {
            status.peer(peer).trouble = self.links.trouble(&peer);
        }
        self.witnesses.describe(&mut status);
        if status.state == State::AwaitingWitnesses {
            status.awaited_witnesses = self.witnesses.awaited().collect();
        }
        for peer in &mut status.peers {
            peer.clock_ahead_seconds = self.setup.meters.clock_ahead(&peer.identity);
        }
        status
    }
}
