//! A log, or a stretch of one, as one file. `docs/evidence.md` specifies it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use sealwire_os::positioned;
use sealwire_proto::cbor::Wire;
use sealwire_proto::record::{Event, without_tracebacks};
use sealwire_proto::{Head, Time, wire_struct};

use crate::backend::Backend;
use crate::error::{At, LogError, Result};
use crate::journal::{Journal, Locator, Record, Scan, Stored};
use crate::reader::Reader;
use crate::storage::Storage;
use crate::tail::decode;

/// Version 2 has the layout of version 1, and may hold entries that Sealwire 1 cannot read.
const VERSION: u32 = 2;
const LENGTH_BYTES: u64 = 4;
const HEADER_BYTES_MAX: u64 = 1024;

/// What an export says of itself. Only the head is signed.
#[derive(Clone, Copy, Debug)]
pub struct ExportHeader {
    pub head: Option<Head>,
    /// Every entry that was logged before this time is below `end`.
    pub taken: Time,
    pub first: u64,
    pub end: u64,
    pub has_payloads: bool,
}
wire_struct!(ExportHeader { head, taken, first, end, has_payloads });

impl ExportHeader {
    pub fn read(path: &Path) -> Result<Self> {
        Export::open(path).map(|export| export.header)
    }

    fn write(
        &self,
        records: Scan,
        out: &mut dyn Write,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        let name = Path::new("the export");
        out.write_all(&first_line(VERSION)).at(name)?;
        put(out, &self.encode()).at(name)?;
        let count = self.end.saturating_sub(self.first);
        for stored in records.take(count as usize) {
            let Stored { entry, record, .. } = stored?;
            let payloads = if self.has_payloads { &record.payloads[..] } else { &[] };
            put(out, &record.encoding).at(name)?;
            put(out, payloads).at(name)?;
            progress(entry + 1 - self.first, count);
        }
        out.flush().at(name)
    }
}

fn first_line(version: u32) -> Vec<u8> {
    format!("sealwire export {version}\n").into_bytes()
}

fn put(out: &mut dyn Write, part: &[u8]) -> io::Result<()> {
    out.write_all(&(part.len() as u32).to_be_bytes())?;
    out.write_all(part)
}

impl Reader {
    /// Writes the entries that `header` names.
    pub(crate) fn export(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()> {
        header.write(self.0.scan(header.first), out, &mut |_, _| ())
    }

    /// The same for a peer, who gets no tracebacks.
    pub(crate) fn export_to_peer(&self, header: &ExportHeader, out: &mut dyn Write) -> Result<()> {
        let records = self.0.scan(header.first).map(|stored| {
            let mut stored = stored?;
            let Record { encoding, payloads } = &mut stored.record;
            *payloads = without_tracebacks(encoding, std::mem::take(payloads))
                .map_err(|why| LogError::invalid(stored.entry, why))?;
            Ok(stored)
        });
        header.write(Box::new(records), out, &mut |_, _| ())
    }
}

impl Storage {
    /// An exported log, which can only be read. `path` is kept for as long as the storage is,
    /// so it may be a temporary one.
    pub fn export(path: impl AsRef<Path> + Send + Sync + 'static) -> Self {
        Self::custom(ExportFile(path))
    }

    /// Writes the whole log with its kept head. It changes nothing, and may run beside the node.
    pub fn write_export(
        &self,
        taken: Time,
        with_payloads: bool,
        out: &mut dyn Write,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<ExportHeader> {
        let journal = self.read_journal()?;
        let has_payloads = with_payloads && journal.has_payloads();
        let header = ExportHeader {
            head: journal.head(),
            taken,
            first: 0,
            end: journal.size(),
            has_payloads,
        };
        header.write(journal.scan(0, None), out, &mut progress)?;
        journal.refresh()?;
        // The copy may hold its summaries, and lack the entry that accounts for them.
        for stored in journal.scan(header.end, None) {
            let Stored { entry, record, .. } = stored?;
            if matches!(decode(entry, record)?.event(), Event::Archived { .. }) {
                return Err(LogError::ArchivedMeanwhile);
            }
        }
        Ok(header)
    }
}

struct ExportFile<P>(P);

impl<P: AsRef<Path> + Send + Sync> Backend for ExportFile<P> {
    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        match Export::open(self.0.as_ref())? {
            export if export.header.first == 0 => Ok(Arc::new(export)),
            export => Err(LogError::Partial { path: export.path, first: export.header.first }),
        }
    }
}

/// A record's locator is its offset.
pub(crate) struct Export {
    pub header: ExportHeader,
    path: PathBuf,
    file: Arc<File>,
    /// Where the records lie.
    bytes: Range<u64>,
}

impl Export {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(File::open(path).at(path)?, path)
    }

    /// `path` is what errors call it.
    pub fn read(file: File, path: &Path) -> Result<Self> {
        let file = Arc::new(file);
        let length = file.metadata().at(path)?.len();
        let mut start = vec![0; length.min(HEADER_BYTES_MAX) as usize];
        let not_an_export = || LogError::NotAnExport(path.into());
        positioned::read_exact_at(&file, &mut start, 0).map_err(|_| not_an_export())?;
        LogError::check_version(path, "export", VERSION, &start)?;
        let line = (1..=VERSION).map(first_line).find(|line| start.starts_with(line));
        let line = line.ok_or_else(not_an_export)?;
        let mut parts = Parts::new(&file, line.len() as u64..length.min(HEADER_BYTES_MAX));
        let header = parts.next().ok().and_then(|bytes| ExportHeader::decode(&bytes).ok());
        let header =
            header.filter(|header| header.first <= header.end).ok_or_else(not_an_export)?;
        Ok(Self { header, path: path.into(), bytes: parts.rest.start..length, file })
    }
}

impl Journal for Export {
    fn size(&self) -> u64 {
        self.header.end
    }

    /// It never grows, so this only finds that the file has been replaced, cut or removed.
    fn refresh(&self) -> Result<()> {
        let now = Self::open(&self.path)?;
        if (now.bytes, now.header.head) != (self.bytes.clone(), self.header.head) {
            return Err(LogError::io(&self.path, io::Error::other("it has changed")));
        }
        Ok(())
    }

    fn head(&self) -> Option<Head> {
        self.header.head
    }

    fn has_payloads(&self) -> bool {
        false
    }

    fn scan(&self, from: u64, locator: Option<Locator>) -> Scan {
        let (first, offset) =
            locator.map_or((self.header.first, self.bytes.start), |at| (from, at));
        let mut parts = Parts::new(&self.file, offset..self.bytes.end);
        let path = self.path.clone();
        let mut entries = first..self.header.end;
        let records = std::iter::from_fn(move || {
            let entry = entries.next()?;
            let locator = parts.rest.start;
            let mut read = || Ok(Record { encoding: parts.next()?, payloads: parts.next()? });
            let reason = match read() {
                Ok(_) if entries.is_empty() && !parts.rest.is_empty() => "bytes follow the end",
                Ok(record) => return Some(Ok(Stored { entry, locator, record })),
                Err(cause @ io::Error { .. }) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                    entries = 0..0;
                    return Some(Err(LogError::io(&path, cause)));
                }
                Err(_) => "the file ends too soon",
            };
            entries = 0..0;
            Some(Err(LogError::damaged(&path, locator, entry, reason)))
        });
        Box::new(records.filter(move |stored| !matches!(stored, Ok(it) if it.entry < from)))
    }
}

/// Reads byte strings, each after its length.
struct Parts {
    source: BufReader<FileCursor>,
    rest: Range<u64>,
}

/// A place in a file that others read too.
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = positioned::read_at(&self.file, buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Parts {
    fn new(file: &Arc<File>, rest: Range<u64>) -> Self {
        Self { source: BufReader::new(FileCursor { file: file.clone(), offset: rest.start }), rest }
    }

    fn next(&mut self) -> io::Result<Bytes> {
        let mut length = [0; LENGTH_BYTES as usize];
        self.source.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        self.rest.start += LENGTH_BYTES + u64::from(length);
        // The length is only a claim, so nothing is reserved for more than the file has.
        if self.rest.start > self.rest.end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut part = vec![0; length as usize];
        self.source.read_exact(&mut part)?;
        Ok(part.into())
    }
}
