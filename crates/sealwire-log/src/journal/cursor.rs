//! Reads one journal file forwards, checking every byte.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FrameHeader, FrameKind, RECORD_HEADER_BYTES,
    RecordHeader, Segment, TRAILER, locator_offset,
};
use super::{Locator, Record, Stored};
use crate::error::{At, LogError, Result};

/// Reading ahead starts small, for one record, and doubles for a long scan.
const READ_AHEAD_BYTES: Range<usize> = 2 << 10..256 << 10;

/// Why a cursor stopped.
pub(super) enum Stop {
    /// These bytes are missing or fail their check.
    Flaw(Range<u64>, &'static str),
    Failed(LogError),
}

impl From<LogError> for Stop {
    fn from(error: LogError) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Cursor {
    pub segment: Arc<Segment>,
    pub offset: u64,
    /// The next entry to be read.
    pub entry: u64,
    /// Whether a record comes next, and not a frame header.
    pub in_frame: bool,
    window: Vec<u8>,
    window_offset: u64,
}

impl Cursor {
    pub fn at_start(segment: Arc<Segment>) -> Self {
        let entry = segment.first;
        Self::at_frame(segment, FILE_HEADER_BYTES, entry)
    }

    pub fn at_frame(segment: Arc<Segment>, offset: u64, entry: u64) -> Self {
        Self { segment, offset, entry, in_frame: false, window: Vec::new(), window_offset: 0 }
    }

    pub fn at_record(segment: Arc<Segment>, entry: u64, locator: Locator) -> Self {
        Self { in_frame: true, ..Self::at_frame(segment, locator_offset(locator), entry) }
    }

    pub fn error(&self, stop: Stop) -> LogError {
        match stop {
            Stop::Failed(error) => error,
            Stop::Flaw(bytes, reason) => {
                LogError::damaged(&self.segment.path, bytes.start, self.entry, reason)
            }
        }
    }

    /// The next record, across frames and marks.
    pub fn next_record(&mut self) -> Result<Stored, Stop> {
        while !self.in_frame {
            match self.frame_header()?.kind {
                FrameKind::Records => {}
                FrameKind::Closed => self.trailer()?,
                FrameKind::Continued => return Err(self.flaw(0, "the next file is missing")),
            }
        }
        self.record()
    }

    pub fn frame_header(&mut self) -> Result<FrameHeader, Stop> {
        let (segment, offset) = (self.segment.clone(), self.offset);
        let header = FrameHeader::decode(self.take(FRAME_HEADER_BYTES)?, &segment, offset)
            .filter(|header| header.entry == self.entry)
            .ok_or_else(|| self.flaw(FRAME_HEADER_BYTES, "a frame header fails its checksum"))?;
        self.in_frame = header.kind == FrameKind::Records;
        Ok(header)
    }

    pub fn record_header(&mut self) -> Result<RecordHeader, Stop> {
        let (segment, offset, entry) = (self.segment.clone(), self.offset, self.entry);
        RecordHeader::decode(self.take(RECORD_HEADER_BYTES)?, &segment, offset, entry)
            .ok_or_else(|| self.flaw(RECORD_HEADER_BYTES, "a record header fails its checksum"))
    }

    pub fn record(&mut self) -> Result<Stored, Stop> {
        let (offset, entry) = (self.offset, self.entry);
        let header = self.record_header()?;
        let encoding = self.part(
            header.encoding_length,
            header.encoding_checksum,
            "the entry fails its checksum",
        )?;
        let payloads = self.part(
            header.payloads_length,
            header.payloads_checksum,
            "the payloads fail their checksum",
        )?;
        if header.ends_frame {
            self.trailer()?;
        }
        self.entry += 1;
        Ok(Stored { entry, locator: header.locator(offset), record: Record { encoding, payloads } })
    }

    pub fn trailer(&mut self) -> Result<(), Stop> {
        if self.take(TRAILER.len())? != TRAILER {
            return Err(self.flaw(TRAILER.len(), "a frame lacks its trailer"));
        }
        self.in_frame = false;
        Ok(())
    }

    /// A part gets memory of its own, so that keeping it does not keep its neighbours.
    fn part(&mut self, length: u32, checksum: u32, reason: &'static str) -> Result<Bytes, Stop> {
        let length = length as usize;
        let part = if length < READ_AHEAD_BYTES.end / 4 {
            self.take(length)?.to_vec()
        } else {
            let mut part = vec![0; length];
            let read = self.segment.file.read_at(self.offset, &mut part).at(&self.segment.path)?;
            self.advance(length, read)?;
            part
        };
        if crc32fast::hash(&part) != checksum {
            return Err(self.flaw(length, reason));
        }
        Ok(part.into())
    }

    fn take(&mut self, length: usize) -> Result<&[u8], Stop> {
        let mut start = (self.offset - self.window_offset) as usize;
        if start + length > self.window.len() {
            let ahead = (self.window.len() * 2).clamp(READ_AHEAD_BYTES.start, READ_AHEAD_BYTES.end);
            self.window.resize(ahead.max(length), 0);
            let read = self.segment.file.read_at(self.offset, &mut self.window);
            self.window.truncate(read.at(&self.segment.path)?);
            self.window_offset = self.offset;
            start = 0;
        }
        self.advance(length, self.window.len() - start)?;
        Ok(&self.window[start..start + length])
    }

    fn advance(&mut self, length: usize, available: usize) -> Result<(), Stop> {
        self.offset += length as u64;
        if available < length { Err(self.flaw(length, "the file ends too soon")) } else { Ok(()) }
    }

    /// A flaw in the `length` bytes just passed.
    fn flaw(&self, length: usize, reason: &'static str) -> Stop {
        Stop::Flaw(self.offset - length as u64..self.offset, reason)
    }
}
