//! An identity provider's public keys, followed as it rotates them.

use std::path::PathBuf;
use std::sync::Arc;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header, Validation};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{Rejection, Settings};
use crate::files::{self, Stamp, stamp};
use crate::limits::{KEYS_FRESH, KEYS_PAUSE, KEYS_STALE};
use crate::oauth::discovery::{provider, silent};
use crate::oauth::web::Web;

pub struct Keys {
    /// What a relative `keys` is relative to.
    directory: PathBuf,
    known: Mutex<Option<Arc<Known>>>,
    /// When the last load began. It is held during a load.
    loading: tokio::sync::Mutex<Option<Instant>>,
}

struct Known {
    source: (Settings, Stamp),
    keys: Vec<(Jwk, DecodingKey)>,
    /// When the last load began, and the last one that succeeded.
    tried: Instant,
    loaded: Option<Instant>,
}

/// Its keys are read one by one, so that one of an unknown kind spoils no other.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

type Decoded = Result<Value, Error>;

impl Keys {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, known: Mutex::default(), loading: Default::default() }
    }

    /// The claims of a token that one of the keys signed, or what else is wrong with it.
    pub(super) async fn decode(
        &self,
        settings: &Settings,
        header: &Header,
        token: &str,
        validation: &Validation,
    ) -> Result<Decoded, Rejection> {
        let arrived = Instant::now();
        let fresh = self.known(settings).filter(|known| known.tried.elapsed() < KEYS_FRESH);
        if let Some(decoded) = fresh.and_then(|known| known.decode(header, token, validation)) {
            return Ok(decoded);
        }
        // It may be signed with a new key.
        let known = self.load(settings, arrived).await;
        known.decode(header, token, validation).ok_or(match known.loaded == Some(known.tried) {
            true => Rejection::Invalid("the token is not signed by a key of the issuer"),
            false => Rejection::Unavailable,
        })
    }

    fn file(&self, settings: &Settings) -> Option<PathBuf> {
        Some(self.directory.join(settings.keys_file()?))
    }

    fn stamp(&self, settings: &Settings) -> Stamp {
        stamp(&self.file(settings)?)
    }

    fn known(&self, settings: &Settings) -> Option<Arc<Known>> {
        let known = self.known.lock().clone()?;
        (known.source.0 == *settings && known.source.1 == self.stamp(settings)).then_some(known)
    }

    /// The keys as they stood after `since`. Callers that wait together share one load.
    async fn load(&self, settings: &Settings, since: Instant) -> Arc<Known> {
        let mut began = self.loading.lock().await;
        let old = self.known(settings);
        if let Some(known) = old.clone().filter(|known| known.tried >= since) {
            return known;
        }
        // Anyone can send a token with an unknown key, and must not flood the provider that way.
        if let Some(last) = began.filter(|_| self.file(settings).is_none()) {
            sleep_until(last + KEYS_PAUSE).await;
        }
        let tried = *began.insert(Instant::now());
        let source = (settings.clone(), self.stamp(settings));
        let known = Arc::new(match self.fetch(settings).await {
            Ok(set) => Known { source, keys: set.usable(), tried, loaded: Some(tried) },
            Err(why) => {
                tracing::warn!("cannot load the keys of {}: {why}", settings.issuer);
                let keys = old.as_ref().map(|old| old.keys.clone()).unwrap_or_default();
                Known { source, keys, tried, loaded: old.and_then(|old| old.loaded) }
            }
        });
        *self.known.lock() = Some(known.clone());
        known
    }

    async fn fetch(&self, settings: &Settings) -> Result<KeySet, String> {
        if let Some(path) = self.file(settings) {
            let text = files::read(&path).map_err(|error| error.to_string())?;
            return serde_json::from_str(&text)
                .map_err(|_| format!("{} holds no JWK set", path.display()));
        }
        let named = [Some(settings.issuer.as_str()), settings.keys_url()].into_iter().flatten();
        let named = named.filter_map(|url| url.parse().ok()).collect();
        let web = Web::new(named, "if you trust it, give the keys' URL as `jwt.keys` in mcp.toml")?;
        let url = match settings.keys_url() {
            Some(url) => url.into(),
            None => {
                let provider = provider(&web, &settings.issuer).await?;
                let provider = provider.ok_or_else(|| silent(&settings.issuer))?;
                provider.jwks_uri.ok_or("its metadata has no `jwks_uri`; set `jwt.keys`")?
            }
        };
        web.document(&url).await?.ok_or_else(|| "their URL has no JWK set".into())
    }
}

impl KeySet {
    fn usable(self) -> Vec<(Jwk, DecodingKey)> {
        let keys = self.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        keys.filter(|key| matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature)))
            .filter_map(|jwk| DecodingKey::from_jwk(&jwk).ok().map(|key| (jwk, key)))
            .collect()
    }
}

impl Known {
    /// `None` if no key here signed it.
    fn decode(&self, header: &Header, token: &str, validation: &Validation) -> Option<Decoded> {
        self.loaded.filter(|loaded| loaded.elapsed() < KEYS_STALE)?;
        let fitting = self.keys.iter().filter(|(jwk, key)| {
            let ids = header.kid.as_ref().zip(jwk.common.key_id.as_ref());
            key.family() == header.alg.family()
                && ids.is_none_or(|(wanted, id)| wanted == id)
                && jwk.common.key_algorithm.is_none_or(|own| own == header.alg.into())
        });
        fitting
            .map(|(_, key)| jsonwebtoken::decode(token, key, validation).map(|token| token.claims))
            .find(|decoded| {
                !decoded
                    .as_ref()
                    .is_err_and(|error| matches!(error.kind(), ErrorKind::InvalidSignature))
            })
    }
}
