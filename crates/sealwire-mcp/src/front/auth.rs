//! Who an HTTP caller is: by a token from `mcp token`, by a JWT, or by sending neither.

use std::sync::Arc;
use std::time::SystemTime;

use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use sealwire::Digest;

use super::http::{Response, json, refuse};
use crate::config::{Config, LOCAL};
use crate::descriptor::visible;
use crate::jwt::{self, Rejection};
use crate::oauth::discovery::PROTECTED_RESOURCE;
use crate::{Gateway, headers};

pub struct Authenticator {
    tokenless: Option<Arc<str>>,
    keys: jwt::Keys,
}

/// A caller whose credential was good when its request came.
pub struct Authenticated {
    pub principal: Arc<str>,
    proof: Proof,
}

enum Proof {
    None,
    Token(Digest),
    /// With the settings that it was checked under, and its expiry.
    Jwt(Box<jwt::Settings>, Option<SystemTime>),
}

/// The answer to a request for the protected resource metadata, which needs no token.
pub fn metadata(config: &Config, head: &Parts) -> Option<Response> {
    let path = head.uri.path().strip_prefix("/.well-known/")?.strip_prefix(PROTECTED_RESOURCE)?;
    let is_asked = head.method == Method::GET && (path.is_empty() || path.starts_with('/'));
    let jwt = config.jwt.as_ref().filter(|_| is_asked)?;
    Some(json(StatusCode::OK, jwt.metadata().to_string()))
}

impl Authenticator {
    /// A caller with no token is the principal `tokenless`, if there is one.
    pub fn new(gateway: &Gateway, tokenless: Option<&str>) -> Self {
        let keys = jwt::Keys::new(gateway.directory().into());
        Self { tokenless: tokenless.map(Into::into), keys }
    }

    pub async fn authenticate(
        &self,
        config: &Config,
        headers: &HeaderMap,
    ) -> Result<Authenticated, Box<Response>> {
        let wanted = match config.jwt {
            Some(_) => "sign in at this gateway's identity provider, and send a bearer token",
            None => "send a bearer token from `sealwire mcp token`",
        };
        let missing = || challenge(config, StatusCode::UNAUTHORIZED, None, wanted);
        let Some(value) = headers.get(header::AUTHORIZATION) else {
            let principal = self.tokenless.clone().ok_or_else(missing)?;
            return Ok(Authenticated { principal, proof: Proof::None });
        };
        let parts = value.to_str().ok().and_then(|value| value.split_once(' '));
        let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = bearer.ok_or_else(missing)?.1.trim();

        // Digests are compared, so the time that this takes says nothing about a token.
        let digest = Digest::of(&[token.as_bytes()]);
        let holder = config.principals.iter().find(|(_, one)| one.token_sha256 == Some(digest));
        if let Some((name, _)) = holder {
            return Ok(Authenticated {
                principal: name.as_str().into(),
                proof: Proof::Token(digest),
            });
        }
        let jwt = config.jwt.as_ref().ok_or_else(missing)?;
        // Boxed, or every request would carry the state of a fetch of keys.
        let verified = Box::pin(jwt.verify(&self.keys, token)).await;
        let verified = verified.map_err(|rejection| match rejection {
            Rejection::Invalid(why) => {
                challenge(config, StatusCode::UNAUTHORIZED, Some("invalid_token"), why)
            }
            Rejection::Scopes => {
                let why = "the token lacks a scope";
                challenge(config, StatusCode::FORBIDDEN, Some("insufficient_scope"), why)
            }
            Rejection::Unavailable => refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "the identity provider's keys cannot be loaded",
            ),
        })?;
        if !takes_jwt(config, &verified.name) {
            let name = visible(&verified.name);
            let why =
                format!("\"{name}\" is not a principal that signs in to this gateway with a JWT");
            return Err(refuse(StatusCode::FORBIDDEN, &why));
        }
        let proof = Proof::Jwt(Box::new(jwt.clone()), verified.expires);
        Ok(Authenticated { principal: verified.name.into(), proof })
    }
}

/// A user of the provider must not become the stdio client, or a program that has its own token, by
/// having the same name.
fn takes_jwt(config: &Config, name: &str) -> bool {
    name != LOCAL && config.principals.get(name).is_some_and(|one| one.token_sha256.is_none())
}

/// RFC 6750 §3. No value holds a quotation mark or a backslash.
fn challenge(config: &Config, status: StatusCode, error: Option<&str>, why: &str) -> Box<Response> {
    let mut params = config.jwt.as_ref().map(jwt::Settings::challenge).unwrap_or_default();
    if let Some(error) = error {
        params.extend([("error", error.into()), ("error_description", why.into())]);
    }
    let params = Vec::from_iter(params.iter().map(|(name, value)| format!(" {name}=\"{value}\"")));
    let value = format!("Bearer{}", params.join(",")).parse().ok();
    let mut refusal = refuse(status, why);
    refusal.headers_mut().extend(value.map(|value| (header::WWW_AUTHENTICATE, value)));
    refusal
}

impl Authenticated {
    /// Returns when the stream that answers this request must end. A subscription may last for days,
    /// so it ends with its JWT. A call that has begun may finish.
    pub async fn ended(self, gateway: Gateway, head: Parts) {
        let name = &*self.principal;
        let is_withdrawn = |config: &Config| match &self.proof {
            Proof::None => false,
            Proof::Token(digest) => {
                config.principals.get(name).is_none_or(|one| one.token_sha256 != Some(*digest))
            }
            Proof::Jwt(under, _) => config.jwt.as_ref() != Some(under) || !takes_jwt(config, name),
        };
        let is_subscription = head.method == Method::GET
            || head.headers.get(headers::METHOD).is_some_and(|one| one == "subscriptions/listen");
        let withdrawn = gateway.until(is_withdrawn);
        match &self.proof {
            Proof::Jwt(_, Some(expires)) if is_subscription => {
                let left = expires.duration_since(SystemTime::now()).unwrap_or_default();
                tokio::time::timeout(left, withdrawn).await.ok();
            }
            _ => withdrawn.await,
        }
    }
}
