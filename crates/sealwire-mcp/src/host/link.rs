//! A connection to one server, and our requests on it, which have ids of our own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use hyper::HeaderMap;
use serde_json::json;
use tokio::sync::{broadcast, mpsc};

use super::confinement::Starter;
use super::http::Endpoint;
use super::inbox::Owner;
use super::inbox::{Heard, Inbox};
use super::process::Process;
use super::server::Event;
use crate::oauth::Bearer;
use crate::rpc::{self, Answer, Fault, Message, Object, Owned};
use crate::{config, old_era};

pub struct Link {
    pub wire: Wire,
    pub inbox: Arc<Inbox>,
    /// Reads the one stream of HTTP+SSE.
    pub reader: OnceLock<Owned>,
    next_id: AtomicU64,
}

pub enum Wire {
    Stdio(Process),
    Http(Endpoint),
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
        starter: &Starter,
        events: broadcast::Sender<Event>,
    ) -> Result<Arc<Self>, String> {
        let inbox = Arc::new(Inbox::new(events, starter.roots.clone()));
        let wire = match settings.url {
            Some(_) => Wire::Http(Endpoint::new(settings, bearer.clone(), inbox.clone())?),
            None => Wire::Stdio(Process::spawn(name, starter, inbox.clone())?),
        };
        Ok(Arc::new(Self { wire, inbox, reader: OnceLock::new(), next_id: AtomicU64::new(1) }))
    }

    /// Sends a request once. An error means that it did not leave.
    pub async fn send(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        headers: impl FnOnce(&Object) -> HeaderMap,
        owner: Option<Owner>,
    ) -> Result<Exchange, String> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // Two clients may have chosen the same token.
        if let Some(token) = params.get_mut("_meta").and_then(|meta| meta.get_mut("progressToken"))
        {
            *token = id.into();
        }
        let heard = self.inbox.expect(id, owner);
        let mut exchange = Exchange { link: self.clone(), id, heard, _post: None };
        self.inbox.end().map_or(Ok(()), Err)?;
        let request = rpc::request(id, method, &params);
        match &self.wire {
            Wire::Stdio(process) => process.write(request).await?,
            Wire::Http(endpoint) => {
                exchange._post =
                    Some(endpoint.request(id, request, headers(&params), owner.is_some()))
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
        self.inbox.closed().await;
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
        let is_open = self.link.inbox.abandon(self.id);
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
