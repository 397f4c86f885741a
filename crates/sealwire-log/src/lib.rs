//! Sealwire's durable log: a journal that holds every entry, and an index that is rebuilt from it.
//! `docs/storage.md` describes both.
//!
//! Only what the `sealwire` crate shows in its own documentation is stable.

mod archive;
mod disk;
#[warn(missing_docs)]
mod erasure;
#[warn(missing_docs)]
mod error;
mod export;
mod index;
mod journal;
mod log;
mod moving;
#[cfg(feature = "postgres")]
pub mod postgres;
#[warn(missing_docs)]
mod query;
#[warn(missing_docs)]
mod reader;
mod shared;
mod storage;
mod tail;
mod tree;
mod tuning;
mod verify;
mod view;

pub use disk::{Fault, MemoryDisk};
pub use erasure::{Chosen, Erasure, RETENTION_SCAN_ENTRIES, Remnant, RemnantKind, Remnants};
pub use error::{Damage, LogError};
pub use export::ExportHeader;
pub use index::{MemoryPages, PageId, PageStore};
pub use journal::{Journal, Locator, Record, Scan, Stored};
pub use log::Log;
pub use moving::Mark;
pub use query::{Direction, EnvelopeKind, Filter, Follower, Query, Row, Topic};
pub use reader::Reader;
pub use storage::{Backend, Storage};
pub use verify::{Finding, Frontier, Problem, Report, Stretch, verify, verify_with};
pub use view::View;
