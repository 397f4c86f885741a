//! Taking the log: opening it, listening, and starting the engine.

use std::net::SocketAddr;
use std::sync::Arc;

use sealwire_log::LogError;
use tokio::sync::mpsc::unbounded_channel;

use super::Process;
use super::hosting::host_all;
use crate::directory::lock::DirectoryLock;
use crate::engine::proxy::Proxy;
use crate::engine::{Engine, Settings, Setup, Witnessing};
use crate::model::config::LoggedTrust;
use crate::model::runtime::{bind, resolve};
use crate::net::Network;
use crate::node::revocation::record::keep_passing_on;
use crate::{Config, Error, Result, Role};

/// Where a replica listens for the others if nothing says where.
const ANY_ADDRESS: &str = "0.0.0.0:0";

/// An engine that has started, and has yet to take its first input.
pub struct Tenure {
    pub engine: Engine,
    pub lock: Option<DirectoryLock>,
    pub network: Arc<Network>,
    pub address: Option<SocketAddr>,
}

impl Process {
    /// `proxy` is what has stood in for the engine until now. It blocks.
    pub(super) fn take_log(
        &self,
        lock: Option<DirectoryLock>,
        proxy: Option<&Proxy>,
    ) -> Result<Tenure> {
        let _runtime = self.runtime.enter();
        let core = &self.node.core;
        let builder = &core.builder;
        let serves = builder.options.serves();
        let (log, ledger) = builder.open_log(self.key.identity())?;
        // The settings may have changed while it waited.
        let mut file = builder.read_file()?;
        let written = file.clone();
        let mut listing = None;
        // A replica's file was applied when it started, and a later one's may have replaced it.
        let applies_file = serves && self.node.role() != Some(Role::Replica);
        if serves && !applies_file {
            file.trust = ledger.listed_roots().to_vec();
        }
        if applies_file {
            let logged = LoggedTrust::of(&ledger);
            logged.correct_and_warn(&mut file);
            listing = Some(builder.listing(&file, &logged, Vec::new())?);
        }
        let config = builder.overlay(file.clone())?;
        let witnesses = config.resolve_witnesses()?;
        if witnesses.iter().any(|witness| witness.identity() == self.key.identity()) {
            return Err(Error::Invalid("a node cannot be its own witness; name another".into()));
        }

        let (joining, joiners) = unbounded_channel();
        let (sessions, session_requests) = unbounded_channel();
        let (forwards, asked_to_forward) = unbounded_channel();
        let network = Network::new(&self.key, builder.fabric.clone(), core.queue.clone(), joining);
        let mut setup = Setup {
            key: self.key.clone(),
            storage: builder.storage.clone(),
            clock: builder.clock.clone(),
            meters: self.meters.clone(),
            service: self.service.clone(),
            serves,
            resumes: false,
            is_pooled: self.is_pooled,
            roll: Arc::new(builder.directory.clone()),
            configured: core.configured.clone(),
            sessions,
            forwards,
            spool: builder.spool.clone(),
            is_draining: false,
            is_retiring: false,
            max_log_bytes: config.max_log_size,
            stamp: builder.stamp()?,
            witnesses,
            witnessing: Witnessing::default(),
            dispatchers: self.dispatchers.clone(),
            announced: None,
        };
        proxy.inspect(|proxy| proxy.prepare(&mut setup));
        let start = || {
            network.configure_relays(&config.relays)?;
            let address = self.listen(&network, &config)?;
            setup.announced = address.filter(|_| self.is_pooled);
            let engine = Engine::start(setup, log, ledger, Some(Settings::new(&config, listing)))?;
            if serves {
                network.host_at_relays(&config.relays)?;
            }
            let logged = engine.logged_trust();
            if let Some(directory) =
                builder.directory.as_ref().filter(|_| applies_file && !engine.is_stuck())
            {
                directory.note_applied_roots(&logged.listed)?;
                if !logged.is_known_to(&written) {
                    directory.correct_config(&logged);
                }
            }
            Ok::<_, Error>((engine, address, logged))
        };
        let (engine, address, logged) = start().inspect_err(|_| network.close())?;
        if serves {
            logged.correct(&mut file);
        }
        *self.node.issuer().aliases().write() = config.peers;
        // A change of the settings that is under way will put its own there.
        if let Ok(mut known) = core.file.try_lock() {
            *known = file;
        }
        tokio::spawn(network.clone().open_sessions(session_requests));
        tokio::spawn(keep_passing_on(self.node.clone(), asked_to_forward));
        tokio::spawn(host_all(self.node.clone(), joiners));
        Ok(Tenure { engine, lock, network, address })
    }

    /// Where its settings say. A member whose settings name no port keeps the one that callers know.
    fn listen(&self, network: &Arc<Network>, config: &Config) -> Result<Option<SocketAddr>> {
        let builder = &self.node.core.builder;
        let for_replicas = self.is_pooled && !builder.is_command;
        let own = config.listen.as_deref().filter(|_| builder.options.serves());
        let own = own.or(for_replicas.then_some(ANY_ADDRESS));
        let known = self.node.address().filter(|_| self.node.role() == Some(Role::Local));
        let names_port = own.is_some_and(|own| resolve(own).map_or(true, |own| own.port() != 0));
        let known = known.filter(|_| !names_port).map(|known| known.to_string());
        let Some(address) = known.as_deref().or(own) else { return Ok(None) };
        listen_at(network, address).map(Some)
    }
}

/// It blocks.
pub fn listen_at(network: &Arc<Network>, address: &str) -> Result<SocketAddr> {
    bind(address, |address| network.listen(address))
        .map_err(Error::io(format!("listen on {address}")))
}

/// Whether taking the log failed only because another process has it.
pub fn is_occupied(error: &Error) -> bool {
    matches!(error, Error::Log(LogError::ActiveElsewhere))
}
