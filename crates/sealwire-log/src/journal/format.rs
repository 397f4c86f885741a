//! The bytes of a journal file. `docs/storage.md` describes them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use sealwire_os::spares::Restock;

use super::{Locator, Record};
use crate::disk::{Disk, DiskFile};
use crate::error::{At, LogError, Result};

/// A file being made. It gets its real name only when it is whole and synced.
pub(super) const SCRATCH: &str = "scratch";

const FILE_MAGIC: &[u8; 16] = b"sealwire journal";
/// Version 2 has the layout of version 1, and may hold entries that Sealwire 1 cannot read.
pub(super) const VERSION: u32 = 2;
pub(super) const FILE_HEADER_BYTES: u64 = 40;

/// No byte of either is zero or one bit from it, so a frame's edges tell written from unwritten.
pub(super) const FRAME_MAGIC: &[u8; 3] = b"SWF";
pub(super) const TRAILER: &[u8; 4] = b"end\n";
pub(super) const FRAME_HEADER_BYTES: usize = 24;
pub(super) const RECORD_HEADER_BYTES: usize = 24;
pub(super) const MARK_BYTES: u64 = (FRAME_HEADER_BYTES + TRAILER.len()) as u64;

const OFFSET_BITS: u32 = 40;

/// One file of the journal, with a checked header.
pub(super) struct Segment {
    pub file: Arc<dyn DiskFile>,
    pub path: PathBuf,
    pub version: u32,
    pub first: u64,
    /// Secret from peers, so that no payload can pass for a header.
    pub salt: u64,
    _restock: Restock,
}

pub(super) fn file_name(first: u64) -> String {
    format!("{first:020}.journal")
}

pub(super) fn parse_file_name(name: &str) -> Option<u64> {
    let first = name.strip_suffix(".journal")?.parse().ok()?;
    (file_name(first) == name).then_some(first)
}

fn file_header(first: u64, salt: u64) -> Vec<u8> {
    let mut header = FILE_MAGIC.to_vec();
    header.put_u32_le(VERSION);
    header.put_u64_le(first);
    header.put_u64_le(salt);
    header.put_u32_le(crc32fast::hash(&header));
    header
}

impl Segment {
    /// A file under a passing name, with its header and nothing synced.
    pub fn create(disk: &dyn Disk, name: &str, first: u64) -> Result<Arc<Self>> {
        let (path, salt) = (disk.path().join(name), rand::random());
        let file = disk.create(name).at(disk.path())?;
        file.write_at(0, &[&file_header(first, salt)]).at(disk.path())?;
        Ok(Arc::new(Self { file, path, version: VERSION, first, salt, _restock: Restock }))
    }

    pub fn open(disk: &dyn Disk, first: u64, writable: bool) -> Result<Arc<Self>> {
        let name = file_name(first);
        let path = disk.path().join(&name);
        let file = disk.open(&name, writable).at(&path)?;
        let mut header = [0; FILE_HEADER_BYTES as usize];
        file.read_at(0, &mut header).at(&path)?;
        let (version, salt) = check_file_header(&header, &path, first)?;
        Ok(Arc::new(Self { file, path, version, first, salt, _restock: Restock }))
    }

    /// Binds a header's fields to this file, and to their place in it and in the log.
    fn checksum(&self, offset: u64, entry: u64, fields: &[u8]) -> u32 {
        let mut input = [0; 44];
        let mut rest = &mut input[..];
        [self.salt, offset, entry].into_iter().for_each(|number| rest.put_u64_le(number));
        rest.put_slice(fields);
        crc32fast::hash(&input)
    }

    fn seal_header(&self, offset: u64, entry: u64, mut header: [u8; 24]) -> [u8; 24] {
        let checksum = self.checksum(offset, entry, &header[..20]);
        header[20..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    fn header_holds(&self, offset: u64, entry: u64, header: &[u8]) -> bool {
        header[20..] == self.checksum(offset, entry, &header[..20]).to_le_bytes()
    }
}

/// Returns the version and the salt.
fn check_file_header(header: &[u8], path: &Path, first: u64) -> Result<(u32, u64)> {
    let damaged = |reason| LogError::damaged(path, 0, first, reason);
    let mut rest = header.strip_prefix(FILE_MAGIC).ok_or_else(|| damaged("no file header"))?;
    let (version, named_first, salt) = (rest.get_u32_le(), rest.get_u64_le(), rest.get_u64_le());
    if version > VERSION {
        Err(LogError::NewerFormat { path: path.into(), version })
    } else if rest.get_u32_le() != crc32fast::hash(&header[..36]) || version == 0 {
        Err(damaged("the file header fails its checksum"))
    } else if named_first != first {
        Err(damaged("the file has been renamed"))
    } else {
        Ok((version, salt))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum FrameKind {
    Records = b'R',
    /// A mark: the writer stopped cleanly, so all before it is whole.
    Closed = b'C',
    /// A mark: the next file exists.
    Continued = b'N',
}

/// The length of the frame that holds `records`.
pub(crate) fn frame_bytes(records: &[Record]) -> u64 {
    let stored = records.iter().map(|record| (RECORD_HEADER_BYTES + record.bytes()) as u64);
    MARK_BYTES + stored.sum::<u64>()
}

pub(crate) fn begins_append(bytes: &[u8]) -> bool {
    bytes.starts_with(FRAME_MAGIC) && bytes.get(3) == Some(&(FrameKind::Records as u8))
}

#[derive(Clone, Copy)]
pub(super) struct FrameHeader {
    pub kind: FrameKind,
    /// The first entry in the frame, or after the mark.
    pub entry: u64,
    /// The whole frame, with header and trailer.
    pub length: u64,
}

impl FrameHeader {
    pub fn encode(&self, segment: &Segment, offset: u64) -> [u8; FRAME_HEADER_BYTES] {
        let mut header = [0; FRAME_HEADER_BYTES];
        let mut rest = &mut header[..];
        rest.put_slice(FRAME_MAGIC);
        rest.put_u8(self.kind as u8);
        rest.put_u64_le(self.entry);
        rest.put_u64_le(self.length);
        segment.seal_header(offset, self.entry, header)
    }

    pub fn decode(header: &[u8], segment: &Segment, offset: u64) -> Option<Self> {
        let mut rest = header.strip_prefix(FRAME_MAGIC)?;
        let (code, entry, length) = (rest.get_u8(), rest.get_u64_le(), rest.get_u64_le());
        let kinds = [FrameKind::Records, FrameKind::Closed, FrameKind::Continued];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == code)?;
        let sane = (MARK_BYTES..1 << OFFSET_BITS).contains(&length);
        (sane && segment.header_holds(offset, entry, header)).then_some(Self {
            kind,
            entry,
            length,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct RecordHeader {
    pub encoding_length: u32,
    pub payloads_length: u32,
    pub encoding_checksum: u32,
    pub payloads_checksum: u32,
    /// 24 bits that a writer draws when it opens the journal.
    pub stamp: u32,
    pub ends_frame: bool,
}

impl RecordHeader {
    pub fn new(record: &Record, stamp: u32, ends_frame: bool) -> Self {
        let length = |part: &[u8]| part.len().try_into().expect("an entry is far below 4 GiB");
        Self {
            encoding_length: length(&record.encoding),
            payloads_length: length(&record.payloads),
            encoding_checksum: crc32fast::hash(&record.encoding),
            payloads_checksum: crc32fast::hash(&record.payloads),
            stamp: stamp & 0xff_ffff,
            ends_frame,
        }
    }

    pub fn encode(&self, segment: &Segment, offset: u64, entry: u64) -> [u8; RECORD_HEADER_BYTES] {
        let mut header = [0; RECORD_HEADER_BYTES];
        let mut rest = &mut header[..];
        rest.put_u32_le(self.encoding_length);
        rest.put_u32_le(self.payloads_length);
        rest.put_u32_le(self.encoding_checksum);
        rest.put_u32_le(self.payloads_checksum);
        rest.put_uint_le(self.stamp.into(), 3);
        rest.put_u8(self.ends_frame.into());
        segment.seal_header(offset, entry, header)
    }

    pub fn decode(mut header: &[u8], segment: &Segment, offset: u64, entry: u64) -> Option<Self> {
        segment.header_holds(offset, entry, header).then(|| Self {
            encoding_length: header.get_u32_le(),
            payloads_length: header.get_u32_le(),
            encoding_checksum: header.get_u32_le(),
            payloads_checksum: header.get_u32_le(),
            stamp: header.get_uint_le(3) as u32,
            ends_frame: header.get_u8() != 0,
        })
    }

    pub fn locator(&self, offset: u64) -> Locator {
        u64::from(self.stamp) << OFFSET_BITS | offset
    }
}

pub(super) fn locator_offset(locator: Locator) -> u64 {
    locator & ((1 << OFFSET_BITS) - 1)
}
