//! Where a directory's log is: in its own files, or in PostgreSQL.

use sealwire_log::{Log, LogError, Storage};

use super::Directory;
use crate::{Error, Identity, PostgresUrl, Result};

impl Directory {
    /// Keeps the log in PostgreSQL, whatever `sealwire.toml` says, and writes the URL nowhere.
    pub fn with_postgres(self, url: PostgresUrl) -> Self {
        Self { given_postgres: Some(url), ..self }
    }

    /// The database that holds the log, if one does.
    pub fn postgres(&self) -> Result<Option<PostgresUrl>> {
        match &self.given_postgres {
            Some(url) => Ok(Some(url.clone())),
            None => Ok(self.config()?.postgres),
        }
    }

    /// The log. One in PostgreSQL is found by the key's identity, or by the URL's `identity`.
    pub(crate) fn storage(&self) -> Result<Storage> {
        self.storage_of(None)
    }

    /// `owner` stands in for a key that is not in place yet.
    pub(crate) fn storage_of(&self, owner: Option<Identity>) -> Result<Storage> {
        let Some(url) = self.postgres()? else { return Ok(self.files()) };
        if self.has_log_in_files() {
            return Err(Error::Invalid(format!(
                "{} has its log in files, and is told to use {url}; move the log there with \
                 `sealwire log move`, or leave the URL out",
                self.path.display()
            )));
        }
        self.log_at(&url, owner)
    }

    pub(crate) fn files(&self) -> Storage {
        Storage::directory(self.log_path())
    }

    /// A journal that cannot be read counts as a log.
    pub(crate) fn has_log_in_files(&self) -> bool {
        !matches!(self.files().size(), Ok(0) | Err(LogError::Moved))
    }

    fn log_at(&self, url: &PostgresUrl, owner: Option<Identity>) -> Result<Storage> {
        let has_key = self.has_key() || self.given_key.is_some();
        let owner = match owner {
            None if has_key => Some(self.key()?.identity()),
            owner => owner,
        };
        match (owner, url.identity) {
            (Some(owner), Some(named)) if owner != named => Err(Error::Invalid(format!(
                "the PostgreSQL URL names the log of {named}, and the key is that of {owner}"
            ))),
            (Some(owner), _) | (_, Some(owner)) => url.storage(owner),
            (None, None) => Err(Error::Invalid(format!(
                "{} has no key, so its log in {url} cannot be told from the others; give the key, \
                 or add identity=did:key:… to the URL",
                self.path.display()
            ))),
        }
    }

    /// Moves the log to that database, or with none to files. Returns the number of entries.
    pub(crate) fn move_log(&self, to: Option<PostgresUrl>) -> Result<u64> {
        // Settings that name the target already leave only the files to move from.
        let from = self.postgres()?.filter(|from| Some(from) != to.as_ref());
        if from.is_none() && to.is_none() {
            return Err(Error::Invalid(format!("{} has its log in files", self.path.display())));
        }
        // A copy must not pass for the original by moving. What does not open is left to the move.
        if from.is_none()
            && self.has_log_in_files()
            && let Ok((log, Some(ledger))) = Log::open(self.files())
        {
            self.stamp().check(&log, &ledger)?;
        }
        let source = from.map_or_else(|| Ok(self.files()), |url| self.log_at(&url, None))?;
        // A directory that has its log needs no key to say whose that is.
        let owner = source.head().ok().flatten().map(|head| head.owner);
        let target = to.as_ref().map_or_else(|| Ok(self.files()), |url| self.log_at(url, owner))?;
        let entries = source.move_to(&target, |_, _| ())?;
        if to.is_none() {
            self.stamp().renew(&Log::open(target)?.0)?;
        }
        // A URL that is given from outside is kept out of the file on purpose.
        let kept = to.filter(|to| Some(to) != self.given_postgres.as_ref());
        self.configure(|config| {
            config.postgres = kept;
            Ok(())
        })?;
        Ok(entries)
    }
}
