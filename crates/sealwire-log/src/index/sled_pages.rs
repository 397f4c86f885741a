//! Pages in a sled database.
//!
//! sled does not survive a full disk, and may hang on one. So it is given nothing to write unless
//! room has just been found.

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sealwire_os::files::make_private;
use sealwire_os::{space, spares};

use super::{PageId, PageStore};
use crate::disk::create_durably;
use crate::error::{At, LogError, Result};
use crate::tuning::INDEX_OPEN_BYTES;

/// The index has a cache of its own.
const CACHE_BYTES: u64 = 2 << 20;
/// sled evicts from each of its cache's 256 shards only at that shard's 64th access, so scattered
/// reads would keep hundreds of megabytes. Reading a key this often brings the eviction forward.
const READS_PER_PAGE: usize = 16;
/// sled's lock can outlive its last handle briefly. Counted in milliseconds.
const LOCK_WAITS: u32 = 2000;

/// The room that sled must have for this many changes, and how long that finding holds.
const WRITE_ROOM_BYTES: u64 = 6 << 20;
const CHANGES_PER_CHECK: u32 = 128;
const CHECK_TERM: Duration = Duration::from_millis(100);

pub(super) struct SledPages {
    path: PathBuf,
    /// An empty index that has no room opens its database only when it gets some.
    database: OnceLock<Database>,
    /// When room was last found, and the changes since.
    checked: Mutex<Option<(Instant, u32)>>,
}

struct Database {
    db: sled::Db,
    /// sled's own `flush` does not fsync on Linux.
    data: File,
}

/// Takes the room for a moment, since only that shows a quota.
fn check_room(path: &Path, bytes: u64) -> Result<()> {
    if space::volume(path).is_some_and(|volume| volume.free < bytes) {
        return Err(LogError::Full { path: path.into() });
    }
    let taken = tempfile::tempfile_in(path).and_then(|file| space::allocate(&file, bytes));
    match taken.at(path) {
        Err(error) if error.is_out_of_room() => Err(error),
        _ => Ok(()),
    }
}

impl SledPages {
    /// The caller holds the log's lock.
    pub fn open(path: &Path) -> Result<Self> {
        let created = create_durably(path).at(path);
        let database = match created.and_then(|()| check_room(path, INDEX_OPEN_BYTES)) {
            Ok(()) => Database::open(path)?.into(),
            Err(LogError::Full { .. }) if !path.join("db").exists() => OnceLock::new(),
            Err(error) => return Err(error),
        };
        Ok(Self { path: path.into(), database, checked: Mutex::default() })
    }

    /// The database, if it has room for one more change.
    fn writable(&self) -> Result<&Database> {
        let mut checked = self.checked.lock();
        match &mut *checked {
            Some((time, changes))
                if *changes < CHANGES_PER_CHECK && time.elapsed() < CHECK_TERM =>
            {
                *changes += 1;
            }
            _ => {
                check_room(self.path.parent().unwrap_or(&self.path), WRITE_ROOM_BYTES)?;
                *checked = Some((Instant::now(), 0));
            }
        }
        if let Some(database) = self.database.get() {
            return Ok(database);
        }
        create_durably(&self.path).at(&self.path)?;
        let database = Database::open(&self.path)?;
        Ok(self.database.get_or_init(|| database))
    }
}

impl Database {
    fn open(path: &Path) -> Result<Self> {
        let files = || -> Result<Vec<_>> {
            fs::read_dir(path).at(path)?.map(|file| Ok(file.at(path)?.path())).collect()
        };
        // A kill during an earlier open leaves these, and sled then refuses to open.
        for file in files()? {
            if file.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(&file).at(&file)?;
            }
        }
        let data_path = path.join("db");
        if let Ok(data) = File::open(&data_path) {
            for _ in 0..LOCK_WAITS {
                if data.try_lock().is_ok() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            data.unlock().at(&data_path)?;
        }
        let config =
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let opened = guard(|| match config.open() {
            Err(sled::Error::Io(error)) if spares::is_exhaustion(&error) => Ok(None),
            opened => opened.map(Some),
        });
        let db = opened?.ok_or(LogError::NoDescriptors)?;
        // The directory keeps others out already. These modes stay with a file that is copied.
        for file in files()? {
            make_private(&file).at(&file)?;
        }
        Ok(Self { db, data: File::open(&data_path).at(&data_path)? })
    }
}

/// Damage can surface from sled as any error, or as a panic. A write that found no room after all
/// counts too, since sled may have lost what it had taken before.
fn guard<T>(operation: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(operation)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(LogError::IndexDamaged(error.to_string())),
        Err(_) => Err(LogError::IndexDamaged("sled panicked".into())),
    }
}

fn key(id: PageId) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&id.object.to_be_bytes());
    key[8..].copy_from_slice(&id.number.to_be_bytes());
    key
}

fn page_id(key: &[u8]) -> Option<PageId> {
    let (object, number) = key.split_first_chunk()?;
    let number = u32::from_be_bytes(number.try_into().ok()?);
    Some(PageId { object: u64::from_be_bytes(*object), number })
}

impl PageStore for SledPages {
    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        let Some(Database { db, .. }) = self.database.get() else { return Ok(None) };
        let read = || {
            for _ in 1..READS_PER_PAGE {
                db.get(key(id))?;
            }
            db.get(key(id))
        };
        Ok(guard(read)?.map(|page| page.to_vec()))
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        let Database { db, .. } = self.writable()?;
        guard(|| db.insert(key(id), page)).map(drop)
    }

    fn remove(&self, id: PageId) -> Result<()> {
        let Database { db, .. } = self.writable()?;
        guard(|| db.remove(key(id))).map(drop)
    }

    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        let Some(Database { db, .. }) = self.database.get() else { return Ok(None) };
        let first = guard(|| db.range(key(id)..).keys().next().transpose())?;
        let foreign = || LogError::IndexDamaged("sled holds a key that is no page".into());
        first.map(|key| page_id(&key).ok_or_else(foreign)).transpose()
    }

    fn sync(&self) -> Result<()> {
        let Database { db, data } = self.writable()?;
        guard(|| db.flush())?;
        guard(|| Ok(data.sync_data()?))
    }
}
