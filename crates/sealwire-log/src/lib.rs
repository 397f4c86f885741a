//! Sealwire's durable log: a journal that holds every entry, and an index that is rebuilt from it.
//! `docs/storage.md` describes both.

mod archive;
mod disk;
mod erasure;
mod error;
mod export;
mod index;
mod journal;
mod log;
mod moving;
#[cfg(feature = "postgres")]
pub mod postgres;
mod query;
mod reader;
mod shared;
mod storage;
mod tail;
mod tree;
mod tuning;
mod verify;
mod view;

pub use disk::{Fault, MemoryDisk};
pub use erasure::{Chosen, Erasure};
pub use error::{Damage, LogError};
pub use export::ExportHeader;
pub use index::{MemoryPages, PageId, PageStore};
pub use journal::{Journal, Locator, Record, Scan, Stored};
pub use log::Log;
pub use moving::Mark;
pub use query::{Direction, EnvelopeKind, Filter, Follower, Query, Row};
pub use reader::Reader;
pub use storage::{Backend, Storage};
pub use verify::{Finding, Frontier, Problem, Report, Stretch, verify, verify_with};
pub use view::View;
