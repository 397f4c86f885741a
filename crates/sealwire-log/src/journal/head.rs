//! The file beside the journal's that holds its last signed head.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use sealwire_proto::Head;
use sealwire_proto::cbor::{Reader, Wire};

use super::format::SCRATCH;
use crate::disk::{Disk, DiskFile};
use crate::error::{At, LogError, Result};

pub(super) const NAME: &str = "head";
const VERSION: u32 = 1;
/// Within one sector, which a disk writes whole or not at all.
const FILE_BYTES: usize = 256;

/// `None` if the file holds no head. One of a later format says so in its first line.
pub(super) fn read(disk: &dyn Disk) -> Result<Option<Head>> {
    let path = disk.path().join(NAME);
    let file = disk.open(NAME, false).at(&path)?;
    let read = || {
        let mut bytes = vec![0; FILE_BYTES];
        file.read_at(0, &mut bytes).map(|_| bytes).at(&path)
    };
    // A read that overlaps a live writer's write may see half of each head.
    let mut bytes = read()?;
    loop {
        let again = read()?;
        if again == bytes {
            break;
        }
        bytes = again;
    }
    LogError::check_version(&path, NAME, VERSION, &bytes)?;
    Ok(Reader::new(&Bytes::from(bytes)).read().ok())
}

/// Only the first is synced: an older head is still a true one. `kept` holds the file open from one
/// write to the next, which then needs no descriptor.
pub(super) fn write(
    disk: &dyn Disk,
    head: &Head,
    is_first: bool,
    kept: &mut Option<Arc<dyn DiskFile>>,
) -> io::Result<()> {
    let mut bytes = head.encode();
    bytes.resize(FILE_BYTES, 0);
    if !is_first {
        let file = match kept {
            Some(file) => file,
            None => kept.insert(disk.overwrite(NAME)?),
        };
        return file.write_at(0, &[&bytes]);
    }
    let file = disk.create(SCRATCH)?;
    file.write_at(0, &[&bytes])?;
    file.sync()?;
    disk.rename(SCRATCH, NAME)?;
    disk.sync()
}
