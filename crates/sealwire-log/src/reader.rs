//! Reads a log's durable entries from any thread.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_proto::cache::Cache;
use sealwire_proto::history::{Fact, History, HistoryError};
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Digest, Head};

use crate::error::{LogError, Result};
use crate::journal::{Scan, Stored};
use crate::source::Source;
use crate::tail::{decode, stored_bytes};
use crate::tree::Tree;

/// Sees each commit once it is durable, and does not hold up the writer. Once the log is closed it
/// answers [`LogError::Closed`].
#[derive(Clone)]
pub struct Reader(pub(crate) Arc<dyn Source>);

impl Reader {
    /// How many entries are durable.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// The last signed head that the log has kept. Its signature has not been checked.
    pub fn head(&self) -> Option<Head> {
        self.0.head()
    }

    /// The entries before this one are archived: slow to find, and mostly summaries.
    pub(crate) fn first_kept(&self) -> u64 {
        self.0.first_kept()
    }

    pub(crate) fn entry(&self, number: u64) -> Result<Arc<Entry>, LogError> {
        decode(number, self.0.record(number)?).map(Arc::new)
    }

    /// The entries from number `from` up to the present size, each with its number.
    pub(crate) fn scan(
        &self,
        from: u64,
    ) -> impl Iterator<Item = Result<(u64, Arc<Entry>), LogError>> + Send + use<> {
        self.0.scan(from).map(|stored| {
            let Stored { entry, record, .. } = stored?;
            Ok((entry, Arc::new(decode(entry, record)?)))
        })
    }

    /// The first `limit` entries posted under `fact`, from number `from` upwards.
    pub(crate) fn postings_from(
        &self,
        fact: Fact,
        from: u64,
        limit: usize,
    ) -> Result<Vec<u64>, LogError> {
        self.0.postings(fact, from, limit)
    }

    /// The RFC 6962 root hash of the first `size` entries.
    pub(crate) fn root(&self, size: u64) -> Result<Digest, HistoryError> {
        Ok(self.tree().root(size)?)
    }

    pub(crate) fn tree(&self) -> Tree<impl Fn(u64) -> Result<[u8; 32]>> {
        Tree::new(self.size(), |number| self.0.hash(number))
    }
}

impl History for Reader {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError> {
        Ok(Self::entry(self, number)?)
    }

    #[inline]
    fn latest(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        Ok(self.0.latest(fact)?)
    }

    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError> {
        Ok(self.postings_from(fact, 0, usize::MAX)?)
    }

    fn first_posting(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        Ok(self.postings_from(fact, 0, 1)?.first().copied())
    }
}

/// Reads entries whose numbers mostly rise, in one pass where they lie close together.
pub(crate) struct Cursor {
    reader: Reader,
    /// With the number of its next entry.
    scan: Option<(u64, Scan)>,
    last: Option<(u64, Arc<Entry>)>,
}

impl Cursor {
    /// Passing over more entries than this costs more than seeking.
    const SKIPPED_MAX: u64 = 4;

    pub fn new(reader: Reader) -> Self {
        Self { reader, scan: None, last: None }
    }

    pub fn entry(&mut self, number: u64) -> Result<Arc<Entry>> {
        if let Some((_, entry)) = self.last.as_ref().filter(|(last, _)| *last == number) {
            return Ok(entry.clone());
        }
        let is_near =
            |(next, _): &(u64, Scan)| (*next..=next + Self::SKIPPED_MAX).contains(&number);
        let mut scan = self.scan.take().filter(is_near).map(|(_, scan)| scan);
        let is_wanted = |stored: &Result<Stored>| !matches!(stored, Ok(it) if it.entry < number);
        // A scan ends at the size that the log had when it began.
        let stored = scan.as_mut().and_then(|scan| scan.find(is_wanted));
        let stored = stored.or_else(|| scan.insert(self.reader.0.scan(number)).next());
        let absent = || LogError::NoSuchEntry { entry: number, size: self.reader.size() };
        let entry = Arc::new(decode(number, stored.ok_or_else(absent)??.record)?);
        self.scan = scan.map(|scan| (number + 1, scan));
        self.last = Some((number, entry.clone()));
        Ok(entry)
    }
}

/// A reader that keeps the entries that it decoded lately, and the counts that were charged lately.
pub(crate) struct CachingReader {
    pub reader: Reader,
    entries: Mutex<Cache<u64, Arc<Entry>>>,
    totals: Mutex<Cache<Fact, u64>>,
}

impl CachingReader {
    pub fn new(reader: Reader) -> Self {
        let tuning = reader.0.tuning();
        let entries = Mutex::new(Cache::new(tuning.cached_entry_bytes));
        Self { reader, entries, totals: Mutex::new(Cache::new(tuning.cached_totals)) }
    }

    /// It must be given every new entry that charges a count, or it would answer with an old total.
    pub fn keep_newest(&self, number: u64, entry: Arc<Entry>) {
        for &(fact, total) in entry.charges() {
            self.totals.lock().insert(fact, total, 1);
        }
        if let Event::Summary(_) = entry.event() {
            self.totals.lock().clear();
        }
        self.keep(number, entry);
    }

    fn keep(&self, number: u64, entry: Arc<Entry>) {
        // Decoded, an encoding takes about three times its size again.
        let weight = 512 + stored_bytes(&entry) + 3 * entry.bytes().len();
        self.entries.lock().insert(number, entry, weight);
    }

    pub fn clear_entries(&self) {
        self.entries.lock().clear();
    }
}

impl History for CachingReader {
    fn entry(&self, number: u64) -> Result<Arc<Entry>, HistoryError> {
        if let Some(entry) = self.entries.lock().get(&number) {
            return Ok(entry);
        }
        let entry = self.reader.entry(number)?;
        self.keep(number, entry.clone());
        Ok(entry)
    }

    #[inline]
    fn latest(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        if let Some(total) = self.totals.lock().get(&fact) {
            return Ok(Some(total));
        }
        self.reader.latest(fact)
    }

    fn postings(&self, fact: Fact) -> Result<Vec<u64>, HistoryError> {
        self.reader.postings(fact)
    }

    fn first_posting(&self, fact: Fact) -> Result<Option<u64>, HistoryError> {
        self.reader.first_posting(fact)
    }
}
