//! What an engine is started with.

use std::net::SocketAddr;
use std::sync::Arc;

use sealwire_log::Storage;
use sealwire_proto::extension::Extensions;
use sealwire_proto::member::{Member, MemberId, Offer, Role};
use sealwire_proto::revocation::Revoked;
use sealwire_proto::{Identity, Keypair, Pattern};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::inbound::Witnessing;
use super::job::{HandlerOptions, Job};
use super::session::SessionRequest;
use crate::Peer;
use crate::directory::roll::Roll;
use crate::directory::stamp::Stamp;
use crate::issuer::spool::Spool;
use crate::model::clock::Clock;
use crate::model::meters::Meters;

/// What an engine needs to start, and to start again after its log has failed.
#[derive(Clone)]
pub struct Setup {
    pub key: Keypair,
    pub storage: Storage,
    pub clock: Clock,
    pub meters: Arc<Meters>,
    /// This process. A node that only calls has the built-in handlers, for when a member joins it.
    pub service: Service,
    /// Otherwise it only calls, and leaves received requests to a later start.
    pub serves: bool,
    /// Whether it was a member until now, so that its handlers may be running.
    pub resumes: bool,
    /// Whether it gives the log up when another process has taken that, and becomes a member.
    pub is_pooled: bool,
    /// Where the others of its pool reach it.
    pub announced: Option<SocketAddr>,
    pub roll: Arc<dyn Roll>,
    /// Told when a member has changed the settings.
    pub configured: Arc<Notify>,
    pub sessions: UnboundedSender<SessionRequest>,
    /// Revocations to pass on, once someone has searched the log for where to. See [`Command::Tell`](super::Command::Tell).
    pub forwards: UnboundedSender<Revoked>,
    /// Grants that this identity has issued, and that are not in the log yet.
    pub spool: Arc<Spool>,
    /// Kept here, so that a shutdown outlasts the engine that it began with.
    pub is_draining: bool,
    /// The same for its first step, in which only this process's handlers take no more.
    pub is_retiring: bool,
    pub max_log_bytes: Option<u64>,
    pub stamp: Option<Stamp>,
    pub witnesses: Vec<Peer>,
    pub witnessing: Witnessing,
    /// Each starts its jobs in order. A task keeps to one.
    /// Tasks are spread over all but the last, which takes the jobs of inline handlers.
    pub dispatchers: Vec<UnboundedSender<Vec<Job>>>,
}

#[derive(Clone)]
pub struct Service {
    pub id: MemberId,
    pub handlers: Vec<(Pattern, HandlerOptions)>,
    /// As JSON, for those that have one.
    pub descriptions: Vec<(Pattern, String)>,
    pub handlers_at_once: usize,
    pub handlers_per_task: usize,
    /// Those that the program's code trusts.
    pub roots: Vec<(Identity, Pattern)>,
}

impl Service {
    pub fn member(&self, role: Role) -> Member {
        let offer = |(pattern, options): &(Pattern, HandlerOptions)| Offer {
            pattern: pattern.clone(),
            idempotent: options.idempotent,
            serial: options.serial,
        };
        Member {
            id: self.id,
            role,
            process: sealwire_os::process::name(),
            handlers: self.handlers.iter().map(offer).collect(),
            roots: self.roots.clone(),
            grant: None,
            unknown: Extensions::NONE,
        }
    }
}
