//! What an engine is started with.

use std::sync::Arc;

use sealwire_log::Storage;
use sealwire_proto::Keypair;
use sealwire_proto::capability::PatternMap;
use sealwire_proto::revocation::Revoked;
use tokio::sync::mpsc::UnboundedSender;

use super::inbound::Witnessing;
use super::job::{HandlerOptions, Job};
use super::session::SessionRequest;
use crate::Peer;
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
    /// `None` for a node that only calls, and leaves received requests to a later start.
    pub service: Option<Service>,
    pub sessions: UnboundedSender<SessionRequest>,
    /// Revocations to pass on, once someone has searched the log for where to. See [`Command::Tell`](super::Command::Tell).
    pub forwards: UnboundedSender<Revoked>,
    /// Grants that this identity has issued, and that are not in the log yet.
    pub spool: Arc<Spool>,
    /// Kept here, so that a shutdown outlasts the engine that it began with.
    pub is_draining: bool,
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
    pub handlers: PatternMap<HandlerOptions>,
    pub handlers_at_once: usize,
    pub handlers_per_task: usize,
}
