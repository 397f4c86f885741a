//! A server that can be signed in to.

use hyper::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use hyper::{HeaderMap, Method};
use reqwest::Response;
use serde_json::json;
use url::Url;

use super::Settings;
use super::settings::http_url;
use super::store::{Record, Store};
use super::web::{Web, cause};
use crate::host::server::expand;
use crate::limits::REDIRECTS_MAX;
use crate::{Files, config, headers, rpc};

pub const REMEDY: &str =
    "if you trust it, add its origin to the server's `oauth.origins` in mcp.toml";

pub struct Target {
    pub url: Url,
    pub settings: Settings,
    pub store: Store,
}

impl Target {
    pub fn new(files: &Files, name: &str, server: &config::Server) -> Result<Self, String> {
        let url = match (&server.url, &server.host) {
            (Some(url), _) => http_url("url", &expand(url)?)?,
            (_, Some(host)) => return Err(format!("it runs on {host}; run this command there")),
            _ => return Err("it has no `url`; a command takes its secrets from `env`".into()),
        };
        let store = Store { files: files.clone(), server: name.into() };
        Ok(Self { url, settings: server.oauth.clone().unwrap_or_default(), store })
    }

    pub fn read(&self) -> Result<Record, String> {
        self.store.read(&self.url)
    }

    pub fn web(&self) -> Result<Web, String> {
        let mut named = self.settings.named()?;
        named.push(self.url.clone());
        Web::new(named, REMEDY)
    }

    /// Makes a request that changes nothing, to see whether the server lets these headers in.
    pub async fn probe(&self, web: &Web, credentials: HeaderMap) -> Result<Response, String> {
        let params = json!({"_meta": {
            rpc::PROTOCOL_VERSION: rpc::VERSION,
            rpc::CLIENT_CAPABILITIES: {},
            rpc::CLIENT_INFO: rpc::implementation(),
        }});
        let message = json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": params});
        let mut url = self.url.clone();
        for _ in 0..=REDIRECTS_MAX {
            let request = web.request(Method::POST, url.as_str())?.headers(credentials.clone());
            let request = request.headers(headers::write("tools/list", &rpc::Object::new(), &[]));
            let request = request.header(ACCEPT, "application/json, text/event-stream");
            let request =
                request.header(CONTENT_TYPE, "application/json").body(message.to_string());
            let response = request.send().await.map_err(cause)?;
            let location = response.headers().get(LOCATION);
            let next = location.and_then(|location| url.join(location.to_str().ok()?).ok());
            match next.filter(|next| next.origin() == url.origin()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(response),
            }
        }
        Err("it redirects without end".into())
    }
}
