//! From a server's URL to its authorization server: RFC 9728, then RFC 8414 or OpenID Connect.

use serde::Deserialize;
use url::Url;

use super::challenge::Challenge;
use super::settings::is_scope;
use super::web::{Web, origin};
use crate::descriptor::visible;
use crate::limits::SCOPES_MAX;

pub const PROTECTED_RESOURCE: &str = "oauth-protected-resource";

#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// An authorization server's metadata.
#[derive(Default, Deserialize)]
pub struct Provider {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) struct Discovered {
    /// What tokens are asked for (RFC 8707).
    pub resource: String,
    /// Those that the server proposes.
    pub scopes: Vec<String>,
    pub provider: Provider,
    /// Nothing was published, so its endpoints are the defaults of 2025-03-26.
    pub is_assumed: bool,
}

pub fn lists(list: &Option<Vec<String>>, wanted: &str) -> bool {
    list.iter().flatten().any(|one| one == wanted)
}

/// The well-known name goes between the origin and the path.
pub fn well_known(url: &Url, name: &str) -> String {
    format!("{}/.well-known/{name}{}", origin(url), url.path().trim_end_matches('/'))
}

/// `challenge` is `None` if the server has refused nothing.
pub(super) async fn discover(
    web: &Web,
    server: &Url,
    challenge: Option<&Challenge>,
    pinned: Option<&str>,
) -> Result<Discovered, String> {
    let Some(described) = protected_resource(web, server, challenge).await? else {
        return undescribed(web, server, challenge.is_some(), pinned).await;
    };
    // Or a server could have the user fetch it a token that is good at another.
    if !Url::parse(&described.resource).is_ok_and(|resource| contains(&resource, server)) {
        let other = visible(&described.resource);
        return Err(format!("its OAuth metadata is for {other}, which is not its `url`"));
    }
    let issuers = described.authorization_servers.unwrap_or_default();
    let mut problem = None;
    for issuer in issuers.iter().filter(|one| pinned.is_none_or(|pinned| is_same(one, pinned))) {
        match provider(web, issuer).await.and_then(|found| found.ok_or_else(|| silent(issuer))) {
            Ok(provider) => {
                let scopes = described.scopes_supported.into_iter().flatten();
                let scopes = scopes.filter(|scope| is_scope(scope)).take(SCOPES_MAX).collect();
                let resource = described.resource;
                return Ok(Discovered { resource, scopes, provider, is_assumed: false });
            }
            Err(why) => problem = problem.or(Some(why)),
        }
    }
    Err(problem.unwrap_or_else(|| match issuers.is_empty() {
        true => "its OAuth metadata names no authorization server".into(),
        false => format!(
            "it signs in at {}, which is not `oauth.issuer`",
            visible(&issuers.join(" or "))
        ),
    }))
}

async fn protected_resource(
    web: &Web,
    server: &Url,
    challenge: Option<&Challenge>,
) -> Result<Option<ProtectedResource>, String> {
    let named = challenge.and_then(|challenge| challenge.resource_metadata.clone());
    let at_root = format!("{}/.well-known/{PROTECTED_RESOURCE}", origin(server));
    let mut places = Vec::from_iter(named);
    places.extend([well_known(server, PROTECTED_RESOURCE), at_root]);
    first(web, places).await
}

/// A server of 2025-03-26 describes no resource, and is its own authorization server.
async fn undescribed(
    web: &Web,
    server: &Url,
    has_refused: bool,
    pinned: Option<&str>,
) -> Result<Discovered, String> {
    let own = origin(server);
    let issuer = pinned.unwrap_or(&own);
    let published = provider(web, issuer).await?;
    let is_assumed = published.is_none();
    let provider = match published {
        Some(provider) => provider,
        None if pinned.is_some() => return Err(silent(issuer)),
        None if !has_refused => return Err("it asks for no sign-in, and describes none".into()),
        None => Provider {
            authorization_endpoint: Some(format!("{own}/authorize")),
            token_endpoint: Some(format!("{own}/token")),
            registration_endpoint: Some(format!("{own}/register")),
            // That revision requires it.
            code_challenge_methods_supported: Some(vec!["S256".into()]),
            issuer: own.clone(),
            ..Provider::default()
        },
    };
    let path = Some(server.path()).filter(|path| *path != "/").unwrap_or_default();
    Ok(Discovered { resource: format!("{own}{path}"), scopes: Vec::new(), provider, is_assumed })
}

/// `None` if the issuer publishes no metadata.
pub async fn provider(web: &Web, issuer: &str) -> Result<Option<Provider>, String> {
    let url = web.vet(issuer).await?;
    let appended =
        format!("{}/.well-known/openid-configuration", url.as_str().trim_end_matches('/'));
    let inserted = ["oauth-authorization-server", "openid-configuration"];
    let mut places = Vec::from(inserted.map(|name| well_known(&url, name)));
    places.push(appended);
    match first::<Provider>(web, places).await? {
        Some(found) if !is_same(&found.issuer, issuer) => Err(format!(
            "the metadata of {} is of another issuer, {}",
            visible(issuer),
            visible(&found.issuer)
        )),
        found => Ok(found),
    }
}

pub fn silent(issuer: &str) -> String {
    format!("{} publishes no OAuth or OpenID Connect metadata", visible(issuer))
}

async fn first<T: serde::de::DeserializeOwned>(
    web: &Web,
    mut places: Vec<String>,
) -> Result<Option<T>, String> {
    places.dedup();
    for place in places {
        if let Some(found) = web.document(&place).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Issuers are compared as text. Only the slash after a bare origin may differ: URL libraries add it,
/// and both spellings have their metadata in the same place.
pub fn is_same(a: &str, b: &str) -> bool {
    let adds_slash = |long: &str, bare: &str| {
        long.strip_suffix('/') == Some(bare) && bare.matches('/').count() == 2
    };
    a == b || adds_slash(a, b) || adds_slash(b, a)
}

fn contains(resource: &Url, server: &Url) -> bool {
    let below = server.path().strip_prefix(resource.path().trim_end_matches('/'));
    resource.origin() == server.origin()
        && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
}
