//! The gateway: shows clients only what a person approved, and calls hosts in a principal's name.

mod call;
mod caller;
mod confirm;
pub(crate) mod conversation;
mod lists;
mod marks;
pub(crate) mod offers;
mod quota;
mod relay;
mod resolve;
mod retry;
mod sign_in;
mod state;
mod subscriptions;
mod unmatched;
pub(crate) mod view;
mod waiting;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::record::Event;
use sealwire::{Digest, Directory, Node, Peer, Result, Time};
use tokio::sync::{broadcast, watch};

use crate::limits::{FILE_POLL_INTERVAL, QUEUE_MESSAGES_MAX};
use crate::names::LISTS;
use crate::rpc::{self, Answer, Fault, Object, Outlet, Owned};
use crate::{Files, Guest, config, invalid};
use caller::Caller;
use conversation::Conversation;
use offers::Reach;
use view::{Settings, View};

/// The register that says that this directory keeps its own copy of approvals. From then on a missing
/// copy approves nothing, and does not pass for a directory of version 1.
const KEEPS_APPROVALS: &str = "mcp/approvals";

/// A handle to a running gateway. [`front`](crate::front) connects clients to it.
/// The guest is the client whose folder and environment its calls' servers get.
#[derive(Clone)]
pub struct Gateway(Arc<Inner>, Option<Arc<Guest>>);

struct Inner {
    node: Node,
    files: Files,
    /// Seals `requestState`, unless gateways share a key.
    own_secret: Digest,
    /// The host of the servers that name none.
    local: Peer,
    current: Mutex<Current>,
    /// What each server offers. Changed only while `current` is held.
    reach: watch::Sender<BTreeMap<String, Reach>>,
    /// Says that a client has come, for which a server that is down may start.
    arrived: watch::Sender<()>,
    /// Says that there is a new view.
    rebuilt: watch::Sender<()>,
    /// The names of lists that may have changed.
    changes: broadcast::Sender<&'static str>,
    notices: broadcast::Sender<String>,
    links: resolve::Links,
    callers: Mutex<HashMap<String, Arc<Caller>>>,
    /// Calls that wait for a client's answer, by their state's nonce.
    parked: Mutex<HashMap<String, relay::Parked>>,
    waiting: Mutex<waiting::Waiting>,
    /// What was said of the latest marked results, newest first.
    marks: Mutex<VecDeque<(Time, String)>>,
}

struct Current {
    view: Arc<View>,
    watchers: BTreeMap<String, (config::Server, Owned)>,
    /// `None` once the gateway has stopped.
    file_watcher: Option<Owned>,
}

/// A request of 2026-07-28 whose form has been checked.
pub(crate) struct Request {
    pub principal: Arc<str>,
    /// `None` over HTTP with no session.
    pub conversation: Option<Arc<Conversation>>,
    pub method: String,
    pub params: Object,
}

impl Gateway {
    /// Serves the servers of `directory` through its `node`. Those that name no host are at `local`.
    pub async fn start(node: Node, directory: &Directory, local: Peer) -> Result<Self> {
        let files = Files::new(directory.path());
        if node.register(KEEPS_APPROVALS).await?.is_none() {
            let second = node.reader().await?.scan(1).next().transpose()?;
            if second.is_some_and(|(_, entry)| !matches!(entry.event(), Event::Rules { .. })) {
                files.carry_approvals_over()?;
            }
            // Whatever it finds there says the same.
            let _ = node.compare_and_set(KEEPS_APPROVALS, None, "kept", Duration::MAX).await?;
        }
        let own_secret = Digest::of(&[b"sealwire mcp secret\0", directory.key()?.seed()]);
        let settings = Settings::read(&files, own_secret);
        settings.problem.as_ref().map_or(Ok(()), |problem| Err(invalid(problem)))?;
        let view = Arc::new(View::new(Arc::new(settings), &BTreeMap::new()));
        let inner = Inner {
            node,
            files,
            own_secret,
            local,
            current: Mutex::new(Current { view, watchers: BTreeMap::new(), file_watcher: None }),
            reach: watch::channel(BTreeMap::new()).0,
            arrived: watch::channel(()).0,
            rebuilt: watch::channel(()).0,
            changes: broadcast::channel(QUEUE_MESSAGES_MAX).0,
            notices: broadcast::channel(QUEUE_MESSAGES_MAX).0,
            links: Default::default(),
            callers: Mutex::default(),
            parked: Mutex::default(),
            waiting: Mutex::default(),
            marks: Mutex::default(),
        };
        let gateway = Self(Arc::new(inner), None);
        let idle = gateway.clone();
        let mut current = gateway.0.current.lock();
        current.file_watcher = Some(Owned::spawn(async move {
            loop {
                tokio::time::sleep(FILE_POLL_INTERVAL).await;
                idle.view().ok();
            }
        }));
        let settings = current.view.settings.clone();
        gateway.adopt(&mut current, settings);
        drop(current);
        Ok(gateway)
    }

    /// A handle for a client that is [attached](crate::Host::attach) to the local host.
    pub fn for_client(&self, guest: Guest) -> Self {
        self.0.arrived.send_replace(());
        Self(self.0.clone(), Some(Arc::new(guest)))
    }

    /// `None` for a caller over HTTP, which has no folder or environment here.
    fn guest(&self) -> Option<&Guest> {
        self.1.as_deref()
    }

    pub fn node(&self) -> &Node {
        &self.0.node
    }

    fn now(&self) -> Time {
        self.0.node.issuer().now()
    }

    /// Ends what it does in the background. Until then it keeps its node running.
    pub fn stop(&self) {
        let mut current = self.0.current.lock();
        current.file_watcher = None;
        current.watchers = BTreeMap::new();
        self.0.parked.lock().clear();
    }

    /// What the operator should know now, and a stream of what they should know later: tools that are
    /// withheld, with their diffs, and servers that are down. All of it is safe to print.
    pub fn notices(&self) -> (Vec<String>, broadcast::Receiver<String>) {
        let current = self.0.current.lock();
        (current.view.notices.clone(), self.0.notices.subscribe())
    }

    pub(crate) async fn handle(&self, request: Request, out: &Outlet) -> Answer {
        match request.method.as_str() {
            "tools/call" | "prompts/get" | "resources/read" | "completion/complete" => {
                self.call(request, out).await
            }
            // Boxed, or every call would allocate and move the largest of these.
            "server/discover" => Box::pin(self.discover(&request.principal)).await,
            "subscriptions/listen" => Box::pin(self.listen(request, out)).await,
            method => match LISTS.iter().find(|list| list.method == method) {
                Some(list) => Box::pin(self.list(list, &request)).await,
                None => Err(Fault::new(rpc::METHOD_NOT_FOUND, "method not found")),
            },
        }
    }

    /// What holds now, by a look at the files. While one cannot be read, nothing is served.
    pub(crate) fn view(&self) -> Result<Arc<View>> {
        let settings = self.0.current.lock().view.settings.clone();
        if settings.is_stale() {
            let mut current = self.0.current.lock();
            self.adopt(&mut current, Arc::new(Settings::read(&self.0.files, self.0.own_secret)));
            LISTS[..3].iter().for_each(|list| drop(self.0.changes.send(list.feature)));
        }
        self.last_view()
    }

    /// What held at the last look. A front looks as each message arrives, so an approval that was
    /// withdrawn before a request never serves it.
    fn last_view(&self) -> Result<Arc<View>> {
        let view = self.0.current.lock().view.clone();
        view.settings.problem.clone().map_or(Ok(view), |problem| Err(invalid(problem)))
    }

    /// Returns once the settings can be read and `holds` is true of them.
    pub(crate) async fn until(&self, holds: impl Fn(&config::Config) -> bool) {
        let holds = || self.last_view().is_ok_and(|view| holds(&view.settings.config));
        let mut rebuilt = self.0.rebuilt.subscribe();
        while !holds() && rebuilt.changed().await.is_ok() {}
    }

    fn adopt(&self, current: &mut Current, settings: Arc<Settings>) {
        if settings.problem.is_none() && current.file_watcher.is_some() {
            let servers = &settings.config.servers;
            current.watchers.retain(|name, (watched, _)| servers.get(name) == Some(watched));
            self.0.reach.send_modify(|reach| {
                reach.retain(|name, _| current.watchers.contains_key(name));
                for (name, server) in servers {
                    current.watchers.entry(name.clone()).or_insert_with(|| {
                        reach.insert(name.clone(), Reach::Starting);
                        (server.clone(), Owned::spawn(self.clone().watch(name.clone())))
                    });
                }
            });
        }
        self.rebuild(current, settings);
    }

    fn rebuild(&self, current: &mut Current, settings: Arc<Settings>) {
        let view = Arc::new(View::new(settings, &self.0.reach.borrow()));
        let told: HashSet<_> = current.view.notices.iter().collect();
        for notice in view.notices.iter().filter(|notice| !told.contains(notice)) {
            self.0.notices.send(notice.clone()).ok();
        }
        current.view = view;
        self.0.rebuilt.send_replace(());
    }
}
