//! What Sealwire's other crates need of the types that users see. It may change in any release.
//!
//! The methods are in traits so that they stay out of those types' stable API.

use std::io::Write;
use std::sync::Arc;

use sealwire_proto::history::{Fact, History, HistoryError};
use sealwire_proto::record::{Entry, Part};
use sealwire_proto::{Digest, Payload, Time};
use uuid::Uuid;

pub use crate::archive::Archiving;
use crate::erasure::{Chosen, Erasure};
use crate::error::{LogError, Result};
use crate::export::ExportHeader;
use crate::index::MemoryPages;
use crate::memory::MemoryDisk;
pub use crate::notes::TaskNames;
pub use crate::query::Omitted;
use crate::query::{Filter, Query, Row};
use crate::reader::Reader;
pub use crate::topic::{Topic, WITHHELD_REGISTERS};

/// A [`Reader`]'s entries, proofs and upkeep. Unstable.
pub trait ReaderExt {
    /// The entries before this one are archived: slow to find, and mostly summaries.
    fn first_kept(&self) -> u64;
    /// Unlike [`History::entry`], it keeps the kind of its error.
    fn entry(&self, number: u64) -> Result<Arc<Entry>>;
    /// The entries from number `from` up to the present size, each with its number.
    fn scan(&self, from: u64) -> Box<dyn Iterator<Item = Result<(u64, Arc<Entry>)>> + Send>;
    /// The first `limit` entries posted under `fact`, from number `from` upwards.
    fn postings_from(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>>;
    /// Like [`Reader::query`], and adds what it cannot look at to `omitted`.
    fn query_into(&self, filter: &Filter, omitted: Omitted) -> Query;

    /// The RFC 6962 root hash of the first `size` entries.
    fn root(&self, size: u64) -> Result<Digest, HistoryError>;
    /// What `entry` is in the log's tree.
    fn leaf_hash(&self, entry: u64) -> Result<Digest>;
    /// The audit path of `entry` in the tree of the first `size` entries.
    fn prove_inclusion(&self, entry: u64, size: u64) -> Result<Vec<Digest>, HistoryError>;
    /// The proof that the tree of `size` entries extends that of `old_size`.
    fn prove_consistency(&self, old_size: u64, size: u64) -> Result<Vec<Digest>, HistoryError>;
    /// Writes the entries that `header` names.
    fn export(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()>;
    /// The same for a peer, who gets no tracebacks.
    fn export_to_peer(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()>;

    /// The next payloads that `erasure` names, from entry `from` on.
    fn choose(&self, erasure: &Erasure, from: u64) -> Result<Chosen>;
    /// The first entry that erasure by age has not finished with.
    fn first_retained(&self) -> Result<u64>;
    /// The time from which the next erasure by age is reckoned.
    fn oldest_retained(&self) -> Result<Option<Time>>;
    /// How many entries of the tasks with this UUID lie before entry `end`.
    fn task_entries_before(&self, task: &Uuid, end: u64) -> Result<u64>;
    /// The payloads of `part` whose erasure would free disk.
    fn choose_large(&self, part: Part) -> Result<Chosen>;
    /// The whole parts that are not archived, from the oldest on.
    fn kept_parts(&self) -> Vec<Part>;
    /// `None` unless all in `part` was logged before `before`.
    fn plan_archiving(&self, part: Part, before: Time) -> Result<Option<Archiving>>;
}

impl ReaderExt for Reader {
    fn first_kept(&self) -> u64 {
        Reader::first_kept(self)
    }

    fn entry(&self, number: u64) -> Result<Arc<Entry>> {
        Reader::entry(self, number)
    }

    fn scan(&self, from: u64) -> Box<dyn Iterator<Item = Result<(u64, Arc<Entry>)>> + Send> {
        Box::new(Reader::scan(self, from))
    }

    fn postings_from(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>> {
        Reader::postings_from(self, fact, from, limit)
    }

    fn query_into(&self, filter: &Filter, omitted: Omitted) -> Query {
        Reader::query_into(self, filter, omitted)
    }

    fn root(&self, size: u64) -> Result<Digest, HistoryError> {
        Reader::root(self, size)
    }

    fn leaf_hash(&self, entry: u64) -> Result<Digest, LogError> {
        match self.size() {
            size if entry >= size => Err(LogError::NoSuchEntry { entry, size }),
            _ => self.tree().leaf(entry),
        }
    }

    fn prove_inclusion(&self, entry: u64, size: u64) -> Result<Vec<Digest>, HistoryError> {
        Ok(self.tree().prove_inclusion(entry, size)?)
    }

    fn prove_consistency(&self, old_size: u64, size: u64) -> Result<Vec<Digest>, HistoryError> {
        Ok(self.tree().prove_consistency(old_size, size)?)
    }

    fn export(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()> {
        Reader::export(self, header, out)
    }

    fn export_to_peer(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()> {
        Reader::export_to_peer(self, header, out)
    }

    fn choose(&self, erasure: &Erasure, from: u64) -> Result<Chosen> {
        Reader::choose(self, erasure, from)
    }

    fn first_retained(&self) -> Result<u64> {
        Reader::first_retained(self)
    }

    fn oldest_retained(&self) -> Result<Option<Time>> {
        Reader::oldest_retained(self)
    }

    fn task_entries_before(&self, task: &Uuid, end: u64) -> Result<u64> {
        Reader::task_entries_before(self, task, end)
    }

    fn choose_large(&self, part: Part) -> Result<Chosen> {
        Reader::choose_large(self, part)
    }

    fn kept_parts(&self) -> Vec<Part> {
        Reader::kept_parts(self)
    }

    fn plan_archiving(&self, part: Part, before: Time) -> Result<Option<Archiving>> {
        Reader::plan_archiving(self, part, before)
    }
}

/// Making a [`Row`] with no query. Unstable.
pub trait RowExt: Sized {
    /// Sets `payload`, and with it `is_opaque`.
    fn set_payload(&mut self, payload: Option<Payload>);
    /// All the rows of entry `number`, with what `history` says became of them.
    fn of_entry(
        history: &impl History,
        number: u64,
        entry: &Arc<Entry>,
    ) -> Result<Vec<Self>, HistoryError>;
}

impl RowExt for Row {
    fn set_payload(&mut self, payload: Option<Payload>) {
        Row::set_payload(self, payload);
    }

    fn of_entry(
        history: &impl History,
        number: u64,
        entry: &Arc<Entry>,
    ) -> Result<Vec<Self>, HistoryError> {
        Row::of_entry(history, number, entry)
    }
}

/// The index on a [`MemoryDisk`]. Unstable.
pub trait MemoryDiskExt {
    /// The index's pages, to damage or delete them.
    fn pages(&self) -> &MemoryPages;
}

impl MemoryDiskExt for MemoryDisk {
    fn pages(&self) -> &MemoryPages {
        &self.pages
    }
}
