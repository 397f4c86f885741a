//! Learning from hosts what their servers offer, and when that changes.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use sealwire::{Digest, Error, Peer, Result, Task};
use tokio::time::{Instant, sleep, timeout};

use super::Gateway;
use super::relay::Running;
use super::view::{Settings, View};
use crate::binding::{Catalog, DESCRIBE, WATCH};
use crate::descriptor::visible;
use crate::limits::*;
use crate::lock::Publisher;
use crate::names::LISTS;
use crate::schema::Pinned;
use crate::{Kind, invalid};

#[derive(Clone)]
pub enum Reach {
    Starting,
    Up(Arc<Offer>),
    /// With the reason, which is safe to print.
    Down(String),
}

pub struct Offer {
    digest: Digest,
    pub publisher: Publisher,
    pub pinned: Vec<Arc<Pinned>>,
    /// Why each of the others cannot be pinned.
    pub unreadable: Vec<String>,
}

const SLOW: &str = "it is slow to start, and is still being waited for";

impl Reach {
    pub fn is_starting(&self) -> bool {
        matches!(self, Self::Starting) || self.is_slow()
    }

    fn is_slow(&self) -> bool {
        matches!(self, Self::Down(why) if why == SLOW)
    }

    fn pins(&self, kind: Kind) -> HashSet<Digest> {
        let Self::Up(offer) = self else { return HashSet::new() };
        let of_kind = offer.pinned.iter().filter(|one| one.kind == kind);
        of_kind.map(|one| one.descriptor.unordered_pin()).collect()
    }
}

impl From<Catalog> for Offer {
    fn from(catalog: Catalog) -> Self {
        let digest = catalog.digest();
        let mut pinned = Vec::new();
        let mut unreadable = Vec::new();
        for (kind, text) in catalog.descriptors {
            match Pinned::parse(kind, &text) {
                Ok(one) => pinned.push(Arc::new(one)),
                Err(why) => unreadable.push(visible(&why)),
            }
        }
        Self { digest, publisher: catalog.publisher, pinned, unreadable }
    }
}

impl Gateway {
    pub(super) fn host(&self, settings: &Settings, server: &str) -> Result<Peer> {
        match settings.config.servers.get(server).and_then(|server| server.host.as_ref()) {
            Some(host) => self.0.node.resolve(host),
            None => Ok(self.0.local.clone()),
        }
    }

    /// Fails soon if a host is away, where a call would wait for it and might run long afterwards.
    pub(super) async fn connect(&self, host: &Peer) -> Result<()> {
        let is_host = |peer: &sealwire::ConnectedPeer| peer.identity == host.identity();
        if *host == self.0.local || self.0.node.connected_peers().iter().any(is_host) {
            return Ok(());
        }
        self.0.node.connect(host, DIAL_TIMEOUT).await
    }

    /// A server's host, and the task in which the gateway speaks to it in its own name.
    pub(super) async fn own_task(&self, server: &str) -> Result<(Peer, Task)> {
        let settings = self.view()?.settings.clone();
        let host = self.host(&settings, server)?;
        self.connect(&host).await?;
        let mut task = self.0.node.task(crate::OWN_TASK).allow(&format!("{server}.server.*"));
        if let Some(grant) = settings.grants.get(server) {
            task = task.under(grant);
        }
        Ok((host, task.open()?))
    }

    /// Follows one server for as long as it is configured.
    pub(super) async fn watch(self, server: String) {
        let mut pause = RETRY_FIRST;
        loop {
            let (started, mut arrived) = (Instant::now(), self.0.arrived.subscribe());
            let ended = self.follow(&server).await;
            if started.elapsed() > 2 * SERVER_TIMEOUT {
                pause = RETRY_FIRST;
            } else if let Err(error) = ended {
                self.set_reach(&server, down(error));
            }
            sleep(RETRY_FIRST).await;
            timeout(pause - RETRY_FIRST, arrived.changed()).await.ok();
            pause = RETRY_LONGEST.min(2 * pause);
        }
    }

    async fn follow(&self, server: &str) -> Result<()> {
        let (host, task) = self.own_task(server).await?;
        let changes = task.stream(host, &format!("{server}.{WATCH}"), &()).timeout(CALL_TIMEOUT);
        let mut changes = Running::new(changes);
        while let (payload, false) = changes.next().await? {
            let feature: String =
                payload.decode().ok_or_else(|| invalid("its host sent no name"))??;
            let told = self.refresh(server).await?;
            let announced =
                LISTS.iter().find(|list| list.feature == feature && !told.contains(&list.feature));
            announced.inspect(|list| drop(self.0.changes.send(list.feature)));
        }
        Ok(())
    }

    /// Asks anew what a server offers. Returns the lists that clients were told have changed.
    pub(super) async fn refresh(&self, server: &str) -> Result<Vec<&'static str>> {
        let known = match self.0.reach.borrow().get(server) {
            Some(Reach::Up(offer)) => Some(offer.digest),
            _ => None,
        };
        let (host, task) = self.own_task(server).await?;
        let catalog =
            task.call::<Option<Catalog>>(host, &format!("{server}.{DESCRIBE}"), &known).await?;
        let offer = catalog.map(|catalog| Reach::Up(Arc::new(catalog.into())));
        Ok(offer.map(|offer| self.set_reach(server, offer)).unwrap_or_default())
    }

    fn set_reach(&self, server: &str, new: Reach) -> Vec<&'static str> {
        let mut current = self.0.current.lock();
        let mut changed = Vec::new();
        self.0.reach.send_modify(|reach| {
            let Some(old) = reach.get_mut(server) else { return };
            // Clients were shown what a slow server is approved for, which it may not offer.
            let is_changed = |kind| old.is_slow() || old.pins(kind) != new.pins(kind);
            let lists = LISTS.iter().filter(|list| is_changed(list.kind));
            changed.extend(lists.map(|list| list.feature));
            *old = new;
        });
        let settings = current.view.settings.clone();
        self.rebuild(&mut current, settings);
        changed.dedup();
        changed.iter().for_each(|feature| drop(self.0.changes.send(feature)));
        changed
    }

    /// The view once every server has started or failed to, or `wait_max` has run out.
    pub(crate) async fn started_view(&self, wait_max: std::time::Duration) -> Result<Arc<View>> {
        self.view()?;
        let mut reach = self.0.reach.subscribe();
        let started = reach.wait_for(|all| !all.values().any(|one| matches!(one, Reach::Starting)));
        // A start that fails meanwhile may have begun before this client came.
        let was_starting = self.reach().values().any(|one| matches!(one, Reach::Starting));
        let started = join(self.retry_down(), async {
            drop(started.await);
            if was_starting {
                self.retry_down().await;
            }
        });
        if timeout(wait_max, started).await.is_err() {
            let all = self.reach();
            // So that it is waited for only once.
            self.guest().inspect(|guest| all.keys().for_each(|one| guest.note_tried(one.clone())));
            for (server, _) in all.iter().filter(|(_, one)| matches!(one, Reach::Starting)) {
                self.set_reach(server, Reach::Down(SLOW.into()));
            }
        }
        self.view()
    }

    /// Returns once `server` has started or failed to.
    pub(super) async fn await_start(&self, server: &str) {
        let mut reach = self.0.reach.subscribe();
        let started = reach.wait_for(|all| !all.get(server).is_some_and(Reach::is_starting));
        timeout(SERVER_TIMEOUT, started).await.ok();
    }

    /// The view after asking each server that is up, and with `all` each that is down, once more.
    pub(crate) async fn fresh_view(
        &self,
        wait_max: std::time::Duration,
        all: bool,
    ) -> Result<Arc<View>> {
        self.view()?;
        let is_asked =
            |one: &Reach| matches!(one, Reach::Up(_)) || (all && matches!(one, Reach::Down(_)));
        let asked = self.reach().into_iter().filter(|(_, one)| is_asked(one)).map(|(server, _)| {
            // It goes on if this stops waiting.
            let gateway = self.clone();
            tokio::spawn(async move { gateway.recheck(&server).await })
        });
        let (_, view) =
            tokio::join!(timeout(wait_max, join_all(asked)), self.started_view(wait_max));
        view.and_then(|_| self.view())
    }

    /// A server that fails this is watched anew, which is what keeps trying it.
    pub(super) async fn recheck(&self, server: &str) {
        if let Err(error) = self.refresh(server).await {
            self.set_reach(server, down(error));
            if let Some((_, watcher)) = self.0.current.lock().watchers.get_mut(server) {
                *watcher = crate::rpc::Owned::spawn(self.clone().watch(server.into()));
            }
        }
    }

    pub(crate) fn reach(&self) -> std::collections::BTreeMap<String, Reach> {
        self.0.reach.borrow().clone()
    }
}

fn down(error: Error) -> Reach {
    Reach::Down(match error {
        Error::Failed(error) => error.to_string(),
        error => error.to_string(),
    })
}
