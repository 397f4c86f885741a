//! The log as its one writer uses it.
//!
//! An entry is first buffered, where only the writer sees it, and then durable, where every reader
//! does. A commit appends to the journal before it tells the index, so the index is never ahead.
//! After a failed commit the log is stopped, and takes nothing more until it is reopened, unless the
//! commit only lacked room.

use std::sync::Arc;

use bytes::Buf;
use sealwire_proto::history::{Fact, History, HistoryError};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Digest, Head};

use crate::error::{LogError, Result};
use crate::index::Index;
use crate::journal::{Journal, Record, Stored, frame_bytes};
use crate::reader::{CachingReader, Reader};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::tail::{Tail, decode, unindexed};
use crate::tree::Tree;

/// Closing takes a savepoint for this fraction of the usual tail, so the next start is quick and
/// a short command still writes nothing but its entries.
const CLOSING_TAIL_SHARE: u64 = 128;

/// Dropping it without [`Log::close`] is safe, and leaves what a crash would.
pub struct Log {
    shared: Arc<Shared>,
    durable: CachingReader,
    /// Pushed, and not yet committed.
    buffered: Vec<Arc<Entry>>,
    tail: Tail,
    failure: Option<LogError>,
    /// How much of the reserve a commit must leave.
    kept_reserve: u64,
    drew_on_reserve: bool,
}

impl Log {
    /// Whether `storage` holds any entry. A journal that cannot be read counts as one that does.
    pub fn exists(storage: &Storage) -> bool {
        storage.read_journal().map_or(true, |journal| journal.size() > 0)
    }

    /// Takes the lock and recovers. The ledger is `None` if the log has no entry yet.
    pub fn open(storage: Storage) -> Result<(Self, Option<Ledger>), LogError> {
        let journal = storage.backend.open_journal()?;
        storage.check_unmarked()?;
        let (shared, tail, ledger) = match recover(&storage, &journal, false) {
            Err(damage @ LogError::IndexDamaged(_)) => {
                tracing::warn!(%damage, "rebuilding the log's index from its journal");
                recover(&storage, &journal, true)
            }
            recovered => recovered,
        }?;
        let durable = CachingReader::new(Reader(shared.clone()));
        let log = Self {
            shared,
            durable,
            buffered: Vec::new(),
            tail,
            failure: None,
            kept_reserve: 0,
            drew_on_reserve: false,
        };
        Ok((log, ledger))
    }

    /// Fails once this process has learnt that another node has taken the log over, or cannot tell.
    pub fn check_writer(&self) -> Result<(), LogError> {
        self.shared().journal.check_writer()
    }

    /// Calls `wake`, on another thread, if [`check_writer`](Self::check_writer) begins to fail.
    pub fn on_loss(&self, wake: impl FnOnce() + Send + 'static) {
        self.shared().journal.on_loss(Box::new(wake));
    }

    /// Buffers the next entry. `History` and the proofs show it at once.
    pub fn push(&mut self, entry: Arc<Entry>) {
        self.tail.push(&entry);
        self.buffered.push(entry);
    }

    /// Makes all buffered entries durable with one write and one sync, and erases or archives
    /// what an entry among them names. `ledger` must have applied exactly these entries.
    ///
    /// After an error they may or may not be durable, and the log must be reopened. If it
    /// [is out of room](LogError::is_out_of_room) they stay buffered, and the next commit writes
    /// them anew.
    pub fn commit(&mut self, ledger: &Ledger) -> Result<(), LogError> {
        if let Some(failure) = &self.failure {
            return Err(LogError::Stopped(Box::new(failure.clone())));
        }
        if self.buffered.is_empty() {
            return Ok(());
        }
        assert_eq!(ledger.size(), self.size(), "the ledger and the log have different entries");
        let written = self.write(ledger);
        self.stop_after(written)
    }

    fn stop_after(&mut self, result: Result<()>) -> Result<()> {
        self.failure = result.clone().err().filter(|error| !error.is_out_of_room());
        result
    }

    /// Has commits on a full disk leave this much of the reserve, for archiving and for a start.
    pub fn keep_reserve(&mut self, bytes: u64) {
        self.kept_reserve = bytes;
    }

    /// Whether the last commit found the disk full.
    pub fn drew_on_reserve(&self) -> bool {
        self.drew_on_reserve
    }

    /// Whether a whole part of the journal is not archived.
    pub fn has_old_part(&self) -> bool {
        let shared = self.shared();
        shared.journal.parts().last().is_some_and(|part| part.end > shared.first_kept())
    }

    /// The bytes of disk that the journal, the index and the reserve take. `None` in a database.
    pub fn occupied(&self) -> Result<Option<u64>, LogError> {
        let Shared { storage, journal, .. } = self.shared();
        let Some(journal) = journal.occupied()? else { return Ok(None) };
        Ok(Some(journal + storage.backend.occupied_beside_journal()?))
    }

    /// Has parts end at `bytes` from now on, if that is less than their usual size.
    pub fn limit_parts(&mut self, bytes: u64) {
        let Shared { storage, journal, .. } = self.shared();
        journal.set_part_bytes(bytes.min(storage.tuning.file_bytes));
    }

    /// Whether the next commit begins a new part, so that the entries before it can be archived.
    pub fn is_part_full(&self) -> bool {
        self.shared().journal.is_part_full()
    }

    /// Fails unless there is room to erase `payloads`.
    pub fn check_room_to_erase(&self, payloads: &[(u64, Vec<u16>)]) -> Result<(), LogError> {
        let shared = self.shared();
        let entry_bytes: usize = payloads.iter().map(|(_, indices)| 16 + 3 * indices.len()).sum();
        let growth = 2 * (self.buffered_bytes() + entry_bytes) as u64;
        shared.storage.check_room(shared.erasure_bytes(payloads)? + growth)
    }

    /// Whether an erasure or an archiving is logged, and has not had room to rewrite its files.
    pub fn has_unfinished_removals(&self) -> bool {
        !self.shared().unfinished.lock().is_empty()
    }

    /// Whether the entry with this number is one of those.
    pub fn is_unfinished(&self, number: u64) -> bool {
        self.shared().unfinished.lock().contains(&number)
    }

    /// Tries those again. It waits while entries are buffered, since a commit may be half way to a
    /// new file.
    pub fn retry_removals(&mut self) -> Result<(), LogError> {
        if self.failure.is_some() || !self.buffered.is_empty() || !self.has_unfinished_removals() {
            return Ok(());
        }
        let retried = self.shared().retry_removals();
        self.durable.clear_entries();
        self.stop_after(retried)
    }

    fn write(&mut self, ledger: &Ledger) -> Result<()> {
        let shared = &self.shared;
        let first = self.durable_size();
        let record = |entry: &Arc<Entry>| Record {
            encoding: entry.bytes().clone(),
            payloads: entry.stored_payloads(),
        };
        let records: Vec<_> = self.buffered.iter().map(record).collect();
        let mut wants_savepoint = shared.with_index(|index| {
            index.wait_for_indexer()?;
            // A crash before this returns is harmless: nobody has been told of these entries.
            let mut attempts = 0;
            let append = || {
                attempts += 1;
                shared.journal.append(first, &records)
            };
            let bytes = || frame_bytes(&records);
            let locators = shared.storage.with_reserve(bytes, self.kept_reserve, append)?;
            self.drew_on_reserve = attempts > 1;
            index.extend(&locators, &mut self.tail.batch);
            shared.publish(index);
            Ok(index.has_tail(1) || index.lacks_snapshot())
        })?;
        for (number, entry) in (first..).zip(self.buffered.drain(..)) {
            // A crash from here on leaves the entry in the tail, where recovery finishes its job.
            if shared.apply_removal(number, &entry)? {
                self.durable.clear_entries();
                // The last snapshot may name entries that are archived now.
                wants_savepoint |= matches!(entry.event(), Event::Archived { .. });
            } else if !matches!(entry.event(), Event::Sent(sent) if sent.answers_auditor()) {
                self.durable.keep_newest(number, entry);
            }
        }
        if wants_savepoint { self.savepoint(ledger, |_| true) } else { Ok(()) }
    }

    fn savepoint(&self, ledger: &Ledger, is_due: impl Fn(&Index) -> bool) -> Result<()> {
        self.shared().with_index(|index| {
            if is_due(index) {
                index.savepoint(Some(snapshot(self.shared(), ledger)));
            }
            Ok(())
        })
    }

    /// Commits, marks a clean end and releases the lock.
    pub fn close(mut self, ledger: &Ledger) -> Result<(), LogError> {
        self.commit(ledger)?;
        self.retry_removals()?;
        self.savepoint(ledger, |index| {
            index.has_tail(CLOSING_TAIL_SHARE) || index.lacks_snapshot()
        })?;
        // Nothing is lost with the index: the next start catches up from the journal.
        if let Err(error) = self.shared().close_index() {
            tracing::warn!(%error, "the log's index is behind its journal");
        }
        self.shared().journal.close()
    }

    /// Entries pushed, which is the next one's number.
    pub fn size(&self) -> u64 {
        self.tail.edge.size
    }

    pub fn durable_size(&self) -> u64 {
        self.shared().size()
    }

    /// About what the next commit will write.
    pub fn buffered_bytes(&self) -> usize {
        self.tail.batch.bytes as usize
    }

    /// The first `limit` entries posted under `fact`, durable or not, from number `from` upwards.
    pub fn postings_from(&self, fact: Fact, from: u64, limit: usize) -> Result<Vec<u64>, LogError> {
        let mut entries = self.durable.reader.postings_from(fact, from, limit)?;
        self.tail.batch.facts.postings(fact.0.into(), from, &mut entries);
        entries.truncate(limit);
        Ok(entries)
    }

    pub fn reader(&self) -> Reader {
        self.durable.reader.clone()
    }

    /// The last signed head that was kept, which `verify` holds the journal to.
    pub fn head(&self) -> Option<Head> {
        self.shared().journal.head()
    }

    pub fn keep_head(&mut self, head: &Head) -> Result<(), LogError> {
        let Shared { storage, journal, .. } = self.shared();
        storage.with_reserve(|| 0, self.kept_reserve, || journal.keep_head(head))
    }

    /// Whether this is a copy made by [`Storage::backup`], which must begin under a new log id.
    pub fn is_backup(&self) -> bool {
        self.shared().journal.is_backup()
    }

    /// Call it once the new birth entry is committed.
    pub fn clear_backup_mark(&mut self) -> Result<(), LogError> {
        self.shared().journal.set_backup_mark(false)
    }

    pub fn root(&self, size: u64) -> Result<Digest, HistoryError> {
        if size == self.size()
            && let Some(root) = self.tail.edge.root()
        {
            return Ok(root);
        }
        Ok(self.tree().root(size)?)
    }

    /// The audit path of `entry` in the tree of the first `size` entries.
    pub fn prove_inclusion(&self, entry: u64, size: u64) -> Result<Vec<Digest>, HistoryError> {
        Ok(self.tree().prove_inclusion(entry, size)?)
    }

    /// The proof that the tree of `size` entries extends that of `old_size`.
    pub fn prove_consistency(&self, old_size: u64, size: u64) -> Result<Vec<Digest>, HistoryError> {
        Ok(self.tree().prove_consistency(old_size, size)?)
    }

    fn tree(&self) -> Tree<impl Fn(u64) -> Result<[u8; 32]>> {
        let indexed = tlog_tiles::stored_hash_count(self.durable_size());
        Tree::new(self.size(), move |number: u64| match number.checked_sub(indexed) {
            Some(buffered) => Ok(self.tail.batch.hashes[buffered as usize]),
            None => self.shared().with_index(|index| index.hash(number)),
        })
    }

    fn shared(&self) -> &Shared {
        &self.shared
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.shared().close_index();
        self.shared().journal.abandon();
    }
}

impl History for Log {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError> {
        let place = number.checked_sub(self.durable_size());
        let buffered = place.and_then(|place| self.buffered.get(place as usize));
        match buffered {
            Some(entry) => Ok(entry.clone()),
            None => self.durable.entry(number),
        }
    }

    #[inline]
    fn latest(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        Ok(self.durable.latest(fact)?.max(self.tail.batch.facts.latest(fact.0.into())))
    }

    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError> {
        let mut entries = self.durable.postings(fact)?;
        self.tail.batch.facts.postings(fact.0.into(), 0, &mut entries);
        Ok(entries)
    }

    fn first_posting(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        match self.durable.first_posting(fact)? {
            Some(first) => Ok(Some(first)),
            None => Ok(self.postings(fact)?.first().copied()),
        }
    }
}

/// The first entry that is not archived, the unfinished removals after their count, and the ledger.
/// With them a start needs no lookup.
fn snapshot(shared: &Shared, ledger: &Ledger) -> Vec<u8> {
    let unfinished = shared.unfinished.lock();
    let numbers = [&[shared.first_kept(), unfinished.len() as u64][..], &unfinished].concat();
    let mut bytes: Vec<_> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
    bytes.extend_from_slice(&ledger.snapshot());
    bytes
}

/// Starts from the index's snapshot, or from nothing if `from_scratch`, and replays the rest of the journal.
fn recover(
    storage: &Storage,
    journal: &Arc<dyn Journal>,
    from_scratch: bool,
) -> Result<(Arc<Shared>, Tail, Option<Ledger>)> {
    let (index, saved) = storage.open_index(from_scratch)?;
    let mut tail = Tail::after(&index)?;
    let entries = unindexed(&index, &**journal)?;
    let snapshot_size = index.size();
    let shared = Arc::new(Shared::new(storage.clone(), journal.clone(), index));
    let history = CachingReader::new(Reader(shared.clone()));
    let restore = |saved: Vec<u8>| {
        let mut saved = bytes::Bytes::from(saved);
        let mut number = || saved.try_get_u64_le().unwrap_or(0);
        shared.keep_from(number());
        let count = number();
        *shared.unfinished.lock() = (0..count).map(|_| number()).collect();
        Ledger::restore(&saved, &history)
    };
    let ledger = saved.map(restore).transpose();
    let mut ledger = ledger.map_err(|why| match LogError::NoDescriptors {
        // A lookup's error comes back as text.
        shortage if why.0 == shortage.to_string() => shortage,
        _ => LogError::IndexDamaged(format!("its snapshot: {why}")),
    })?;
    if ledger.as_ref().map_or(0, Ledger::size) != snapshot_size {
        return Err(LogError::IndexDamaged("its snapshot is of another size".into()));
    }

    shared.retry_removals()?;
    for stored in entries {
        let Stored { entry: number, locator, record } = stored?;
        let entry = Arc::new(decode(number, record)?);
        let ledger = replay(&mut ledger, &entry)?;
        shared.apply_removal(number, &entry)?;
        shared.replay(&mut tail, &entry, locator, || Some(snapshot(&shared, ledger)))?;
    }
    Ok((shared, tail, ledger))
}

/// Applies the next entry, which for the first one makes the ledger.
pub(crate) fn replay<'a>(ledger: &'a mut Option<Ledger>, entry: &Arc<Entry>) -> Result<&'a Ledger> {
    Ok(match ledger {
        Some(ledger) => {
            ledger.replay(entry);
            ledger
        }
        None => ledger.insert(Ledger::new(entry).map_err(|why| LogError::invalid(0, why))?),
    })
}
