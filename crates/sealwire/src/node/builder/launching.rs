//! From a builder to a running node: one that has its log, or a member of the one that has.

use std::sync::{Arc, OnceLock};

use sealwire_proto::capability::PatternMap;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::member::MemberId;
use sealwire_proto::{Keypair, Pattern};
use tokio::sync::mpsc::unbounded_channel;

use super::{NodeBuilder, Prepared};
use crate::engine::queue::Queue;
use crate::engine::{Query, Service};
use crate::issuer::Signer;
use crate::model::runtime::blocking;
use crate::node::Core;
use crate::node::handler::start_dispatchers;
use crate::node::membership::{Duties, Process, Remote};
use crate::node::revocation::record::keep_logging_issued;
use crate::node::status::keep_watching_standing;
use crate::{Config, Error, Handler, Issuer, Node, Result, State};

/// Enough that a handler which does block seldom shares one with another task.
const DISPATCHERS: usize = 64;

impl NodeBuilder {
    /// Returns once it has the log, or has joined the process that has. Until then it fails as
    /// `Stopped` once `give_up` completes.
    pub(crate) async fn launch(
        mut self,
        prepared: Prepared,
        duties: Duties,
        give_up: impl Future<Output = ()>,
    ) -> Result<Node> {
        let Prepared { turn, handlers, meters, is_pooled, .. } = prepared;
        let builder = self.clone();
        let key;
        if self.options.member_of.is_some() {
            key = blocking(move || builder.own_key()).await?;
        } else {
            (key, self.storage) = blocking(move || builder.find_log()).await?;
        }
        let file = self.read_file()?;
        let config = self.overlay(file.clone())?;
        if config.relays.grant.is_some() && config.relays.urls.is_empty() && self.options.serves() {
            return Err(Error::Invalid("relay_grant: it needs a `relay` to be shown to".into()));
        }
        let queue = Arc::new(Queue::default());
        self.queues.iter().for_each(|queues| queues.lock().push(queue.clone()));
        let remote = self.remote(&key, &config)?;
        let (signer, spool) = match &remote {
            Some(remote) => (remote.signer(queue.clone()), None),
            None => (Signer::Key(key.clone()), Some(self.spool.clone())),
        };
        let issuer = Issuer::with_signer(signer, config.peers.clone(), self.clock.clone(), spool);
        let service = self.service(&handlers, &file)?;
        let is_described = !service.descriptions.is_empty();
        let is_in_postgres = self.is_in_postgres(&config);
        let node = Node { core: Arc::new(Core::new(self, file, issuer, queue)), _owner: None };

        let (dispatchers, jobs) = (0..=DISPATCHERS).map(|_| unbounded_channel()).unzip();
        let is_remote = remote.is_some();
        let process = Process {
            node: node.clone(),
            key,
            service,
            dispatchers,
            meters,
            remote,
            relays: config.relays,
            is_in_postgres,
            is_pooled,
            duties,
            runtime: tokio::runtime::Handle::current(),
        };
        let upkeep = tokio::select! {
            biased;
            started = process.start(turn) => started?,
            () = give_up => return Err(Error::Stopped),
        };
        let node = node.into_owner();
        let handlers: Arc<PatternMap<Handler>> = Arc::new(handlers.into_iter().collect());
        start_dispatchers(&node, &handlers, jobs);
        if !is_remote {
            tokio::spawn(node.borrowed().keep_reading_settings());
        }
        if !node.core.builder.is_command && !is_remote {
            tokio::spawn(keep_logging_issued(node.borrowed()));
        }
        if !node.core.builder.is_command {
            tokio::spawn(keep_watching_standing(node.issuer().clone(), node.core.queue.clone()));
        }
        if is_described && !node.has_log() {
            // It is answered after the descriptions have been heard.
            drop(node.queue().query::<State>(Query::State).await);
        }
        upkeep.await;
        Ok(node)
    }

    fn service(&self, handlers: &[(Pattern, Handler)], file: &Config) -> Result<Service> {
        let is_served =
            |(pattern, _): &&(Pattern, _)| self.options.serves() || pattern.is_built_in();
        let handlers = handlers.iter().filter(is_served);
        let in_code = self.overlay(Config { trust: Vec::new(), ..file.clone() })?.trust;
        // Callers pin that a handler has none, too.
        let own = handlers.clone().filter(|(pattern, _)| !pattern.is_built_in());
        let descriptions = own.map(|(pattern, handler)| match &handler.description {
            Some(description) => Ok((pattern.clone(), description.to_json(pattern)?)),
            None => Ok((pattern.clone(), "{}".into())),
        });
        Ok(Service {
            descriptions: descriptions.collect::<Result<_>>()?,
            id: MemberId(rand::random()),
            handlers: handlers.map(|(pattern, it)| (pattern.clone(), it.options)).collect(),
            handlers_at_once: self.options.handlers_at_once(),
            handlers_per_task: self.options.handlers_per_task(),
            roots: if self.options.serves() { in_code } else { Vec::new() },
        })
    }

    /// Finds the mistakes that need no answer from the service.
    fn remote(&self, key: &Keypair, config: &Config) -> Result<Option<Remote>> {
        let Some((service, grant)) = &self.options.member_of else { return Ok(None) };
        let service = config.peers.resolve(service)?;
        let (terms, own) = (grant.terms(), key.identity());
        let problem = if terms.member.is_none() {
            "that is no member grant; have the service issue one with `sealwire grant --member`"
                .into()
        } else if terms.holder != own {
            format!("that member grant is for {}, and this process's key is {own}", terms.holder)
        } else if terms.issuer != service.identity() {
            format!("that member grant is from {}, not from {}", terms.issuer, service.identity())
        } else if service.addresses().is_empty() {
            "a member dials its service, so name that with its address, as in ID@host:port".into()
        } else {
            let count_secret = Arc::new(OnceLock::new());
            return Ok(Some(Remote { service, grant: grant.chain().clone(), count_secret }));
        };
        Err(Error::Invalid(problem))
    }
}

impl Remote {
    fn signer(&self, queue: Arc<Queue>) -> Signer {
        let notary = move |chains| Queue::block_on(queue.sign(chains));
        let (identity, count_secret) = (self.service.identity(), self.count_secret.clone());
        Signer::Service { identity, count_secret, notary: Box::new(notary) }
    }
}
