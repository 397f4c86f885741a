//! Pages in a sled database.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealwire_os::files::make_private;

use super::{PageId, PageStore};
use crate::disk::create_durably;
use crate::error::{At, LogError, Result};

/// The index has a cache of its own.
const CACHE_BYTES: u64 = 2 << 20;
/// sled evicts from each of its cache's 256 shards only at that shard's 64th access, so scattered
/// reads would keep hundreds of megabytes. Reading a key this often brings the eviction forward.
const READS_PER_PAGE: usize = 16;
/// sled's lock can outlive its last handle briefly. Counted in milliseconds.
const LOCK_WAITS: u32 = 2000;

pub(crate) struct SledPages {
    db: sled::Db,
    /// sled's own `flush` does not fsync on Linux.
    data: File,
    path: PathBuf,
}

impl SledPages {
    /// The caller holds the log's lock.
    pub fn open(path: &Path, empty: bool) -> Result<Self> {
        if empty
            && let Err(error) = fs::remove_dir_all(path)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error).at(path);
        }
        create_durably(path).at(path)?;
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
        let db = guard(path, || config.open())?;
        // The directory keeps others out already. These modes stay with a file that is copied.
        for file in files()? {
            make_private(&file).at(&file)?;
        }
        Ok(Self { db, data: File::open(&data_path).at(&data_path)?, path: path.into() })
    }
}

/// Damage can surface from sled as any error, or as a panic. Only a full disk is something else.
fn guard<T>(path: &Path, operation: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(operation)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(cause))) => Err(match LogError::io(path, cause) {
            full @ LogError::Full { .. } => full,
            other => LogError::IndexDamaged(other.to_string()),
        }),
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
        let read = || {
            for _ in 1..READS_PER_PAGE {
                self.db.get(key(id))?;
            }
            self.db.get(key(id))
        };
        Ok(guard(&self.path, read)?.map(|page| page.to_vec()))
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        guard(&self.path, || self.db.insert(key(id), page)).map(drop)
    }

    fn remove(&self, id: PageId) -> Result<()> {
        guard(&self.path, || self.db.remove(key(id))).map(drop)
    }

    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        let first = guard(&self.path, || self.db.range(key(id)..).keys().next().transpose())?;
        let foreign = || LogError::IndexDamaged("sled holds a key that is no page".into());
        first.map(|key| page_id(&key).ok_or_else(foreign)).transpose()
    }

    fn sync(&self) -> Result<()> {
        guard(&self.path, || self.db.flush())?;
        self.data.sync_data().at(&self.path)
    }
}
