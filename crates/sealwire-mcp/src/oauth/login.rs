//! Signing in with an authorization code and PKCE, and signing out.

use std::collections::BTreeSet;

use hyper::{HeaderMap, StatusCode};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, Scope};
use url::Url;

use super::bearer;
use super::callback::{Callback, Reply};
use super::challenge::Challenge;
use super::client::{Client, spaced};
use super::discovery::{Discovered, Provider, discover, is_same, lists};
use super::settings::{check_scopes, has_own_authorization};
use super::store::{Record, Session, Store};
use super::target::{REMEDY, Target};
use super::web::Web;
use crate::Files;
use crate::descriptor::visible;
use crate::host::http::configured_headers;
use crate::host::server::expand;
use crate::limits::LOGIN_TIMEOUT;
use crate::names::segment;

const OFFLINE: &str = "offline_access";

/// A sign-in that waits for the user to visit [`url`](Self::url). All its text is safe to print.
pub struct Login {
    target: Target,
    web: Web,
    /// The server's own, from `mcp.toml`.
    headers: HeaderMap,
    provider: Provider,
    session: Session,
    callback: Callback,
    url: Url,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
}

/// How signing out went. In each case no token is left on this machine.
pub enum Logout {
    NotSignedIn,
    Revoked,
    /// With the reason. Copies of the tokens stay good until they expire.
    NotRevoked(String),
}

impl Login {
    /// Asks for `more` scopes besides the usual ones. A former sign-in lasts until this one succeeds.
    pub async fn begin(files: &Files, name: &str, more: &[String]) -> Result<Self, String> {
        check_scopes("--scope", more)?;
        let config = files.config().map_err(|error| error.to_string())?;
        let server = config.servers.get(name).ok_or("mcp.toml has no such server")?;
        let target = Target::new(files, name, server)?;
        if has_own_authorization(server) {
            return Err("mcp.toml gives it an `Authorization` header; remove that first".into());
        }
        let web = target.web()?;
        let headers = configured_headers(server)?;
        // A damaged record is replaced.
        let former = target.read().unwrap_or_default();
        // Some servers refuse only a call, or only one that needs more scopes.
        let challenge = match Challenge::of(&target.probe(&web, headers.clone()).await?) {
            Some(now) => Some(former.challenge.clone().unwrap_or_default().with(&now)),
            None => former.challenge.clone(),
        };
        let pinned = target.settings.issuer.as_deref();
        let found = discover(&web, &target.url, challenge.as_ref(), pinned).await?;
        check_binding(&target, &found.provider)?;
        let (authorization, token_endpoint) = endpoints(&web, &found.provider).await?;
        let mut scopes = choose_scopes(&target, &found, challenge.as_ref(), &former);
        scopes.extend(more.iter().cloned());
        // By itself it would take the place of the authorization server's default scopes.
        if !scopes.is_empty() && lists(&found.provider.scopes_supported, OFFLINE) {
            scopes.insert(OFFLINE.into());
        }

        let Discovered { resource, provider, is_assumed, .. } = found;
        let callback = Callback::open(target.settings.redirect_uri.as_deref()).await?;
        let client =
            Client::obtain(&web, &target.settings, &provider, &callback.uri, &scopes).await;
        let client = client.map_err(|why| match is_assumed {
            true => format!(
                "it describes no OAuth; if it takes a key, put that in `headers`. Else: {why}"
            ),
            false => why,
        })?;
        let (pkce, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state) = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(authorization))
            .set_redirect_uri(callback.uri.clone())
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(pkce)
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .add_extra_param("resource", &resource)
            .url();
        let session = Session {
            issuer: provider.issuer.clone(),
            resource,
            token_endpoint,
            revocation_endpoint: provider.revocation_endpoint.clone(),
            client,
            scopes,
            tokens: None,
        };
        Ok(Self { target, web, headers, provider, session, callback, url, state, verifier })
    }

    /// For the user's browser.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    pub fn issuer(&self) -> String {
        visible(&self.provider.issuer)
    }

    /// Those that it asks for, with spaces between them.
    pub fn scopes(&self) -> String {
        spaced(&self.session.scopes)
    }

    /// Waits for the browser to come back, or for `paste` to give the address at which it ended.
    /// `paste` is told whether its last line was not that address.
    pub async fn finish(self, mut paste: impl AsyncFnMut(bool) -> String) -> Result<(), String> {
        let Self { target, web, mut headers, mut session, callback, verifier, .. } = self;
        let state = self.state.secret();
        let pasted = async {
            let mut line = paste(false).await;
            loop {
                match Reply::parse(&line, state) {
                    Some(reply) => return reply,
                    None => line = paste(true).await,
                }
            }
        };
        let reply = tokio::select! {
            reply = callback.wait(state) => reply,
            reply = pasted => reply,
            () = tokio::time::sleep(LOGIN_TIMEOUT) => {
                let minutes = LOGIN_TIMEOUT.as_secs() / 60;
                return Err(format!("the browser did not come back in {minutes} minutes"));
            }
        };
        let code = reply.code(&self.provider)?;
        let issuer = visible(&session.issuer);
        let tokens = session.redeem(&web, code, verifier, callback.uri).await;
        let tokens =
            tokens.map_err(|failure| format!("{issuer} gave no token: {}", failure.why))?;

        headers.extend(bearer::header(&tokens));
        // If the server is away just now, the token is kept.
        let probed = target.probe(&web, headers).await;
        if probed.is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED) {
            return Err(format!("it refuses the token that {issuer} gave"));
        }
        session.tokens = Some(tokens);
        let mut record = Record::new(&target.url);
        record.session = Some(session);
        target.store.lock().await?.write(&record)
    }
}

/// A client that was registered beforehand belongs to one issuer: `oauth.issuer`, or else the first
/// that it was used with. A server that names another must not get its secret.
fn check_binding(target: &Target, provider: &Provider) -> Result<(), String> {
    let (Some(id), None) = (&target.settings.client_id, &target.settings.issuer) else {
        return Ok(());
    };
    match target.store.read_any().ok().flatten().and_then(|record| record.session) {
        Some(old) if old.client.id == expand(id)? && !is_same(&old.issuer, &provider.issuer) => {
            Err(format!(
                "`oauth.client_id` was used with {}, and the server now names {}; \
                 if the client is registered there, give that as `oauth.issuer`",
                visible(&old.issuer),
                visible(&provider.issuer)
            ))
        }
        _ => Ok(()),
    }
}

/// The authorization and the token endpoint, both checked before the user is sent anywhere.
async fn endpoints(web: &Web, provider: &Provider) -> Result<(Url, String), String> {
    let issuer = visible(&provider.issuer);
    let (Some(authorization), Some(token)) =
        (&provider.authorization_endpoint, &provider.token_endpoint)
    else {
        return Err(format!("{issuer} offers no sign-in with a browser"));
    };
    if !lists(&provider.code_challenge_methods_supported, "S256") {
        return Err(format!("{issuer} does not offer PKCE with S256, which MCP requires"));
    }
    Ok((web.vet(authorization).await?, web.vet(token).await?.into()))
}

/// What the server's refusals named, or else what its metadata proposes. What the former sign-in
/// asked for is kept, so that a step up loses nothing.
fn choose_scopes(
    target: &Target,
    found: &Discovered,
    challenge: Option<&Challenge>,
    former: &Record,
) -> BTreeSet<String> {
    if let Some(fixed) = &target.settings.scopes {
        return fixed.iter().cloned().collect();
    }
    let named = challenge.map(|challenge| &challenge.scopes).filter(|named| !named.is_empty());
    let mut scopes = named.cloned().unwrap_or_else(|| found.scopes.iter().cloned().collect());
    let former = former.session.as_ref().filter(|old| old.issuer == found.provider.issuer);
    scopes.extend(former.into_iter().flat_map(|old| old.scopes.clone()));
    scopes
}

impl Logout {
    /// It also works for a server that `mcp.toml` no longer has.
    pub async fn run(files: &Files, name: &str) -> Result<Self, String> {
        let config = files.config().map_err(|error| error.to_string())?;
        let server = config.servers.get(name);
        let target = server.map(|server| Target::new(files, name, server));
        let store = Store { files: files.clone(), server: name.into() };
        if name != segment(name) || matches!(store.read_any(), Ok(None)) {
            return target.ok_or("mcp.toml has no such server")?.map(|_| Self::NotSignedIn);
        }
        let target = target.and_then(Result::ok);

        let locked = store.lock().await?;
        let mut record = match store.read_any() {
            Ok(None) => return Ok(Self::NotSignedIn),
            Ok(Some(record)) => record,
            Err(why) => return locked.remove().map(|()| Self::NotRevoked(why)),
        };
        let session = record.session.take();
        match session.clone() {
            // Only to keep a registered client bound to its issuer.
            Some(mut kept) if target.as_ref().is_some_and(|to| to.settings.client_id.is_some()) => {
                kept.tokens = None;
                kept.client.secret = None;
                kept.scopes.clear();
                record.challenge = None;
                record.session = Some(kept);
                locked.write(&record)?;
            }
            _ => locked.remove()?,
        }
        drop(locked);

        let Some(session @ Session { tokens: Some(tokens), .. }) = &session else {
            return Ok(Self::NotSignedIn);
        };
        let web = target.map_or_else(|| Web::new(Vec::new(), REMEDY), |target| target.web())?;
        let access = session.revoke(&web, &tokens.access, "access_token").await;
        // RFC 7009 requires only this kind to be revocable.
        let revoked = match &tokens.refresh {
            Some(token) => session.revoke(&web, token, "refresh_token").await,
            None => access,
        };
        Ok(revoked.map_or_else(Self::NotRevoked, |()| Self::Revoked))
    }
}
