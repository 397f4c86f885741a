//! The token that goes with each request to a server, and what is done when it is refused.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use reqwest::Response;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::challenge::Challenge;
use super::client::spaced;
use super::need::Need;
use super::settings::has_own_authorization;
use super::store::{Record, Session, Tokens, now};
use super::target::Target;
use crate::limits::{RENEW_PAUSE, RETRY_FIRST};
use crate::secrets::add_token;
use crate::{Files, config};

/// One server's sign-in, as its connections use it. It is empty for a server that has no `url`, or
/// has credentials in `mcp.toml`.
#[derive(Clone)]
pub struct Bearer(Option<Arc<Inner>>);

struct Inner {
    target: Target,
    /// When a renewal last failed. It is held throughout a renewal.
    renewal: Arc<Mutex<Option<Instant>>>,
    /// The last token that was refused though it had just been renewed, and when.
    futile: parking_lot::Mutex<Option<(String, Instant)>>,
}

/// One request, which is sent again only if the server refused it for its token.
pub struct Attempt<'a> {
    bearer: &'a Bearer,
    sent: Option<Tokens>,
    is_retry: bool,
}

pub fn header(tokens: &Tokens) -> HeaderMap {
    let value = HeaderValue::try_from(format!("Bearer {}", tokens.access));
    HeaderMap::from_iter(value.ok().map(|mut value| {
        value.set_sensitive(true);
        (AUTHORIZATION, value)
    }))
}

impl Bearer {
    pub fn new(files: &Files, name: &str, settings: &config::Server) -> Self {
        let has_password = |url: &Url| !url.username().is_empty() || url.password().is_some();
        // The endpoint reports a `url` that is invalid.
        let target = Target::new(files, name, settings).ok();
        let target = target.filter(|to| !has_own_authorization(settings) && !has_password(&to.url));
        Self(target.map(|target| {
            Arc::new(Inner { target, renewal: Arc::default(), futile: Default::default() })
        }))
    }

    pub fn attempt(&self) -> Attempt<'_> {
        Attempt { bearer: self, sent: None, is_retry: false }
    }

    /// Waits for a renewal that is under way. A process that ended first would lose the new token.
    pub async fn finish(&self) {
        if let Some(inner) = &self.0 {
            drop(inner.renewal.lock().await);
        }
    }
}

impl Attempt<'_> {
    /// What to add to the request. It is only for the origin of the server's `url`.
    pub async fn headers(&mut self) -> Result<HeaderMap, String> {
        let Some(inner) = &self.bearer.0 else { return Ok(HeaderMap::new()) };
        let record = inner.read()?;
        // A backup has the others, where a file server can come upon them.
        record.session.iter().flat_map(|session| session.secrets()).for_each(add_token);
        self.sent = record.tokens().cloned();
        let is_due = |tokens: &&Tokens| {
            tokens.refresh.is_some() && tokens.renew_at.is_some_and(|at| at <= now())
        };
        if !self.is_retry
            && let Some(due) = self.sent.as_ref().filter(is_due)
            // If this fails, the token may still be good.
            && let Ok(renewed) = inner.renew(due).await
        {
            self.sent = renewed;
        }
        let tokens = self.sent.iter().flat_map(|all| all.refresh.iter().chain([&all.access]));
        tokens.for_each(|token| add_token(token));
        Ok(self.sent.as_ref().map(header).unwrap_or_default())
    }

    /// Takes each response. An error means that the server did not run the request, and says what
    /// the user must do.
    pub async fn should_retry(&mut self, response: &Response) -> Result<bool, String> {
        let Some(inner) = &self.bearer.0 else { return Ok(false) };
        let Some(challenge) = Challenge::of(response) else { return Ok(false) };
        let record = inner.read()?;
        let need = if response.status() == StatusCode::UNAUTHORIZED {
            if self.has_other_token(inner, &record).await? {
                self.is_retry = true;
                return Ok(true);
            }
            Need::SignIn
        } else {
            match record.session.as_ref().filter(|_| self.sent.is_some()) {
                None => Need::SignIn,
                Some(session) if challenge.scopes.is_subset(&session.scopes) => Need::Rights,
                Some(_) if inner.target.settings.scopes.is_some() => {
                    let wanted = spaced(&challenge.scopes);
                    tracing::warn!("{} wants the scopes {wanted}", inner.target.store.server);
                    Need::Settings
                }
                Some(_) => Need::Scopes,
            }
        };
        if let Err(why) = inner.remember(&record, &challenge).await {
            tracing::warn!("{}: {why}", inner.target.store.server);
        }
        Err(inner.advice(need))
    }

    async fn has_other_token(&self, inner: &Arc<Inner>, record: &Record) -> Result<bool, String> {
        let Some(sent) = &self.sent else { return Ok(!self.is_retry && record.tokens().is_some()) };
        if self.is_retry {
            *inner.futile.lock() = Some((sent.access.clone(), Instant::now()));
            return Ok(false);
        }
        // A server that refuses every token must not cost a renewal for each request.
        let is_futile = |(token, when): &(String, Instant)| {
            *token == sent.access && when.elapsed() < RENEW_PAUSE
        };
        if inner.futile.lock().as_ref().is_some_and(is_futile) {
            return Ok(false);
        }
        Ok(inner.renew(sent).await?.is_some_and(|new| new != *sent))
    }
}

impl Inner {
    fn advice(&self, need: Need) -> String {
        need.advice(Some(&self.target.store.files), &self.target.store.server)
    }

    fn read(&self) -> Result<Record, String> {
        self.target.read().map_err(|why| {
            tracing::warn!("{why}");
            self.advice(Need::Unreadable)
        })
    }

    async fn remember(&self, record: &Record, challenge: &Challenge) -> Result<(), String> {
        let joined = |record: &Record| record.challenge.clone().unwrap_or_default().with(challenge);
        if record.challenge == Some(joined(record)) {
            return Ok(());
        }
        let locked = self.target.store.lock().await?;
        // The tokens of a former `url` stay until `login` or `logout`, in case the change is undone.
        let is_other = |old: Record| !old.is_for(&self.target.url) && old.session.is_some();
        if self.target.store.read_any()?.is_some_and(is_other) {
            return Ok(());
        }
        let mut record = self.target.read()?;
        record.challenge = Some(joined(&record));
        locked.write(&record)
    }

    /// What takes the place of `stale`: `None` if the sign-in has ended.
    async fn renew(self: &Arc<Self>, stale: &Tokens) -> Result<Option<Tokens>, String> {
        let mut failed_at = self.renewal.clone().lock_owned().await;
        if failed_at.is_some_and(|when| when.elapsed() < RETRY_FIRST) {
            return Err(self.advice(Need::Renewal));
        }
        let inner = self.clone();
        let stale = stale.clone();
        // It goes on if the call is cancelled, for the old refresh token may be spent already.
        let renewed = tokio::spawn(async move {
            let renewed = inner.renew_locked(&stale).await;
            *failed_at = renewed.is_err().then(Instant::now);
            let server = &inner.target.store.server;
            renewed.inspect_err(|why| tracing::warn!("{server}: cannot renew its sign-in: {why}"))
        });
        renewed.await.ok().and_then(Result::ok).ok_or_else(|| self.advice(Need::Renewal))
    }

    async fn renew_locked(&self, stale: &Tokens) -> Result<Option<Tokens>, String> {
        let locked = self.target.store.lock().await?;
        let mut record = self.target.read()?;
        let current = record.tokens().cloned();
        // Another process may have been first. A refresh token that is used twice ends the sign-in.
        let (Some(session), Some(token), true) =
            (&record.session, &stale.refresh, current.as_ref() == Some(stale))
        else {
            return Ok(current);
        };
        // The token is not spent unless its successor can be stored.
        locked.write(&record)?;
        let tokens = match session.refresh(&self.target.web()?, token).await {
            Ok(tokens) => Some(tokens),
            Err(failure) if failure.is_final => {
                tracing::warn!(
                    "{}: its sign-in has ended: {}",
                    self.target.store.server,
                    failure.why
                );
                None
            }
            Err(failure) => return Err(failure.why),
        };
        // A crash before this is stored leaves a spent token, and the user has to sign in again.
        record.session = Some(Session { tokens: tokens.clone(), ..session.clone() });
        locked.write(&record).map(|()| tokens)
    }
}
