//! Inputs that only read. Each is answered at the end of its turn, and forces no commit. By then all
//! is durable, except receipts and endings that wait to share the next commit.

use sealwire_log::Log;
use sealwire_proto::admission::remaining;
use sealwire_proto::burst::Burst;
use sealwire_proto::envelope::Stream;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Code, Identity, Outcome, Position, wire_enum};

use super::discovery::covered_patterns;
use super::output::Output;
use super::{Engine, Result};
use crate::model::config::LoggedTrust;
use crate::{Peer, Revocation, State, Status};

pub enum Query {
    State,
    Status,
    IsRolledBack,
    /// Whether any handler is running.
    HasHandlers,
    /// Whether a peer that can be reached has yet to receipt something, to take a head or to hear an ending.
    AwaitsPeers,
    /// Whether a session to this peer is open.
    Session(Identity),
    /// Whether a request to this peer waits for its receipt, or a caller for its answer.
    HasRequestsFor(Identity),
    /// The entry of the last burst that this peer has yet to receipt, or 0.
    NewestUnreceipted(Identity),
    Roots,
    Trust,
    Revocations,
    Revocation(Revoked),
    /// Those that this node knew when it was upgraded, and can dial.
    PeersOfVersion1,
    Register(String),
    /// What is served here and covered by this chain.
    Discover(LoneChain),
    Remaining(LoneChain),
    /// Whether any of a burst's requests has a valid chain.
    HasAuthority(Box<Burst>),
    /// The first entry that cannot be archived.
    FirstNeeded,
    /// Why a request that ended with this outcome would be refused if it were run again now.
    RerunObstacle {
        request: Position,
        outcome: Outcome,
    },
}
wire_enum!(Query {
    0 => State,
    1 => Status,
    2 => IsRolledBack,
    3 => HasHandlers,
    4 => AwaitsPeers,
    5 => Session(peer),
    6 => Roots,
    7 => Trust,
    8 => Revocations,
    9 => Revocation(revoked),
    10 => PeersOfVersion1,
    11 => Register(name),
    12 => Discover(chain),
    13 => Remaining(chain),
    14 => HasAuthority(burst),
    17 => FirstNeeded,
    40 => HasRequestsFor(peer),
    41 => NewestUnreceipted(peer),
    45 => RerunObstacle { request, outcome },
});

impl Engine {
    pub(super) fn answer(&self, query: Query) -> Result<Output> {
        let core = &self.core;
        let ledger = &self.core.ledger;
        let policy = ledger.policy();
        Ok(match query {
            Query::State => self.state().into(),
            Query::Status => Box::new(self.status()).into(),
            Query::IsRolledBack => ledger.rolled_back().is_some().into(),
            Query::HasHandlers => self.scheduler.has_handlers().into(),
            Query::AwaitsPeers => {
                let session_of = |peer: &Identity| self.outbound.session_state(peer);
                (self.witnesses.is_awaiting(core, session_of)
                    || self.inbound.has_untold_endings()
                    || self.outbound.awaits_receipts(core))
                .into()
            }
            Query::Session(peer) => self.outbound.session_state(&peer).into(),
            Query::HasRequestsFor(peer) => {
                let total =
                    ledger.peer(&peer).map(|it| it.unreceipted.total(Stream::carries_requests));
                (total.is_some_and(|total| total.count > 0)
                    || self.waiters.peers().any(|awaited| awaited == peer))
                .into()
            }
            Query::NewestUnreceipted(peer) => {
                let newest = ledger.peer(&peer).and_then(|it| it.unreceipted.iter().next_back());
                newest.map_or(0, |burst| burst.entry).into()
            }
            Query::Roots => policy.roots().into(),
            Query::Trust => self.logged_trust().into(),
            Query::Revocations => Revocation::all(ledger, core.now).into(),
            Query::Revocation(revoked) => {
                let forgotten = ledger.forgotten_telling(&revoked, &core.log)?;
                let forgotten = forgotten.as_ref().map(|(place, telling)| (*place, telling));
                let telling = ledger.telling(&revoked).or(forgotten);
                telling.map(|(place, telling)| Revocation::of(place, telling, core.now)).into()
            }
            Query::PeersOfVersion1 => {
                let peers = policy.peers_of_version_1().iter().filter(|it| core.has_address(it));
                Vec::from_iter(peers.map(|identity| Peer::from(*identity))).into()
            }
            Query::Register(name) => core.register(&name)?.into(),
            Query::Discover(chain) => covered_patterns(policy, &chain.0).into(),
            Query::Remaining(chain) => remaining(policy, &core.log, &chain.0)?.into(),
            Query::HasAuthority(burst) => {
                let check = |message| policy.check_claim(message, core.now, &core.log);
                burst.messages().any(|message| matches!(check(message), Ok(Ok(())))).into()
            }
            Query::FirstNeeded => Log::first_needed(ledger, core.now).into(),
            Query::RerunObstacle { request, outcome } => {
                self.rerun_obstacle(request, outcome)?.into()
            }
        })
    }

    /// The checks of `scheduler/rerun.rs`, with nothing logged.
    fn rerun_obstacle(&self, request: Position, outcome: Outcome) -> Result<Option<String>> {
        let core = &self.core;
        let Some(request) = core.kept(request)? else { return Ok(Some("it was archived".into())) };
        let message = request.message();
        let capability = &message.scope.capability;
        let service = core.setup.service.as_ref().filter(|_| self.is_serving());
        Ok(Some(if message.payload_ref().is_none() {
            "its payload was erased".into()
        } else if let Err(verdict) = core.ledger.policy().check_authority(message, &core.log)? {
            format!("its grant no longer holds ({})", verdict.code)
        } else if outcome != Outcome::Interrupted
            && let Err(verdict) = core.ledger.decide_revival(&request, &core.log, core.now)?
        {
            match verdict.code {
                Code::Conflict => "a later request has taken its key".into(),
                code => format!("its counts or approvals do not allow it ({code})"),
            }
        } else if service.is_none_or(|service| service.handlers.get(capability).is_none()) {
            format!("no handler is serving {capability}; start the node with it")
        } else {
            return Ok(None);
        }))
    }

    pub fn logged_trust(&self) -> LoggedTrust {
        LoggedTrust::of(&self.core.ledger)
    }

    fn state(&self) -> State {
        match self.core.setup.service {
            _ if self.core.is_spent => State::Starting,
            _ if self.core.is_halted() => State::RolledBack,
            _ if self.core.setup.is_draining => State::Draining,
            _ if self.core.room.is_short() => State::OutOfRoom,
            Some(_) if !self.is_serving() => State::AwaitingWitnesses,
            Some(_) => State::Serving,
            None => State::Calling,
        }
    }

    fn status(&self) -> Status {
        let core = &self.core;
        let mut status =
            Status { state: self.state(), ..Status::of(&core.log, &core.ledger, core.now) };
        // A peer that has merely gone away is no trouble.
        for peer in self.wanted_peers() {
            status.peer(peer).trouble = self.outbound.trouble(&peer, core.now);
        }
        status.backlog.running += self.scheduler.outlived() as u64;
        status.disk = core.room.disk();
        status.shortage = core.room.shortage().map(|cause| cause.to_string());
        self.witnesses.describe(&mut status);
        if status.state == State::AwaitingWitnesses {
            status.awaited_witnesses = self.witnesses.awaited().collect();
        }
        for peer in &mut status.peers {
            peer.clock_ahead_seconds = core.setup.meters.clock_ahead(&peer.identity);
        }
        status
    }
}
