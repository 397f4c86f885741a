//! A server that is reached over HTTP.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{
    ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER,
};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Method, Response, StatusCode, Url};
use tokio::time::sleep;

use super::framing::{Events, Frame};
use super::inbox::{Heard, Inbox, Source, too_large};
use super::server::expand;
use crate::limits::*;
use crate::oauth::Bearer;
use crate::old_era::server::SESSION_ENDED;
use crate::rpc::{Fault, Message, Owned};
use crate::{config, old_era};

/// Common firewalls refuse a request that has none.
const USER_AGENT: &str = concat!("sealwire/", env!("CARGO_PKG_VERSION"));
const EVENT_STREAM: &str = "text/event-stream";
pub const ANSWERED: &str = "the server answered HTTP";

#[derive(Clone)]
pub struct Endpoint(Arc<Inner>);

struct Inner {
    client: Client,
    url: Mutex<Url>,
    inbox: Arc<Inbox>,
    bearer: Bearer,
    /// What every request carries. A client's own headers are never among them.
    headers: Mutex<HeaderMap>,
    delivery: Mutex<Delivery>,
}

/// Where the answer to a request comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// In the response to its POST.
    Post,
    /// There, or on the stream that an old-era server has opened.
    Either,
    /// On the one stream of HTTP+SSE.
    Stream,
}

impl Endpoint {
    pub fn new(
        settings: &config::Server,
        bearer: Bearer,
        inbox: Arc<Inbox>,
    ) -> Result<Self, String> {
        let url = expand(settings.url.as_deref().unwrap_or_default())?;
        let url = url.parse().map_err(|error| format!("its `url` is invalid: {error}"))?;
        let mut headers = configured_headers(settings)?;
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // `fetch` alone decides what is sent again, and where.
        let client = client_builder().redirect(Policy::none()).connect_timeout(SERVER_TIMEOUT);
        let client = client.build().map_err(describe)?;
        Ok(Self(Arc::new(Inner {
            client,
            url: Mutex::new(url),
            inbox,
            bearer,
            headers: headers.into(),
            delivery: Mutex::new(Delivery::Post),
        })))
    }

    pub fn headers(&self) -> parking_lot::MutexGuard<'_, HeaderMap> {
        self.0.headers.lock()
    }

    pub fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    pub fn delivery(&self) -> Delivery {
        *self.0.delivery.lock()
    }

    pub fn set_delivery(&self, delivery: Delivery) {
        *self.0.delivery.lock() = delivery;
    }

    /// Sends all later requests to `url`, which the caller has checked to be within the origin.
    pub fn move_to(&self, url: Url) {
        *self.0.url.lock() = url;
    }

    /// A call is sent again only after an answer which says that it did not run: a refusal of its
    /// token, or a 307 or 308 within the origin. Anything else is harmless to repeat.
    pub async fn fetch(
        &self,
        method: Method,
        body: String,
        headers: HeaderMap,
        is_call: bool,
    ) -> Result<Response, String> {
        let body = bytes::Bytes::from(body);
        let mut url = self.0.url.lock().clone();
        let mut attempt = self.0.bearer.attempt();
        let mut redirects = 0;
        let mut retries = 0;
        loop {
            let token = attempt.headers().await?;
            let request = self.0.client.request(method.clone(), url.clone());
            let request = request.headers(self.headers().clone()).headers(headers.clone());
            let response = match request.headers(token).body(body.clone()).send().await {
                Ok(response) => response,
                // The server may just have closed an idle connection.
                Err(error) if !is_call && retries == 0 && !error.is_connect() => {
                    retries += 1;
                    continue;
                }
                Err(error) => return Err(describe(error)),
            };
            if attempt.should_retry(&response).await? {
                continue;
            }
            let is_followed = match response.status().as_u16() {
                307 | 308 => true,
                301 => !is_call,
                302 | 303 => method == Method::GET,
                _ => false,
            };
            let target = location(&response).filter(|to| is_within_origin(&url, to));
            if let Some(target) = target.filter(|_| is_followed && redirects < REDIRECTS_MAX) {
                if redirects == 0 && matches!(response.status().as_u16(), 301 | 308) {
                    self.move_to(target.clone());
                }
                url = target;
                redirects += 1;
            } else if let Some(pause) = pause_before_retry(&response, retries).filter(|_| !is_call)
            {
                sleep(pause).await;
                retries += 1;
            } else {
                old_era::server::note_session(self, &response);
                return Ok(response);
            }
        }
    }

    /// Opens a stream of events, or goes on with the one that `events` has read.
    pub async fn get(&self, events: &Events) -> Result<Response, String> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        if let Some(Ok(id)) = events.last_id.as_deref().map(HeaderValue::from_bytes) {
            headers.insert("last-event-id", id);
        }
        self.fetch(Method::GET, String::new(), headers, false).await
    }

    /// Posts a request, whose answer goes to the inbox.
    pub fn request(&self, id: u64, request: String, headers: HeaderMap, is_call: bool) -> Owned {
        let endpoint = self.clone();
        Owned::spawn(async move {
            let exchange = async {
                let response = endpoint.fetch(Method::POST, request, headers, is_call).await?;
                match response.status().is_success() {
                    true => endpoint.read_answer(id, response).await,
                    false => endpoint.read_refusal(id, response, is_call).await,
                }
            };
            if let Err(why) = exchange.await {
                endpoint.inbox().finish(id, Heard::Lost(why));
            }
        })
    }

    pub async fn tell(&self, message: String) -> Result<(), String> {
        self.fetch(Method::POST, message, HeaderMap::new(), false).await.map(drop)
    }

    async fn read_answer(&self, id: u64, mut response: Response) -> Result<(), String> {
        let status = response.status();
        match self.delivery() {
            Delivery::Stream => return Ok(()),
            Delivery::Either if status == StatusCode::ACCEPTED => return Ok(()),
            _ => {}
        }
        if is_event_stream(&response) {
            let mut events = Events::new(RESPONSE_BYTES_MAX);
            let read = self.read_events(&mut response, &mut events, Source::Post(id)).await;
            old_era::server::resume(self, id, events).await;
            read?;
        } else {
            let body = read_body(response).await?;
            if body.is_cut {
                self.inbox().fail(id, &too_large());
            }
            self.deliver(body, Source::Post(id)).await;
        }
        self.inbox().fail(id, &format!("{ANSWERED} {status}, with no response that can be read"));
        Ok(())
    }

    async fn read_refusal(&self, id: u64, response: Response, is_call: bool) -> Result<(), String> {
        let status = response.status();
        let mut why = format!("{ANSWERED} {status}");
        // Only the origin, since the rest of a URL may hold a secret.
        if let Some(to) = location(&response).filter(|_| !is_call) {
            let origin = to.origin().ascii_serialization();
            why += &format!(", a redirect to {origin} that is not followed; correct its `url`");
        }
        let body = read_body(response).await.map(|body| body.bytes).unwrap_or_default();
        let body = String::from_utf8_lossy(&body);
        let fault = Message::parse(&body).ok().and_then(|message| message.error);
        if old_era::server::is_session_lost(self, status, fault.as_ref()) {
            self.inbox().retire(SESSION_ENDED);
            why = format!("{SESSION_ENDED}: {why}");
        } else if let Some(fault) = fault.as_ref().filter(|_| matches!(status.as_u16(), 400 | 404))
        {
            // These two are how MCP itself sends some of its errors.
            self.inbox().refuse(id, fault.clone());
            return Ok(());
        }
        match fault {
            Some(fault) => {
                let message = format!("{why}: {}", fault.message);
                self.inbox().refuse(id, Fault { message, ..fault });
            }
            None if status.is_client_error() => self.inbox().refuse(id, Fault::internal(why)),
            None => self.inbox().fail(id, &why),
        }
        Ok(())
    }

    /// Hands each message of a stream to the inbox, until it ends.
    pub async fn read_events(
        &self,
        response: &mut Response,
        events: &mut Events,
        source: Source,
    ) -> Result<(), String> {
        while let Some(bytes) = response.chunk().await.map_err(describe)? {
            for event in events.push(&bytes) {
                match (event.kind.as_str(), source) {
                    ("message", _) => self.deliver(event.data, source).await,
                    // A server of HTTP+SSE has taken the POST for a GET.
                    ("endpoint", Source::Post(_)) => return Ok(()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub async fn deliver(&self, message: Frame, source: Source) {
        for reply in self.inbox().receive(message, source) {
            self.tell(reply).await.ok();
        }
    }
}

/// A client that sends nothing twice by itself, and nothing through a proxy.
pub fn client_builder() -> ClientBuilder {
    Client::builder().user_agent(USER_AGENT).retry(reqwest::retry::never()).no_proxy()
}

/// A server's `headers` in `mcp.toml`.
pub fn configured_headers(settings: &config::Server) -> Result<HeaderMap, String> {
    let parse = |(name, value): (&String, &String)| {
        let header = name.parse::<HeaderName>().ok().zip(expand(value)?.parse().ok());
        header.ok_or_else(|| format!("its header {name:?} is invalid"))
    };
    settings.headers.iter().map(parse).collect()
}

/// The status in one of this module's errors. Unlike the rest of it, the model may read that.
pub fn status_in(error: &str) -> Option<StatusCode> {
    error.split_once(ANSWERED)?.1.get(1..4)?.parse().ok()
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

/// Whether the server's headers and token may go to `to`. An upgrade to HTTPS counts as within.
pub fn is_within_origin(from: &Url, to: &Url) -> bool {
    let is_upgrade = (from.scheme(), to.scheme()) == ("http", "https")
        && from.host() == to.host()
        && (from.port(), to.port()) == (None, None);
    from.origin() == to.origin() || is_upgrade
}

fn location(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    response.url().join(location?.to_str().ok()?).ok()
}

/// How long to wait for a server that is busy, unless that is too long or has been tried enough.
fn pause_before_retry(response: &Response, retries: u32) -> Option<Duration> {
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| {
        let value = value.to_str().ok()?;
        let until_date = || {
            let date = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
            Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
        };
        value.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok()).or_else(until_date)
    });
    let pause = match (response.status().as_u16(), asked) {
        (429 | 503, Some(asked)) => asked,
        (429, None) => RETRY_FIRST * (1 << retries),
        (502..=504, _) if retries == 0 => RETRY_FIRST,
        _ => return None,
    };
    (retries < RETRIES_MAX && pause <= RETRY_AFTER_MAX).then_some(pause)
}

async fn read_body(mut response: Response) -> Result<Frame, String> {
    let mut body = Frame::new(RESPONSE_BYTES_MAX);
    while let Some(bytes) = response.chunk().await.map_err(describe)? {
        body.push(&bytes);
        if body.is_cut {
            break;
        }
    }
    Ok(body)
}

/// The innermost cause, without the URL, which may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn describe(error: reqwest::Error) -> String {
    format!("the request to the server failed: {}", root_cause(error))
}
