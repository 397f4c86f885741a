//! Inputs that change the node. Each is answered once all that it did, and all before it, is durable.

use std::time::Duration;

use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::grant::sign;
use sealwire_proto::record::{Event, Issued, Part};
use sealwire_proto::{
    Digest, Head, Identity, Pattern, Payload, Position, Time, wire_enum, wire_struct,
};

use super::core::Deferred;
use super::output::{Output, Responder};
use super::plan::Plan;
use super::session::SessionId;
use super::{Engine, Result};
use crate::directory::birth::recovery;
use crate::issuer::spool::Batch;

use crate::model::config::Listing;
use crate::{Config, Peer};

pub enum Command {
    /// Only waits for the commit.
    Sync,
    /// Gives a reader of the log.
    Read,
    /// Gives the signed head of about the first `size` entries, for a reader who has those before `from`.
    Head {
        from: u64,
        size: u64,
    },
    /// Stays connected to a peer.
    Connect(Peer),
    /// Gives what the log then says of trust.
    Configure(Settings),
    /// Starts no more of this process's handlers. It reads no more requests, unless another member
    /// takes them.
    Retire,
    /// Has a node that only calls serve from now on.
    Serve,
    /// Gives these chains with this node's seal on their last links, and logs them as issued.
    Sign(Vec<LoneChain>),
    /// Starts no more handlers and reads no more requests. What is queued runs at the next start.
    Drain,
    Recover {
        keeps_grants: bool,
    },
    /// Gives the outcome, once the request's handler has run again.
    Rerun(Position),
    CompareAndSet {
        name: String,
        expected: Option<String>,
        value: String,
        ttl_ms: u64,
    },
    /// Logs grants from the spool.
    LogIssued(Vec<Batch>),
    /// Logs again chains whose entries are about to be archived.
    KeepIssued(Vec<Issued>),
    /// Starts a revocation whose plan was made from the first `searched` entries. The addresses of
    /// `notified` replace any that are known.
    Tell {
        plan: Plan,
        searched: u64,
        notified: Vec<Peer>,
    },
    /// Erases the payloads of envelopes, each named with the request that it belongs to, and the
    /// texts of notes.
    Erase {
        envelopes: Vec<(Position, Option<Position>)>,
        notes: Vec<Position>,
    },
    /// Says that retention has dealt with all entries before this one.
    Retain(u64),
    /// Gives whether `part` was free to be summarized.
    Archive {
        part: Part,
        digest: Digest,
        summary_bytes: u64,
    },
    /// Gives an alarm that rings when the log should be trimmed.
    AwaitExcess {
        /// Why the last try freed nothing.
        obstacle: Option<String>,
        /// Whether it rings only for work that waits.
        is_lazy: bool,
    },
    /// Gives an alarm that rings at this time by the node's clock. It replaces the one before.
    SetAlarm(Time),
    /// Keeps `offered` for a peer that has this node as its witness.
    Witness {
        peer: Identity,
        session: SessionId,
        offered: Option<Head>,
    },
    /// Tells the sender of a session what has ended in the burst of this entry.
    TellEndings {
        session: SessionId,
        entry: u64,
    },
    /// Ends an ask with this reply. Gives whether it was still open.
    Answer {
        request: Position,
        reply: Payload,
        is_yes: bool,
    },
}
wire_enum!(Command {
    0 => Sync,
    1 => Read,
    2 => Head { from, size },
    3 => Connect(peer),
    4 => Configure(settings),
    5 => Drain,
    6 => Recover { keeps_grants },
    7 => Rerun(request),
    8 => CompareAndSet { name, expected, value, ttl_ms },
    9 => LogIssued(batches),
    10 => KeepIssued(issued),
    11 => Tell { plan, searched, notified },
    12 => Erase { envelopes, notes },
    13 => Retain(from),
    14 => Archive { part, digest, summary_bytes },
    15 => SetAlarm(time),
    16 => Witness { peer, session, offered },
    20 => TellEndings { session, entry },
    21 => Retire,
    22 => Serve,
    23 => Sign(chains),
    24 => Answer { request, reply, is_yes },
    30 => AwaitExcess { obstacle, is_lazy },
});

impl Command {
    /// Whether a member may say it again, when it cannot tell whether it was done.
    pub(super) fn may_repeat(&self) -> bool {
        !matches!(
            self,
            Self::Recover { .. }
                | Self::Rerun(_)
                | Self::Answer { .. }
                | Self::CompareAndSet { .. }
                | Self::Erase { .. }
                | Self::Archive { .. }
        )
    }

    /// Whether it is taken while a commit has no room. The others would only add to that commit,
    /// and their senders can come again. What takes authority away holds at once.
    fn waits_for_room(&self) -> bool {
        !matches!(
            self,
            Self::Recover { .. }
                | Self::Rerun(_)
                | Self::Answer { .. }
                | Self::CompareAndSet { .. }
                | Self::LogIssued(_)
                | Self::KeepIssued(_)
                | Self::Sign(_)
                | Self::Erase { .. }
                | Self::Retain(_)
                | Self::Archive { .. }
        )
    }
}

/// What the engine takes from a node's settings.
pub struct Settings {
    pub peers: Vec<Peer>,
    pub trust: Vec<(Identity, Pattern)>,
    /// What the settings file gives and has lost.
    pub listing: Option<Listing>,
    pub max_log_bytes: Option<u64>,
}
wire_struct!(Settings { peers, trust, listing, max_log_bytes });

impl Settings {
    pub fn new(config: &Config, listing: Option<Listing>) -> Self {
        let peers = config.peers.iter().map(|(_, peer)| peer.clone()).collect();
        Self { peers, trust: config.trust.clone(), listing, max_log_bytes: config.max_log_size }
    }
}

impl Engine {
    pub(super) fn execute(&mut self, command: Command, responder: Responder) -> Result {
        let Self { core, outbound, inbound, .. } = self;
        if let Some(error) = core.room.gone().filter(|_| !command.waits_for_room()) {
            responder.send(Output::NoRoom(error.clone()));
            return Ok(());
        }
        let respond = match command {
            Command::Read | Command::Retire | Command::Drain | Command::SetAlarm(_) => {
                Deferred::RespondAnyway
            }
            Command::Sync | Command::Tell { .. } => Deferred::RespondUnlessFull,
            Command::Erase { .. } => Deferred::Removed,
            _ => Deferred::Respond,
        };
        let mut output = Output::Done(());
        match command {
            Command::Sync => {}
            Command::Read => output = Some(core.log.reader()).into(),
            // A head covers only what is durable, and archiving needs all effects to have been had.
            Command::Head { from, size } => {
                core.defer(Deferred::Head { from, size, responder });
                return Ok(());
            }
            Command::AwaitExcess { obstacle, is_lazy } => {
                let alarm = core.await_excess(obstacle, is_lazy);
                self.look_at_room()?;
                self.core.defer(Deferred::RespondAnyway(responder, alarm.into()));
                return Ok(());
            }
            Command::Archive { part, digest, summary_bytes } => {
                if let Err(error) = core.setup.storage.check_room(summary_bytes) {
                    responder.send(Output::NoRoom(error));
                    return Ok(());
                }
                core.defer(Deferred::Archive { part, digest, responder });
                return Ok(());
            }
            Command::Connect(peer) => {
                outbound.set_address(core, peer.identity(), peer.addresses());
                outbound.pin(core, peer.identity());
            }
            Command::Configure(Settings { peers, trust, listing, max_log_bytes }) => {
                core.setup.max_log_bytes = max_log_bytes;
                self.log_listing(listing);
                self.set_addresses(&peers);
                self.core.drop_alarm();
                self.set_roots(trust)?;
                self.look_at_room()?;
                self.members.tell_configured();
                output = self.logged_trust().into();
            }
            Command::Retire => {
                core.setup.is_retiring = true;
                inbound.recheck_all();
                self.scheduler.retire_member(core, core.setup.service.id);
            }
            Command::Serve => self.serve_for_members()?,
            Command::Sign(chains) => {
                let chains = Vec::from_iter(chains.into_iter().map(|chain| chain.0));
                let signed = sign(&core.setup.key, &chains);
                let own = core.ledger.identity();
                let handed = signed.iter().filter(|chain| chain.terms().holder != own);
                let issued =
                    Issued::split(handed.map(|chain| (chain.terms().holder, chain.clone())));
                if !issued.is_empty() {
                    let batch = |issued| Batch { issued, addresses: Vec::new(), names: Vec::new() };
                    outbound.log_issued(core, issued.into_iter().map(batch).collect())?;
                }
                output = Vec::from_iter(signed.into_iter().map(LoneChain)).into();
            }
            Command::Drain => {
                core.setup.is_draining = true;
                inbound.recheck_all();
                self.scheduler.hand_back_own(core);
            }
            Command::Recover { keeps_grants } => self.recover(keeps_grants)?,
            Command::Rerun(request) => {
                let is_serving = self.is_serving();
                return self.scheduler.rerun(&mut self.core, request, is_serving, responder);
            }
            Command::Answer { .. } if !core.setup.serves || core.is_halted() => {
                output = Output::Invalid("this node is not serving, so it cannot answer".into());
            }
            Command::Answer { request, reply, is_yes } => {
                output = self.scheduler.answer(core, request, &reply, is_yes).into();
            }
            Command::TellEndings { session, entry } => {
                inbound.look_up_endings(core, session, entry)?
            }
            Command::CompareAndSet { .. } if core.is_halted() => {
                let reason = "this log was restored or cloned; run `sealwire log recover`";
                output = Output::Invalid(reason.into());
            }
            Command::CompareAndSet { name, expected, value, ttl_ms } => {
                let ttl = Duration::from_millis(ttl_ms);
                output = core.compare_and_set(name, expected, value, ttl)?.into();
            }
            Command::LogIssued(batches) => {
                for name in batches.iter().flat_map(|batch| &batch.names) {
                    core.note_name(name.clone());
                }
                outbound.log_issued(core, batches)?;
            }
            Command::KeepIssued(all) => {
                for issued in all {
                    core.record(Event::Issued(Box::new(issued)));
                }
            }
            Command::Tell { plan, searched, notified } => {
                for peer in notified {
                    outbound.keep_address(core, peer.identity(), peer.addresses().to_vec());
                }
                let revoked = plan.revoked();
                inbound.note_planned(&revoked);
                outbound.tell_of(core, plan, searched)?;
                self.enforce_revocations(&[revoked.target])?;
            }
            Command::Erase { envelopes, notes } => output = core.erase(envelopes, notes)?,
            Command::Retain(from) => {
                core.record(Event::Retained { from });
            }
            Command::SetAlarm(time) => output = core.set_alarm(time).into(),
            Command::Witness { peer, session, offered } => {
                inbound.witness(core, peer, session, offered)?;
            }
        }
        self.core.defer(respond(responder, output));
        Ok(())
    }

    pub(super) fn log_listing(&mut self, listing: Option<Listing>) {
        if let Some(Listing { roots, removed }) = listing
            && (roots != self.core.ledger.listed_roots() || !removed.is_empty())
        {
            self.core.record(Event::Listed { roots, removed });
        }
    }

    pub(super) fn set_addresses(&mut self, peers: &[Peer]) {
        self.core.setup.witnessing.named = peers.iter().map(Peer::identity).collect();
        self.inbound.recheck_all();
        for peer in peers {
            self.outbound.set_address(&mut self.core, peer.identity(), peer.addresses());
        }
    }

    pub(super) fn set_roots(&mut self, mut roots: Vec<(Identity, Pattern)>) -> Result {
        let awaited = self.core.ledger.awaited_roots().iter().filter(|it| *it.1 > self.core.now);
        roots.extend(awaited.map(|(root, _)| root.clone()).chain(self.roots_in_code()));
        roots.sort_unstable();
        roots.dedup();
        if roots == self.core.ledger.policy().roots() {
            return Ok(());
        }
        self.core.record(Event::Trusted { roots });
        self.inbound.recheck_all();
        self.scheduler.stop_unauthorized(&mut self.core)?;
        self.route()
    }

    /// Begins a new log id. The engine then starts afresh, since all that it had in hand is void.
    fn recover(&mut self, keeps_grants: bool) -> Result {
        self.seal_all()?;
        self.core.refund()?;
        self.halt();
        // A node that runs on was not restored again, so keeping grants amends the last restore.
        let is_new_restore = !keeps_grants || self.core.ledger.rolled_back().is_some();
        for event in
            recovery(self.core.ledger.identity(), is_new_restore, keeps_grants, self.core.now)
        {
            self.core.record(event);
        }
        self.core.is_spent = true;
        Ok(())
    }
}
