//! Sealwire's durable log: a journal that holds every entry, and an index that is rebuilt from it.
//! `docs/storage.md` describes both.
//!
//! Only what the `sealwire` crate shows in its own documentation is stable.
//!
//! Each module imports only those that come before it here, and a test holds that.
//!
//! 1. Basics: `error`, `tuning`, `tree`, `topic`, `headers`
//! 2. Bytes: `disk`, `journal`, `index`
//! 3. Places: `backend`, `directory`, `memory`, `storage`, `postgres`
//! 4. Entries: `tail`, `summary`, `shared`, `source`, `reader`, `lookup`, `log`
//! 5. Reading: `notes`, `query`, `scratch`, `view`, `export`, `verify`
//! 6. Upkeep: `erasure`, `archive`, `backup`, `moving`
//! 7. For the other crates: `internal`

mod archive;
mod backend;
mod backup;
mod directory;
mod disk;
#[warn(missing_docs)]
mod erasure;
#[warn(missing_docs)]
mod error;
mod export;
#[warn(missing_docs)]
mod headers;
mod index;
#[warn(missing_docs)]
pub mod internal;
mod journal;
mod log;
pub mod lookup;
#[warn(missing_docs)]
mod memory;
mod moving;
#[warn(missing_docs)]
mod notes;
#[cfg(feature = "postgres")]
pub mod postgres;
#[warn(missing_docs)]
mod query;
#[warn(missing_docs)]
mod reader;
mod scratch;
mod shared;
mod source;
mod storage;
mod summary;
mod tail;
mod topic;
mod tree;
mod tuning;
mod verify;
mod view;

pub use backend::{Backend, Mark, Space};
pub use erasure::{
    BATCH_ENVELOPES, Chosen, Erasure, RETENTION_SCAN_ENTRIES, Remnant, RemnantKind, Remnants,
};
pub use error::{Damage, LogError};
pub use export::ExportHeader;
pub use headers::EnvelopeKind;
pub use index::{MemoryPages, PageId, PageStore};
pub use journal::{Journal, Locator, Record, Scan, Stored};
pub use log::Log;
pub use memory::{Fault, MemoryDisk};
pub use query::{Direction, Filter, Follower, Omissions, Query, Row};
pub use reader::Reader;
pub use storage::Storage;
pub use verify::{Finding, Frontier, Problem, Report, Stretch, Verification, verify};
pub use view::View;
