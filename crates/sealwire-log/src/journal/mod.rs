//! The journal: the records of a log in order, and the only copy that counts.

mod appender;
#[cfg(test)]
pub(crate) mod contract;
mod cursor;
mod files;
mod format;
mod head;
mod recovery;
#[cfg(test)]
pub(crate) mod tests;

use bytes::Bytes;
use sealwire_proto::Head;
use sealwire_proto::record::Part;

use crate::error::{LogError, Result};
pub(crate) use files::FileJournal;
pub(crate) use format::{begins_append, frame_bytes};

/// One entry as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub encoding: Bytes,
    /// Outside every hash of the log, so that it can be erased.
    pub payloads: Bytes,
}

impl Record {
    pub(crate) fn bytes(&self) -> usize {
        self.encoding.len() + self.payloads.len()
    }
}

/// Where a journal put a record, in terms that only that journal understands.
///
/// A journal refuses a locator that came from another history, even a copy of itself that was
/// restored and then written to. That is how an index is known to belong to it.
pub type Locator = u64;

/// A record that was read back.
#[derive(Clone, Debug)]
pub struct Stored {
    pub entry: u64,
    pub locator: Locator,
    pub record: Record,
}

pub type Scan = Box<dyn Iterator<Item = Result<Stored>> + Send>;

/// The storage seam. One thread writes while any number read. What a journal that can only be read
/// leaves out answers [`LogError::Closed`].
pub trait Journal: Send + Sync {
    /// How many entries are durable.
    fn size(&self) -> u64;

    /// Lets a journal that was opened for reading see what its writer has added since.
    fn refresh(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if another writer has taken over, or may have. It asks nobody.
    fn check_writer(&self) -> Result<()> {
        Ok(())
    }

    /// Calls `wake` if [`check_writer`](Self::check_writer) begins to fail with nothing written.
    fn on_loss(&self, _wake: Box<dyn FnOnce() + Send>) {}

    /// The last head that was kept. It covers no more than [`size`](Self::size) entries, unless some
    /// were lost.
    fn head(&self) -> Option<Head>;

    /// Keeps a head of durable entries. A crash may leave an earlier one.
    fn keep_head(&self, _head: &Head) -> Result<()> {
        Err(LogError::Closed)
    }

    /// False for a copy, which may leave out payloads that were not erased.
    fn has_payloads(&self) -> bool {
        true
    }

    /// Whether archiving puts summaries in the place of its entries. A copy stays as it was taken.
    fn replaces_parts(&self) -> bool {
        false
    }

    /// Tells apart the sets of archives that it may be read with. It is empty with none.
    fn archives(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Stores all of `records` or none, as entries `first` and up, with one sync.
    ///
    /// After an error they may or may not be there, and nothing more is accepted until the
    /// journal is reopened. The exception, for every change, is an error that
    /// [is out of room](LogError::is_out_of_room): it may be tried again, here with more records.
    fn append(&self, _first: u64, _records: &[Record]) -> Result<Vec<Locator>> {
        Err(LogError::Closed)
    }

    /// The records from `entry` up to the present size. It ends after its first error.
    /// `locator` is that of `entry`; without it the start takes longer to find.
    fn scan(&self, entry: u64, locator: Option<Locator>) -> Scan;

    fn read(&self, entry: u64, locator: Locator) -> Result<Record> {
        let stored = self.scan(entry, Some(locator)).next();
        Ok(stored.ok_or_else(|| LogError::NoSuchEntry { entry, size: self.size() })??.record)
    }

    /// Replaces the payload sections of the given entries, in ascending order, by others of the
    /// same length. A crash leaves each one either as it was or replaced. Locators stay valid.
    fn replace_payloads(
        &self,
        _replacements: &mut dyn Iterator<Item = Result<Stored>>,
    ) -> Result<()> {
        Err(LogError::Closed)
    }

    /// The room that it takes, for a moment, to replace the payloads of `entry`.
    fn rewrite_bytes(&self, _entry: u64) -> Result<u64> {
        Ok(0)
    }

    /// The parts in which it is archived, from the first entry on. The newest entries are in none.
    fn parts(&self) -> Vec<Part> {
        Vec::new()
    }

    /// Ends parts at this size from now on.
    fn set_part_bytes(&self, _bytes: u64) {}

    /// Whether the next append begins a new part.
    fn is_part_full(&self) -> bool {
        false
    }

    /// The bytes of disk that it takes, as its writer sees them. `None` if it cannot tell.
    fn occupied(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Replaces all the records of a part, or after a crash none. Their locators are then void.
    fn replace_part(&self, _part: Part, _records: &[Record]) -> Result<()> {
        Err(LogError::Closed)
    }

    /// Whether this is a copy that has not yet begun a history of its own.
    fn is_backup(&self) -> bool {
        false
    }

    fn set_backup_mark(&self, _marked: bool) -> Result<()> {
        Err(LogError::Closed)
    }

    /// Records a clean end and lets another writer in.
    fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Lets another writer in, and leaves the journal as a crash would.
    fn abandon(&self) {}
}
