//! A server's `oauth` table in `mcp.toml`.

use serde::{Deserialize, Serialize};
use url::Url;

use super::web::is_loopback;
use crate::config;

/// Most servers need none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Of a client that was registered beforehand. It and its secret may hold `${NAME}`.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// Where the user publishes a client ID metadata document.
    pub client_metadata_url: Option<String>,
    /// The only authorization server that may be used.
    pub issuer: Option<String>,
    /// In place of those that the server proposes.
    pub scopes: Option<Vec<String>>,
    /// For a client that is registered with a fixed one.
    pub redirect_uri: Option<String>,
    /// Further origins that the sign-in may reach, though they are private or plain HTTP.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<String>,
}

impl Settings {
    pub(crate) fn check(&self, server: &config::Server) -> Result<(), String> {
        if server.url.is_none() {
            return Err("`oauth` is only for a server with a `url`".into());
        }
        if has_own_authorization(server) {
            return Err("it has both `oauth` and an `Authorization` header; remove one".into());
        }
        if self.client_secret.is_some() && self.client_id.is_none() {
            return Err("`oauth.client_secret` needs `oauth.client_id`".into());
        }
        if let Some(document) = &self.client_metadata_url {
            let url = http_url("oauth.client_metadata_url", document)?;
            if url.scheme() != "https" || url.path() == "/" {
                return Err("`oauth.client_metadata_url` must be an https URL with a path".into());
            }
        }
        if let Some(redirect) = &self.redirect_uri {
            let url = http_url("oauth.redirect_uri", redirect)?;
            if url.scheme() != "http" || !is_loopback(&url) {
                return Err(
                    "`oauth.redirect_uri` must be on this machine, as in http://127.0.0.1:8765/callback"
                        .into(),
                );
            }
        }
        check_scopes("oauth.scopes", self.scopes.as_deref().unwrap_or_default())?;
        self.named().map(drop)
    }

    /// The places that the user has named here.
    pub(super) fn named(&self) -> Result<Vec<Url>, String> {
        let issuer = self.issuer.iter().map(|issuer| http_url("oauth.issuer", issuer));
        issuer.chain(self.origins.iter().map(|origin| http_url("oauth.origins", origin))).collect()
    }
}

pub fn has_own_authorization(server: &config::Server) -> bool {
    server.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

pub fn http_url(key: &str, text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("`{key}` must be a URL that starts with https:// or http://"))
}

/// RFC 6749 §3.3: visible ASCII, without quotation marks and backslashes.
pub fn is_scope(scope: &str) -> bool {
    !scope.is_empty()
        && scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

pub fn check_scopes(key: &str, scopes: &[String]) -> Result<(), String> {
    match scopes.iter().find(|scope| !is_scope(scope)) {
        Some(scope) => Err(format!("`{key}` has {scope:?}, which is not one scope")),
        None => Ok(()),
    }
}
