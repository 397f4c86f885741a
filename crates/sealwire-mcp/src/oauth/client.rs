//! The gateway as an OAuth client: how it gets an identity, and its requests for tokens.

use std::collections::BTreeSet;
use std::io;

use futures_util::future::BoxFuture;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet as Unset,
    EndpointSet, HttpRequest, HttpResponse, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::Settings;
use super::discovery::{Provider, lists};
use super::store::{Session, Tokens, now};
use super::web::{self, Web};
use crate::descriptor::visible;
use crate::host::server::expand;
use crate::limits::RENEW_AHEAD;

/// What says that a token will never be taken. Any other refusal may be a proxy's, or pass. The last
/// is GitHub's.
const FINAL_ERRORS: [&str; 5] = [
    "invalid_grant",
    "invalid_client",
    "unauthorized_client",
    "invalid_scope",
    "bad_refresh_token",
];

const NONE: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    /// Its secret goes in the body, and not in a header.
    posts_secret: bool,
}

#[derive(Deserialize)]
struct Registration {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<String>,
}

/// Why no tokens came.
pub struct Failure {
    /// The authorization server said no, and would again.
    pub is_final: bool,
    pub why: String,
}

impl Client {
    /// In the specification's order: registered beforehand, a metadata document, dynamic registration.
    pub async fn obtain(
        web: &Web,
        settings: &Settings,
        provider: &Provider,
        redirect_uri: &str,
        scopes: &BTreeSet<String>,
    ) -> Result<Self, String> {
        let methods = &provider.token_endpoint_auth_methods_supported;
        let posts_secret = lists(methods, POST) && !lists(methods, BASIC);
        if let Some(id) = &settings.client_id {
            let secret = settings.client_secret.as_deref().map(expand).transpose()?;
            return Ok(Self { id: expand(id)?, secret, posts_secret });
        }
        let takes_document = provider.client_id_metadata_document_supported == Some(true);
        if takes_document && let Some(url) = &settings.client_metadata_url {
            return Ok(Self { id: url.clone(), secret: None, posts_secret });
        }
        let remedy = format!(
            "register a client there, and give it as `oauth.client_id`{} in mcp.toml",
            if takes_document { " or `oauth.client_metadata_url`" } else { "" }
        );
        let issuer = visible(&provider.issuer);
        let Some(endpoint) = &provider.registration_endpoint else {
            return Err(format!("{issuer} does not let clients register themselves; {remedy}"));
        };
        let method =
            [NONE, BASIC, POST].into_iter().find(|one| lists(methods, one)).unwrap_or(NONE);
        let mut metadata = json!({
            "client_name": "Sealwire",
            "application_type": "native",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        if !scopes.is_empty() {
            metadata["scope"] = spaced(scopes).into();
        }
        let request = web.request(Method::POST, endpoint)?.header(CONTENT_TYPE, "application/json");
        let (status, body) = web::send(request.body(metadata.to_string())).await?;
        let registered = serde_json::from_slice::<Registration>(&body).ok();
        let Some(registered) = registered.filter(|_| status.is_success()) else {
            let said = refusal(status, &body);
            return Err(format!("{issuer} did not register a client ({said}); {remedy}"));
        };
        let granted = registered.token_endpoint_auth_method.as_deref();
        let secret = registered.client_secret.filter(|secret| !secret.is_empty());
        Ok(Self {
            id: registered.client_id,
            secret: secret.filter(|_| granted != Some(NONE)),
            posts_secret: granted.map_or(posts_secret, |granted| granted == POST),
        })
    }
}

pub fn spaced(scopes: &BTreeSet<String>) -> String {
    Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
}

fn refusal(status: StatusCode, body: &[u8]) -> String {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let said = ["error", "error_description"].into_iter().filter_map(|key| body[key].as_str());
    format!("HTTP {status}{}", String::from_iter(said.map(|text| format!(": {}", visible(text)))))
}

impl Session {
    fn oauth_client(
        &self,
    ) -> Result<BasicClient<Unset, Unset, Unset, Unset, EndpointSet>, Failure> {
        let Client { id, secret, posts_secret } = self.client.clone();
        let url = TokenUrl::new(self.token_endpoint.clone());
        let url = url.map_err(|error| Failure { is_final: true, why: error.to_string() })?;
        let auth = if posts_secret { AuthType::RequestBody } else { AuthType::BasicAuth };
        let client = BasicClient::new(ClientId::new(id)).set_token_uri(url).set_auth_type(auth);
        Ok(match secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        })
    }

    pub async fn redeem(
        &self,
        web: &Web,
        code: String,
        verifier: PkceCodeVerifier,
        redirect: RedirectUrl,
    ) -> Result<Tokens, Failure> {
        let client = self.oauth_client()?.set_redirect_uri(redirect);
        let request =
            client.exchange_code(AuthorizationCode::new(code)).set_pkce_verifier(verifier);
        self.read(request.add_extra_param("resource", &self.resource).request_async(web).await)
    }

    pub async fn refresh(&self, web: &Web, token: &str) -> Result<Tokens, Failure> {
        let client = self.oauth_client()?;
        let old = RefreshToken::new(token.into());
        let request =
            client.exchange_refresh_token(&old).add_extra_param("resource", &self.resource);
        let mut tokens = self.read(request.request_async(web).await)?;
        // One that is not rotated stays good.
        tokens.refresh.get_or_insert_with(|| token.into());
        Ok(tokens)
    }

    fn read(
        &self,
        answer: Result<BasicTokenResponse, BasicRequestTokenError<io::Error>>,
    ) -> Result<Tokens, Failure> {
        let answer = answer.map_err(|error| {
            let (is_final, why) = match error {
                RequestTokenError::ServerResponse(said) => {
                    (FINAL_ERRORS.contains(&said.error().as_ref()), said.to_string())
                }
                RequestTokenError::Request(error) => (false, error.to_string()),
                // The parser's own words may quote a token.
                _ => (false, "its answer is not a token response".into()),
            };
            let why = self.secrets().fold(why, |why, secret| why.replace(secret, "[secret]"));
            Failure { is_final, why: visible(&why) }
        })?;
        let access = answer.access_token().secret().clone();
        let is_bound = answer.token_type().as_ref().eq_ignore_ascii_case("dpop");
        if is_bound || access.is_empty() || !access.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Failure { is_final: true, why: "its token is not a bearer token".into() });
        }
        let life = answer.expires_in().filter(|life| !life.is_zero());
        let used = life.map(|life| life - RENEW_AHEAD.min(life / 2));
        let refresh = answer.refresh_token().map(|token| token.secret().clone());
        Ok(Tokens {
            access,
            refresh: refresh.filter(|token| !token.is_empty()),
            renew_at: used.map(|used| now().saturating_add(used.as_secs())),
        })
    }

    /// RFC 7009. The library's own request refuses a loopback endpoint.
    pub async fn revoke(&self, web: &Web, token: &str, kind: &str) -> Result<(), String> {
        let endpoint = self.revocation_endpoint.as_ref().ok_or("it offers no revocation")?;
        let mut request = web.request(Method::POST, endpoint)?;
        let Client { id, secret, posts_secret } = &self.client;
        let mut fields = vec![("token", token), ("token_type_hint", kind)];
        match secret {
            Some(secret) if !posts_secret => {
                let encode = |text: &str| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                };
                request = request.basic_auth(encode(id), Some(encode(secret)));
            }
            Some(secret) => fields.extend([("client_id", id.as_str()), ("client_secret", secret)]),
            None => fields.push(("client_id", id)),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body);
        match web::send(request).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, _) => Err(format!("it answered HTTP {status}")),
        }
    }
}

impl<'a> AsyncHttpClient<'a> for Web {
    type Error = io::Error;
    type Future = BoxFuture<'a, io::Result<HttpResponse>>;

    fn call(&'a self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let mut headers = head.headers;
            headers.remove(hyper::header::ACCEPT);
            let request = self.request(head.method, &head.uri.to_string());
            let request = request.map_err(io::Error::other)?.headers(headers).body(body);
            let (status, body) = web::send(request).await.map_err(io::Error::other)?;
            standard(status, &body).map_err(io::Error::other)
        })
    }
}

/// Puts a token endpoint's answer in the form that RFC 6749 gives it. Real ones send a lifetime as
/// text or a fraction, scopes as a list, no type, and errors with status 200.
fn standard(status: StatusCode, body: &[u8]) -> Result<HttpResponse, String> {
    let answer = serde_json::from_slice::<serde_json::Map<_, _>>(body).ok();
    let is_verdict = status.is_success() || matches!(status.as_u16(), 400 | 401 | 403);
    let Some(mut answer) = answer.filter(|_| is_verdict) else {
        return Err(format!("it answered HTTP {status}, with no tokens"));
    };
    answer.remove("scope");
    answer.entry("token_type").or_insert("Bearer".into());
    let life = answer.remove("expires_in").unwrap_or_default();
    if let Some(life) = life.as_f64().or_else(|| life.as_str()?.parse().ok()) {
        answer.insert("expires_in".into(), (life as u64).into());
    }
    let is_granted = status.is_success() && answer.contains_key("access_token");
    let mut response = HttpResponse::new(Value::from(answer).to_string().into());
    *response.status_mut() = if is_granted { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    Ok(response)
}
