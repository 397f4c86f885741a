//! Inputs that only read. Each is answered at the end of its turn, and forces no commit. By then all
//! is durable, except receipts and endings that wait to share the next commit.

use sealwire_log::Log;
use sealwire_log::lookup::Lookup;
use sealwire_proto::admission::remaining;
use sealwire_proto::burst::Burst;
use sealwire_proto::envelope::Stream;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::history::{Fact, History};
use sealwire_proto::ledger::Progress;
use sealwire_proto::member::Member;
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Outcome, Position, TaskId, wire_enum};

use super::discovery::covered_patterns;
use super::output::Output;
use super::{Engine, Result};
use crate::model::config::LoggedTrust;
use crate::{MemberStatus, Peer, Revocation, State, Status};

pub enum Query {
    State,
    Status,
    IsRolledBack,
    /// Whether any handler is running in this process.
    HasHandlers,
    /// Whether a peer that can be reached has yet to receipt something, to take a head or to hear an ending.
    /// A member that takes the log sees to all but the head, and must not be kept waiting.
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
    /// The same, with their descriptions.
    Describe(LoneChain),
    Remaining(LoneChain),
    /// The requests for approval that wait for an answer.
    Asks,
    /// The position of the last request with this key to this peer, or 0.
    LastSent {
        peer: Identity,
        task: TaskId,
        key: String,
    },
    /// Whether a program has last served here with handlers or roots of its own.
    HasProgram,
    /// Whether any of a burst's requests has a valid chain.
    HasAuthority(Box<Burst>),
    /// The first entry that cannot be archived.
    FirstNeeded,
    /// For a member's reader.
    Look(Lookup),
    /// Those that the code of any member's program trusts.
    RootsInCode,
    /// Whether it takes requests at all, for this process or for a member.
    Serves,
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
    18 => Describe(chain),
    19 => Asks,
    20 => HasProgram,
    21 => LastSent { peer, task, key },
    40 => HasRequestsFor(peer),
    41 => NewestUnreceipted(peer),
    42 => Look(lookup),
    43 => RootsInCode,
    44 => Serves,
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
                    || (!self.members.has_heir()
                        && (self.inbound.has_untold_endings()
                            || self.outbound.awaits_receipts(core))))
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
            Query::LastSent { peer, task, key } => {
                core.log.latest(Fact::sent_key(&peer, &task, &key))?.unwrap_or(0).into()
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
            Query::Describe(chain) => {
                let handled = policy.handlers();
                let described = covered_patterns(policy, &chain.0).into_iter().map(|pattern| {
                    let description = self.descriptions.of(&pattern, &handled);
                    (pattern, description)
                });
                Vec::from_iter(described).into()
            }
            Query::Asks => {
                let asks = ledger.open_requests(0).filter(|(_, message, open)| {
                    message.scope.capability.is_ask()
                        && open.progress == Progress::Queued
                        && message.envelope.deadline > core.now
                });
                Vec::from_iter(asks.map(|(position, ..)| position)).into()
            }
            Query::HasProgram => (policy.handlers().iter().any(|it| !it.is_built_in())
                || policy.roots().iter().any(|it| !ledger.listed_roots().contains(it)))
            .into(),
            Query::Remaining(chain) => remaining(policy, &core.log, &chain.0)?.into(),
            Query::HasAuthority(burst) => {
                let check = |message| policy.check_claim(message, core.now, &core.log);
                burst.messages().any(|message| matches!(check(message), Ok(Ok(())))).into()
            }
            // The reader's mistake is no failure of the log.
            Query::Look(lookup) => {
                lookup.answer(&core.log.reader()).map_or_else(Into::into, Into::into)
            }
            Query::Serves => core.setup.serves.into(),
            Query::RootsInCode => self.roots_in_code().into(),
            Query::FirstNeeded => Log::first_needed(ledger, core.now).into(),
            Query::RerunObstacle { request, outcome } => {
                self.scheduler.rerun_obstacle(core, request, outcome, self.is_serving())?.into()
            }
        })
    }

    pub fn logged_trust(&self) -> LoggedTrust {
        LoggedTrust::of(&self.core.ledger)
    }

    fn state(&self) -> State {
        match self.core.setup.serves {
            _ if self.core.is_spent => State::Starting,
            _ if self.core.is_halted() => State::RolledBack,
            _ if self.is_winding_down() => State::Draining,
            _ if self.core.room.is_short() => State::OutOfRoom,
            true if !self.is_serving() => State::AwaitingWitnesses,
            true => State::Serving,
            false => State::Calling,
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
        let is_known = |member: &&Member| core.setup.serves || self.members.is_linked(member.id);
        status.members = core.ledger.members().filter(is_known).map(MemberStatus::of).collect();
        status.members.iter_mut().for_each(|member| self.scheduler.describe(member));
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
