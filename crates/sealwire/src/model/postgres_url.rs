//! The URL that puts a log in PostgreSQL.

use std::fmt;

use sealwire_log::Storage;
#[cfg(feature = "postgres")]
use sealwire_log::postgres::Database;
use sealwire_proto::{Identity, ParseError};
use serde::{Deserialize, Serialize};

use crate::Result;

/// `postgres://USER:PASSWORD@HOST/DATABASE`. It is shown without its password and parameters.
/// Without the Cargo feature `postgres`, none can be parsed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PostgresUrl {
    pub(crate) text: String,
    shown: String,
    /// Whose log it names with `identity=`.
    pub(crate) identity: Option<Identity>,
    /// Read from a directory that is only being audited, and so no reason to send `PGPASSWORD`.
    is_foreign: bool,
}

impl std::str::FromStr for PostgresUrl {
    type Err = ParseError;

    #[cfg(feature = "postgres")]
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let database = text.parse::<Database>().map_err(|error| ParseError(error.to_string()))?;
        let shown = database.to_string();
        let identity = database.identity();
        Ok(Self { text: text.trim().into(), shown, identity, is_foreign: false })
    }

    #[cfg(not(feature = "postgres"))]
    fn from_str(_: &str) -> Result<Self, ParseError> {
        Err(ParseError(NO_FEATURE.into()))
    }
}

#[cfg(not(feature = "postgres"))]
const NO_FEATURE: &str = "this program was built without Sealwire's Cargo feature `postgres`";

impl PostgresUrl {
    #[cfg(feature = "postgres")]
    pub(crate) fn storage(&self, owner: Identity) -> Result<Storage> {
        let database: Database = self.text.parse()?;
        let database = if self.is_foreign { database.without_own_password() } else { database };
        Ok(Storage::postgres(&database, owner)?)
    }

    #[cfg(not(feature = "postgres"))]
    pub(crate) fn storage(&self, _: Identity) -> Result<Storage> {
        Err(crate::Error::Invalid(NO_FEATURE.into()))
    }

    pub(crate) fn foreign(self) -> Self {
        Self { is_foreign: true, ..self }
    }
}

/// `text` with each line cut where such a URL begins, for errors that quote what they were given.
pub fn hide_postgres_urls(text: &str) -> String {
    let cut = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let end = |scheme: &&str| Some(lower.find(*scheme)? + scheme.len());
        let end = ["postgres:/", "postgresql:/", "password="].iter().filter_map(end).min();
        end.map_or_else(|| line.to_owned(), |end| format!("{}…", &line[..end]))
    };
    text.split('\n').map(cut).collect::<Vec<_>>().join("\n")
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresUrl({self})")
    }
}
