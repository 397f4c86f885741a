//! A server's sign-in on disk: one private file, replaced whole, and changed only under its lock.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use sealwire::Digest;
use sealwire_os::files::{create_private_directory, private_options};
use sealwire_os::lock::Lock;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use url::Url;

use super::challenge::Challenge;
use super::client::Client;
use crate::limits::OAUTH_TIMEOUT;
use crate::{Files, files, rpc};

const FOLDER: &str = "oauth";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Store {
    pub files: Files,
    pub server: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Of the server's `url`. Nothing here is used with another.
    url: Digest,
    /// What the server has asked for since the last sign-in, so that the next can ask for it.
    pub challenge: Option<Challenge>,
    pub session: Option<Session>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub issuer: String,
    pub resource: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub client: Client,
    /// Those that were asked for.
    pub scopes: BTreeSet<String>,
    /// `None` once the sign-in has ended.
    pub tokens: Option<Tokens>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// In seconds of [`now`], a little before the access token expires.
    pub renew_at: Option<u64>,
}

/// The right to change one server's record.
pub struct Locked<'a> {
    store: &'a Store,
    _lock: Lock,
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Record {
    pub fn new(url: &Url) -> Self {
        Self { url: Digest::of(&[url.as_str().as_bytes()]), ..Self::default() }
    }

    pub fn is_for(&self, url: &Url) -> bool {
        self.url == Self::new(url).url
    }

    pub fn tokens(&self) -> Option<&Tokens> {
        self.session.as_ref()?.tokens.as_ref()
    }
}

impl Session {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let tokens = self.tokens.iter().flat_map(|all| [Some(&all.access), all.refresh.as_ref()]);
        tokens.chain([self.client.secret.as_ref()]).flatten().map(String::as_str)
    }
}

impl Store {
    fn path(&self, extension: &str) -> PathBuf {
        let folder = self.files.directory().join("mcp").join(FOLDER);
        folder.join(&self.server).with_extension(extension)
    }

    /// Whichever URL it is for.
    pub fn read_any(&self) -> Result<Option<Record>, String> {
        let path = self.path("json");
        let text = files::read(&path).map_err(|error| error.to_string())?;
        // The parser's own words may quote a token.
        let damaged = |_| format!("{} is damaged", path.display());
        (!text.is_empty()).then(|| serde_json::from_str(&text).map_err(damaged)).transpose()
    }

    pub fn read(&self, url: &Url) -> Result<Record, String> {
        let record = self.read_any()?.filter(|record| record.is_for(url));
        Ok(record.unwrap_or_else(|| Record::new(url)))
    }

    /// Excludes other tasks and other processes. A holder makes at most one request.
    pub async fn lock(&self) -> Result<Locked<'_>, String> {
        let folder = self.files.private(FOLDER).map_err(|error| error.to_string())?;
        let path = self.path("lock");
        let failed = |error| format!("cannot lock {}: {error}", path.display());
        create_private_directory(&folder).map_err(failed)?;
        // Of its own, so that it also covers a half-written file, whatever the rules above it say.
        let ignore = folder.join(".gitignore");
        if !ignore.exists() {
            files::write(&ignore, "*\n").map_err(|error| error.to_string())?;
        }
        let deadline = Instant::now() + 3 * OAUTH_TIMEOUT;
        while Instant::now() < deadline {
            let file = private_options().create(true).append(true).open(&path);
            if let Some(_lock) = file.and_then(Lock::try_acquire).map_err(failed)? {
                return Ok(Locked { store: self, _lock });
            }
            sleep(LOCK_POLL_INTERVAL).await;
        }
        Err(format!("another process does not let go of {}", path.display()))
    }
}

impl Locked<'_> {
    pub fn write(&self, record: &Record) -> Result<(), String> {
        files::write(&self.store.path("json"), &rpc::text(record))
            .map_err(|error| error.to_string())
    }

    pub fn remove(&self) -> Result<(), String> {
        let path = self.store.path("json");
        std::fs::remove_file(&path)
            .map_err(|error| format!("cannot remove {}: {error}", path.display()))
    }
}
