//! A connection to one server: our own request ids going out, and its messages sorted coming in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hyper::HeaderMap;
use parking_lot::Mutex;
use sealwire::TaskId;
use sealwire_os::guardian::Guardian;
use serde_json::json;
use tokio::sync::{broadcast, mpsc, watch};

use super::http::Endpoint;
use super::process::Process;
use super::server::Event;
use crate::limits::QUEUE_MESSAGES_MAX;
use crate::names::LISTS;
use crate::oauth::Bearer;
use crate::rpc::{self, Answer, Fault, Message, Object, Owned};
use crate::{config, old_era};

/// What comes back for one request.
pub enum Heard {
    Progress(String),
    Log(usize, String),
    /// An old-era server's own request, with its id.
    Question(String, String),
    Response(String),
    /// No response will come, for this reason.
    Lost(String),
}

pub struct Link {
    pub wire: Wire,
    pub inbox: Arc<Inbox>,
    next_id: AtomicU64,
}

pub enum Wire {
    Stdio(Process),
    Http(Endpoint),
}

/// Where a server's messages arrive.
pub struct Inbox {
    open: Mutex<BTreeMap<u64, Open>>,
    events: broadcast::Sender<Event>,
    /// Why the connection has ended, once it has.
    end: watch::Sender<Option<String>>,
}

struct Open {
    /// `None` for the host's own requests.
    task: Option<TaskId>,
    heard: mpsc::Sender<Heard>,
}

/// A request that has been sent. Dropping it before its response cancels it.
pub struct Exchange {
    link: Arc<Link>,
    id: u64,
    heard: mpsc::Receiver<Heard>,
    _post: Option<Owned>,
}

impl Link {
    pub fn open(
        name: &str,
        settings: &config::Server,
        bearer: &Bearer,
        guardian: &Arc<Guardian>,
        events: broadcast::Sender<Event>,
    ) -> Result<Arc<Self>, String> {
        let inbox = Arc::new(Inbox { open: Mutex::default(), events, end: watch::channel(None).0 });
        let wire = match settings.url {
            Some(_) => Wire::Http(Endpoint::new(settings, bearer.clone(), inbox.clone())?),
            None => Wire::Stdio(Process::spawn(name, settings, guardian, inbox.clone())?),
        };
        Ok(Arc::new(Self { wire, inbox, next_id: AtomicU64::new(1) }))
    }

    /// Sends a request once. An error means that it did not leave.
    pub async fn send(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        headers: impl FnOnce(&Object) -> HeaderMap,
        task: Option<TaskId>,
    ) -> Result<Exchange, String> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // Two clients may have chosen the same token.
        if let Some(token) = params.get_mut("_meta").and_then(|meta| meta.get_mut("progressToken"))
        {
            *token = id.into();
        }
        let (sender, heard) = mpsc::channel(QUEUE_MESSAGES_MAX);
        let mut exchange = Exchange { link: self.clone(), id, heard, _post: None };
        self.inbox.open.lock().insert(id, Open { task, heard: sender });
        self.inbox.end().map_or(Ok(()), Err)?;
        let request = rpc::request(id, method, &params);
        match &self.wire {
            Wire::Stdio(process) => process.write(request).await?,
            Wire::Http(endpoint) => {
                exchange._post = Some(endpoint.request(id, request, headers(&params)))
            }
        }
        Ok(exchange)
    }

    /// Sends a notification or a response.
    pub async fn tell(&self, message: String) -> Result<(), String> {
        match &self.wire {
            Wire::Stdio(process) => process.write(message).await,
            Wire::Http(endpoint) => endpoint.tell(message).await,
        }
    }

    pub async fn closed(&self) {
        self.inbox.end.subscribe().wait_for(Option::is_some).await.ok();
    }

    pub async fn stop(&self) {
        self.inbox.close("the server was stopped");
        match &self.wire {
            Wire::Stdio(process) => process.stop().await,
            Wire::Http(endpoint) => old_era::server::end_session(endpoint).await,
        }
    }
}

impl Exchange {
    pub async fn next(&mut self) -> Heard {
        let lost = || Heard::Lost(self.link.inbox.end().unwrap_or("no response came".into()));
        self.heard.recv().await.unwrap_or_else(lost)
    }

    /// The response, without what comes before it.
    pub async fn answer(mut self) -> Answer {
        loop {
            match self.next().await {
                Heard::Response(response) => return Message::parse(&response)?.answer(),
                Heard::Lost(why) => return Err(Fault::internal(why)),
                _ => {}
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_open = self.link.inbox.open.lock().remove(&self.id).is_some();
        // Over HTTP, closing the stream is the cancellation.
        let is_said = match &self.link.wire {
            Wire::Stdio(_) => true,
            Wire::Http(endpoint) => old_era::server::is_old(endpoint),
        };
        if is_open
            && is_said
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let cancel =
                rpc::notification("notifications/cancelled", &json!({"requestId": self.id}));
            let link = self.link.clone();
            runtime.spawn(async move { link.tell(cancel).await });
        }
    }
}

impl Inbox {
    pub fn end(&self) -> Option<String> {
        self.end.borrow().clone()
    }

    /// Ends the connection, and every request on it.
    pub fn close(&self, why: &str) {
        self.end.send_if_modified(|end| end.is_none() && end.replace(why.into()).is_none());
        self.open.lock().clear();
    }

    /// Ends one request.
    pub fn finish(&self, id: u64, last: Heard) {
        if let Some(open) = self.open.lock().remove(&id) {
            open.heard.try_send(last).ok();
        }
    }

    /// Takes one message, from the response stream of `stream` if that is known. Returns what to say
    /// back at once.
    pub fn receive(&self, mut text: String, stream: Option<u64>) -> Option<String> {
        // It goes on as one line. Valid JSON has these only between its tokens.
        text.truncate(text.trim_end().len());
        if text.contains('\n') || text.contains('\r') {
            text = text.replace(['\n', '\r'], " ");
        }
        let message = Message::parse(&text).ok()?;
        match (message.method.as_deref(), message.id.map(|id| id.get().to_owned())) {
            (None, id) => self.finish(stream.or_else(|| id?.parse().ok())?, Heard::Response(text)),
            (Some(method), Some(id)) => {
                let answer = match old_era::server::answer_at_once(method) {
                    Some(answer) => answer,
                    None if self.deliver(stream, Heard::Question(id.clone(), text.clone())) => {
                        return None;
                    }
                    None => Err(Fault::internal("this request belongs to no one client's call")),
                };
                return Some(rpc::response(&id, &answer));
            }
            (Some("notifications/progress"), None) => {
                let id = message.params().get("progressToken")?.as_u64()?;
                self.deliver(Some(id), Heard::Progress(text));
            }
            (Some("notifications/message"), None) => {
                self.deliver(
                    stream,
                    Heard::Log(rpc::severity(message.params().get("level")?)?, text),
                );
            }
            (Some("notifications/resources/updated"), None) => {
                drop(self.events.send(Event::Updated(text)))
            }
            (Some(method), None) => {
                let feature =
                    method.strip_prefix("notifications/")?.strip_suffix("/list_changed")?;
                let list = LISTS.iter().find(|list| list.feature == feature)?;
                self.events.send(Event::Changed(list.feature)).ok();
            }
        }
        None
    }

    /// On stdio a message need not say which call it is about. It goes to the newest call if all are
    /// one task's, and otherwise to none, so that no principal gets another's.
    fn deliver(&self, id: Option<u64>, heard: Heard) -> bool {
        let open = self.open.lock();
        let mut calls = open.values().rev().filter(|call| call.task.is_some());
        let call = match id {
            Some(id) => open.get(&id).filter(|call| call.task.is_some()),
            None => calls.next().filter(|newest| calls.all(|call| call.task == newest.task)),
        };
        // The last place is kept for the response.
        call.is_some_and(|call| call.heard.capacity() > 1 && call.heard.try_send(heard).is_ok())
    }
}
