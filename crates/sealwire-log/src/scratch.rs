//! An index of somebody else's journal, made from that journal alone.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sealwire_os::files::create_private_directory;
use sealwire_os::lock::Lock;
use sealwire_os::user::cache_directory;
use sealwire_proto::Digest;
use sealwire_proto::record::Entry;

use crate::backend::Backend;
use crate::error::{At, LogError, Result};
use crate::index::{PageStore, SplitPages};
use crate::journal::{Journal, Locator};
use crate::memory::MemoryDisk;
use crate::reader::Reader;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::tail::Tail;

/// A shorter log's index is kept in memory.
const ON_DISK_ENTRIES: u64 = 256;
/// A kept index that nobody has opened for this long is removed.
const UNUSED_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Scratch {
    pub reader: Reader,
    pub shared: Arc<Shared>,
    pub tail: Tail,
    /// Saved with an index that outlasts this process.
    pub label: Option<Vec<u8>>,
}

/// Where a scratch index is, and what keeps it there.
enum Place {
    Temporary(tempfile::TempDir),
    Kept(PathBuf, #[expect(dead_code, reason = "it is only held")] Lock),
}

impl Scratch {
    /// An empty one that lasts as long as its readers.
    pub fn new(storage: &Storage, journal: Arc<dyn Journal>) -> Result<Self> {
        let mut scratch = storage.clone();
        scratch.tuning.uses_threads &= journal.size() >= ON_DISK_ENTRIES;
        scratch.backend = match scratch.tuning.uses_threads {
            true => Arc::new(Place::Temporary(tempfile::tempdir().at(&std::env::temp_dir())?)),
            false => Arc::new(MemoryDisk::default()),
        };
        Ok(Self::open(scratch, journal, true)?.0)
    }

    /// The place in this user's cache for the index of the log called `name`. `None` for a short
    /// log, with no cache to write to, and while another reader has that place.
    pub fn kept_place(storage: &Storage, journal: &dyn Journal, name: &[u8]) -> Option<Storage> {
        if !storage.tuning.uses_threads || journal.size() < ON_DISK_ENTRIES {
            return None;
        }
        let all = cache_directory()?.join("sealwire/indexes");
        let path = all.join(format!("{:.32}", Digest::of(&[name])));
        create_private_directory(&path).ok()?;
        let directory = File::open(&path).ok()?;
        directory.set_modified(SystemTime::now()).ok()?;
        let lock = Lock::try_acquire(directory).ok()??;
        remove_unused(&all);
        Some(Storage { backend: Arc::new(Place::Kept(path, lock)), ..storage.clone() })
    }

    /// The index that is at `place`, with the label that it was saved under.
    pub fn open(
        place: Storage,
        journal: Arc<dyn Journal>,
        empty: bool,
    ) -> Result<(Self, Option<Vec<u8>>)> {
        let (index, saved) = place.open_index(empty)?;
        let tail = Tail::after(&index)?;
        let shared = Arc::new(Shared::new(place, journal, index));
        Ok((Self { reader: Reader(shared.clone()), shared, tail, label: None }, saved))
    }

    pub fn add(&mut self, entry: &Entry, locator: Locator) -> Result<()> {
        self.shared.replay(&mut self.tail, entry, locator, || self.label.clone())
    }
}

/// What cannot be removed now is tried again by the next reader.
fn remove_unused(all: &Path) {
    let is_unused = |path: &Path| -> Option<Lock> {
        let directory = File::open(path).ok()?;
        let age = directory.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        (age > UNUSED_MAX).then(|| Lock::try_acquire(directory).ok()?)?
    };
    for path in fs::read_dir(all).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Some(_lock) = is_unused(&path) {
            fs::remove_dir_all(&path).ok();
        }
    }
}

impl Backend for Place {
    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        Err(LogError::Closed)
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        let directory = match self {
            Self::Temporary(directory) => directory.path(),
            Self::Kept(path, _) => path,
        };
        Ok(Arc::new(SplitPages::open(&directory.join("sled"), empty)?))
    }
}
