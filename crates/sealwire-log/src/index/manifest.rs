//! What the index held at its last savepoint. A page that no manifest leads to is garbage.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::COLUMNS;
use super::pages::{Object, PageId, Pages};
use super::run::RunLayout;
use crate::error::{LogError, Result};

/// The only page that is ever overwritten with something else. It names the manifest.
pub(super) const ROOT: PageId = PageId { object: 0, number: 0 };
/// An index of any other format is rebuilt.
const FORMAT: u32 = 7;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub savepoint: StoredSavepoint,
    /// Each table's runs, oldest first.
    pub runs: [Vec<RunLayout>; 2],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredSavepoint {
    pub size: u64,
    pub columns: [StoredColumn; COLUMNS],
    /// The ledger after `size` entries.
    pub snapshot: Object,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredColumn {
    pub full_pages: Object,
    /// What does not fill a page yet.
    pub remainder: Object,
}

impl StoredSavepoint {
    /// The objects that the next savepoint replaces.
    pub fn objects(&self) -> impl Iterator<Item = u64> + use<> {
        self.columns.map(|column| column.remainder.id).into_iter().chain([self.snapshot.id])
    }
}

impl Manifest {
    /// The manifest and its object's id, unless the store has never had one.
    pub fn read(pages: &Pages) -> Result<Option<(Self, u64)>> {
        if pages.store.get(ROOT)?.is_none() {
            return Ok(None);
        }
        let (format, object): (u32, Object) = parse(&pages.read(ROOT)?)?;
        if format != FORMAT {
            return Err(LogError::IndexDamaged(format!("it has format {format}")));
        }
        Ok(Some((parse(&pages.read_object(object)?)?, object.id)))
    }

    /// A crash leaves the old manifest or this one. If it loses a page that this one names, the
    /// loss shows when the page is read.
    pub fn write(&self, pages: &Pages) -> Result<u64> {
        let object = pages.write_object([print(self)])?;
        pages.write(ROOT, &print(&(FORMAT, object)))?;
        pages.store.sync()?;
        Ok(object.id)
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| LogError::IndexDamaged(error.to_string()))
}

fn print(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a manifest holds only numbers")
}
