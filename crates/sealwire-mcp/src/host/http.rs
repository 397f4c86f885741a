//! A server that is reached over Streamable HTTP.

use std::sync::Arc;

use futures_util::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use reqwest::{Client, Method, Response, Url};

use super::link::{Heard, Inbox};
use super::server::expand;
use crate::limits::{RESPONSE_BYTES_MAX, SERVER_TIMEOUT};
use crate::oauth::Bearer;
use crate::rpc::Owned;
use crate::{config, old_era};

#[derive(Clone)]
pub struct Endpoint(Arc<Inner>);

struct Inner {
    client: Client,
    url: Url,
    inbox: Arc<Inbox>,
    bearer: Bearer,
    /// What every request carries. A client's own headers are never among them.
    headers: Mutex<HeaderMap>,
}

impl Endpoint {
    pub fn new(
        settings: &config::Server,
        bearer: Bearer,
        inbox: Arc<Inbox>,
    ) -> Result<Self, String> {
        let url = expand(settings.url.as_deref().unwrap_or_default())?;
        let url = url.parse().map_err(|error| format!("its `url` is invalid: {error}"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let header = name.parse::<HeaderName>().ok().zip(expand(value)?.parse().ok());
            headers.extend([header.ok_or_else(|| format!("its header {name:?} is invalid"))?]);
        }
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // A redirect or a retry would send a call again, or elsewhere.
        let client = Client::builder().redirect(reqwest::redirect::Policy::none());
        let client =
            client.retry(reqwest::retry::never()).no_proxy().connect_timeout(SERVER_TIMEOUT);
        let client = client.build().map_err(describe)?;
        Ok(Self(Arc::new(Inner { client, url, inbox, bearer, headers: headers.into() })))
    }

    pub fn headers(&self) -> parking_lot::MutexGuard<'_, HeaderMap> {
        self.0.headers.lock()
    }

    pub fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    pub async fn fetch(
        &self,
        method: Method,
        body: String,
        headers: HeaderMap,
    ) -> Result<Response, String> {
        let body = bytes::Bytes::from(body);
        let mut attempt = self.0.bearer.attempt();
        let response = loop {
            let token = attempt.headers().await?;
            let request = self.0.client.request(method.clone(), self.0.url.clone());
            let request = request.headers(self.headers().clone()).headers(headers.clone());
            let response =
                request.headers(token).body(body.clone()).send().await.map_err(describe)?;
            if !attempt.should_retry(&response).await? {
                break response;
            }
        };
        old_era::server::track_session(self, &response);
        Ok(response)
    }

    /// Posts a request, whose answer goes to the inbox.
    pub fn request(&self, id: u64, request: String, headers: HeaderMap) -> Owned {
        let endpoint = self.clone();
        Owned::spawn(async move {
            let exchange = async {
                let response = endpoint.fetch(Method::POST, request, headers).await?;
                let status = response.status();
                endpoint.read(response, Some(id)).await?;
                Ok(format!("the server answered HTTP {status}, with no response"))
            };
            let why = exchange.await.unwrap_or_else(|why: String| why);
            endpoint.inbox().finish(id, Heard::Lost(why));
        })
    }

    pub async fn tell(&self, message: String) -> Result<(), String> {
        self.fetch(Method::POST, message, HeaderMap::new()).await.map(drop)
    }

    /// Hands each message of a body to the inbox.
    pub async fn read(&self, response: Response, stream: Option<u64>) -> Result<(), String> {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let body = reqwest::Body::from(response);
        if !is_stream {
            let body = limited(body, RESPONSE_BYTES_MAX).collect().await;
            let body = body.map_err(|error| format!("its response cannot be read: {error}"))?;
            let text =
                String::from_utf8(body.to_bytes().into()).map_err(|error| error.to_string())?;
            self.inbox().receive(text, stream);
            return Ok(());
        }
        // A stream that lasts, such as a subscription's, is opened again when it reaches this.
        let mut events = sse_stream::SseStream::new(limited(body, 2 * RESPONSE_BYTES_MAX));
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| format!("its stream broke: {error}"))?;
            if let Some(reply) = event.data.and_then(|text| self.inbox().receive(text, stream)) {
                self.tell(reply).await?;
            }
        }
        Ok(())
    }
}

fn limited(body: reqwest::Body, bytes: usize) -> UnsyncBoxBody<bytes::Bytes, std::io::Error> {
    Limited::new(body, bytes).map_err(std::io::Error::other).boxed_unsync()
}

/// The innermost cause, without the URL, which may hold a secret.
fn describe(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    format!("the request to the server failed: {cause}")
}
