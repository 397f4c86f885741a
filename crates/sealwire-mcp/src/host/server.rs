//! One process of a server, or one session with it: starting it, telling its era, and reading what it describes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;
use hyper::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::{Mutex, broadcast, watch};
use tokio::time::{Instant, sleep, timeout};

use super::confinement::{Confinement, Starter};
use super::http::status_in;
use super::inbox::Owner;
use super::launch::{Launch, Shared};
use super::link::{Exchange, Link};
use super::listing::{Lister, Listing};
use super::publisher;
use super::roots::{self, Roots};
use crate::binding::Catalog;
use crate::headers::{self, Mirror};
use crate::hide::Hide;
use crate::limits::*;
use crate::names::LISTS;
use crate::oauth::{Bearer, Need};
use crate::rpc::{self, Answer, Fault, Object, Owned};
use crate::{Kind, import, old_era};

#[derive(Clone)]
pub enum Event {
    /// The server's tools, prompts or resources.
    Changed(&'static str),
    /// A notification that a resource was updated.
    Updated(String),
    Stopped,
}

pub struct Server {
    pub name: String,
    pub launch: Arc<Launch>,
    pub roots: Arc<Roots>,
    bearer: Bearer,
    confinement: Arc<Confinement>,
    shared: Arc<Shared>,
    events: broadcast::Sender<Event>,
    /// The last attempt to start it, and when that ended.
    attempt: Mutex<Option<(Started, Instant)>>,
    is_stopped: watch::Sender<bool>,
}

type Started = Result<Arc<Connection>, String>;

/// A server that has started.
pub struct Connection {
    pub link: Arc<Link>,
    is_old: bool,
    /// Its answer to `server/discover`, or the like.
    discovered: Value,
    listers: [Lister; LISTS.len()],
    subscriptions: Mutex<HashMap<String, Weak<Owned>>>,
    pub starter: Arc<Starter>,
    /// The roots that it has had time to act on.
    settled: Mutex<Option<String>>,
    _changes: Owned,
    _cover: Owned,
}

/// Fills in `${NAME}` from the host's environment.
pub fn expand(text: &str) -> Result<String, String> {
    import::expand(text, |name| std::env::var(name).ok()).map_err(|error| error.to_string())
}

impl Server {
    pub fn new(
        name: &str,
        launch: Arc<Launch>,
        bearer: Bearer,
        roots: Arc<Roots>,
        confinement: Arc<Confinement>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            name: name.into(),
            launch,
            roots,
            bearer,
            confinement,
            shared,
            events: broadcast::channel(QUEUE_MESSAGES_MAX).0,
            attempt: Mutex::default(),
            is_stopped: watch::channel(false).0,
        }
    }

    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// Starts the server, or starts it again, unless that has only just failed.
    pub async fn connection(&self) -> Started {
        let mut attempt = self.attempt.lock().await;
        match &*attempt {
            Some((Ok(connection), _)) if connection.starter.is_uncovered() => {
                connection.link.stop().await
            }
            Some((Ok(connection), _)) if connection.link.inbox.end().is_none() => {
                return Ok(connection.clone());
            }
            // The user may have signed in since.
            Some((Err(why), _)) if Need::of(why).is_some() => {}
            Some((Err(why), ended)) if ended.elapsed() < RETRY_FIRST => return Err(why.clone()),
            _ => {}
        }
        let mut is_stopped = self.is_stopped.subscribe();
        let started = tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is| *is) => Err("the server was stopped".into()),
            started = Box::pin(patiently(self.start())) => started.map(Arc::new),
        };
        let started = started.map_err(crate::secrets::mask);
        attempt.insert((started, Instant::now())).0.clone()
    }

    /// Returns once the server works with its roots.
    pub async fn settle(&self) -> Result<(), String> {
        let Some(roots) = self.roots.get() else { return Ok(()) };
        // The second round is for a server that keeps what it was told first.
        for is_last in [false, true] {
            let connection = self.connection().await?;
            let mut settled = connection.settled.lock().await;
            if settled.as_ref() == Some(&roots) {
                break;
            }
            if !self.roots.are_given() {
                connection.link.tell(rpc::notification(roots::CHANGED, &json!({}))).await?;
                if !self.roots.until_given().await && self.roots.has_asked() && !is_last {
                    connection.link.stop().await;
                    continue;
                }
            }
            sleep(roots::SETTLE).await;
            *settled = Some(roots);
            break;
        }
        Ok(())
    }

    async fn start(&self) -> Result<Connection, String> {
        let starter =
            Starter::new(&self.confinement, &self.launch, &self.shared.hidden, &self.roots);
        let starter = Arc::new(starter.await?);
        let open = || {
            self.roots.forget_given();
            let settings = &self.launch.settings;
            Link::open(&self.name, settings, &self.bearer, &starter, self.events.clone())
        };
        let mut link = open()?;
        let (is_old, discovered) = match timeout(PROBE_TIMEOUT, discover(&link)).await {
            Ok(Ok(discovered)) => (false, discovered),
            _ => match old_era::server::shake_hands(&mut link, open).await {
                Ok(discovered) => (true, discovered),
                // It may only have been slow to start.
                Err(why) => (false, discover(&link).await.map_err(|own| likelier_cause(own, why))?),
            },
        };
        let changes = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true});
        let _changes = match is_old {
            true => Owned::spawn(old_era::server::listen(link.clone())),
            false => Owned::spawn(listen(link.clone(), changes)),
        };
        let _cover = Owned::spawn(stop_once_uncovered(starter.clone(), link.clone()));
        let (listers, subscriptions, settled) = Default::default();
        Ok(Connection {
            link,
            is_old,
            discovered,
            listers,
            subscriptions,
            starter,
            settled,
            _changes,
            _cover,
        })
    }

    pub async fn stop(&self) {
        self.is_stopped.send_replace(true);
        self.events.send(Event::Stopped).ok();
        if let Some((Ok(connection), _)) = self.attempt.lock().await.take() {
            connection.link.stop().await;
        }
        self.bearer.finish().await;
    }

    pub fn hide(&self) -> Hide<'_> {
        Hide { server: &self.name, patterns: &self.launch.settings.hide }
    }

    /// One of its lists, as it stood at some time after this was called.
    pub async fn list(&self, on: &Connection, kind: Kind) -> Result<Arc<Listing>, String> {
        let index = LISTS.iter().position(|list| list.kind == kind).ok_or("that has no list")?;
        on.listers[index].list(&LISTS[index], on, self.hide()).await
    }

    /// All that it describes now.
    pub async fn catalog(&self, connection: Arc<Connection>) -> Result<Catalog, String> {
        let discovered = match connection.is_old {
            true => connection.discovered.clone(),
            false => patiently(discover(&connection.link)).await?,
        };
        let instructions = discovered["instructions"].as_str().filter(|text| {
            !text.is_empty() && !self.hide().descriptor(Kind::Instructions, "instructions")
        });
        let instructions = instructions.map(|text| json!({"instructions": text}).to_string());
        let mut descriptors = Vec::from_iter(instructions.map(|text| (Kind::Instructions, text)));
        let listings =
            try_join_all(LISTS.iter().map(|list| self.list(&connection, list.kind))).await?;
        for (list, listing) in LISTS.iter().zip(listings) {
            descriptors.extend(listing.offered.iter().map(|text| (list.kind, text.clone())));
        }
        let publisher =
            publisher::of(&self.launch.settings, &discovered["_meta"][rpc::SERVER_INFO]);
        Ok(Catalog { publisher, descriptors })
    }
}

impl Connection {
    pub async fn send(
        &self,
        method: &str,
        mut params: Object,
        mirrors: &[Mirror],
        owner: Option<Owner>,
    ) -> Result<Exchange, String> {
        if self.is_old {
            old_era::server::convert(&mut params);
            return self.link.send(method, params, |_| HeaderMap::new(), owner).await;
        }
        send(&self.link, method, params, mirrors, owner).await
    }

    pub fn offers(&self, feature: &str) -> bool {
        self.discovered["capabilities"].get(feature).is_some()
    }

    /// Has the server report updates, until all who asked have dropped what this returns.
    pub async fn subscribe(&self, uri: &str) -> Result<Arc<Owned>, String> {
        let mut subscriptions = self.subscriptions.lock().await;
        subscriptions.retain(|_, subscription| subscription.strong_count() > 0);
        if let Some(shared) = subscriptions.get(uri).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let subscription = Arc::new(match self.is_old {
            true => patiently(old_era::server::subscribe(self.link.clone(), uri)).await?,
            false => {
                Owned::spawn(listen(self.link.clone(), json!({"resourceSubscriptions": [uri]})))
            }
        });
        subscriptions.insert(uri.into(), Arc::downgrade(&subscription));
        Ok(subscription)
    }
}

pub async fn patiently<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let silent = |_| format!("the server did not answer in {} s", SERVER_TIMEOUT.as_secs());
    timeout(SERVER_TIMEOUT, work).await.map_err(silent)?
}

/// What the host says it can do. It is the same for every client, or a server that lists by it could
/// show the reviewer one thing and the model another.
pub fn own_capabilities() -> Value {
    json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": true}})
}

async fn send(
    link: &Arc<Link>,
    method: &str,
    mut params: Object,
    mirrors: &[Mirror],
    owner: Option<Owner>,
) -> Result<Exchange, String> {
    let meta = rpc::meta_mut(&mut params);
    meta.insert(rpc::PROTOCOL_VERSION.into(), rpc::VERSION.into());
    let capabilities = meta.entry(rpc::CLIENT_CAPABILITIES).or_insert_with(own_capabilities);
    // The server would answer with a handle for methods that do not pass through.
    if let Some(extensions) = capabilities.get_mut("extensions").and_then(Value::as_object_mut) {
        extensions.remove("io.modelcontextprotocol/tasks");
    }
    meta.entry(rpc::CLIENT_INFO).or_insert_with(rpc::implementation);
    link.send(method, params, |params| headers::write(method, params, mirrors), owner).await
}

async fn ask(link: &Arc<Link>, method: &str, params: Object) -> Answer {
    send(link, method, params, &[], None).await.map_err(Fault::internal)?.answer().await
}

/// Of a server that starts in neither era. One of the old era refuses `server/discover` as a bad
/// request, so any other refusal of it is the cause.
fn likelier_cause(of_discovery: String, of_handshake: String) -> String {
    let status = status_in(&of_discovery).map(|status| status.as_u16());
    let is_cause = matches!(status, Some(401 | 403 | 410 | 429 | 502..=504));
    if is_cause || Need::is_all_of(&of_discovery) { of_discovery } else { of_handshake }
}

async fn discover(link: &Arc<Link>) -> Result<Value, String> {
    let result =
        ask(link, "server/discover", Object::new()).await.map_err(|fault| fault.message)?;
    let result: Value = serde_json::from_str(&result).map_err(|error| error.to_string())?;
    match result["supportedVersions"]
        .as_array()
        .is_some_and(|all| all.contains(&rpc::VERSION.into()))
    {
        true => Ok(result),
        false => Err(format!("it does not speak {}", rpc::VERSION)),
    }
}

/// The next call starts it again, with the new file hidden.
async fn stop_once_uncovered(starter: Arc<Starter>, link: Arc<Link>) {
    if !starter.can_be_uncovered() {
        return;
    }
    while !starter.is_uncovered() {
        sleep(FILE_POLL_INTERVAL).await;
    }
    link.stop().await;
}

/// Keeps a subscription open. Its notifications arrive as events.
async fn listen(link: Arc<Link>, notifications: Value) {
    let params = Object::from_iter([("notifications".into(), notifications)]);
    while link.inbox.end().is_none() {
        match ask(&link, "subscriptions/listen", params.clone()).await {
            Err(fault) if fault.code != rpc::INTERNAL_ERROR => return,
            _ => sleep(4 * RETRY_FIRST).await,
        }
    }
}
