//! Writes frames at the end of the last file, each with one write and one sync.

use std::sync::Arc;

use super::format::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FrameHeader, FrameKind, MARK_BYTES, RECORD_HEADER_BYTES,
    RecordHeader, Segment, TRAILER, frame_bytes,
};
use super::{Locator, Record};
use crate::error::{At, Result};

/// Below this, a sync that also has to record a new file length takes much longer.
const SMALL_FRAME_BYTES: u64 = 64 << 10;
const PADDING_BYTES_MAX: u64 = 1 << 20;

pub(super) struct Appender {
    pub segment: Arc<Segment>,
    pub ends_in_mark: bool,
    pub file_bytes: u64,
    /// Where the next frame goes.
    end: u64,
    /// The least that the file's length is. Past `end` it holds zeros.
    allocated: u64,
    /// Bytes of small frames since the last large one. Padding grows with it, so that none is
    /// wasted on a short-lived process or between large frames.
    small_streak: u64,
    stamp: u32,
    /// Whether a failed write may have left bytes past `end`.
    has_debris: bool,
}

impl Appender {
    /// The file must end at `end`.
    pub fn new(segment: Arc<Segment>, end: u64, file_bytes: u64, ends_in_mark: bool) -> Self {
        let stamp = rand::random();
        Self {
            segment,
            ends_in_mark,
            file_bytes,
            end,
            allocated: end,
            small_streak: 0,
            stamp,
            has_debris: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.end >= self.file_bytes
    }

    /// Goes on in a file that has only its header.
    pub fn move_to(&mut self, segment: Arc<Segment>) {
        self.segment = segment;
        self.end = FILE_HEADER_BYTES;
        self.allocated = FILE_HEADER_BYTES;
    }

    pub fn append(&mut self, first: u64, records: &[Record]) -> Result<Vec<Locator>> {
        self.cut_debris()?;
        let padding = self.padding(frame_bytes(records));
        match self.append_padded(first, records, padding) {
            Err(error) if error.is_out_of_room() && padding > 0 => {
                self.cut_debris()?;
                self.append_padded(first, records, 0)
            }
            appended => appended,
        }
    }

    fn append_padded(
        &mut self,
        first: u64,
        records: &[Record],
        padding: u64,
    ) -> Result<Vec<Locator>> {
        let stored_bytes = |record: &Record| (RECORD_HEADER_BYTES + record.bytes()) as u64;
        let length = frame_bytes(records);
        let header = FrameHeader { kind: FrameKind::Records, entry: first, length };
        let segment = &*self.segment;

        let (mut headers, mut locators) = (Vec::new(), Vec::new());
        let mut offset = self.end + FRAME_HEADER_BYTES as u64;
        for (entry, record) in (first..).zip(records) {
            let header = RecordHeader::new(record, self.stamp, locators.len() + 1 == records.len());
            headers.push(header.encode(segment, offset, entry));
            locators.push(header.locator(offset));
            offset += stored_bytes(record);
        }
        let header = header.encode(segment, self.end);
        let mut parts = vec![&header[..]];
        for (header, record) in headers.iter().zip(records) {
            parts.extend([&header[..], &record.encoding, &record.payloads]);
        }
        parts.push(TRAILER);
        // A crash before the sync returns leaves at most a torn frame, of which nobody was told.
        self.has_debris = true;
        segment.file.append_at(self.end, &parts, padding as usize).at(&segment.path)?;
        segment.file.sync().at(&segment.path)?;
        self.has_debris = false;
        self.end += length;
        self.allocated = self.allocated.max(self.end + padding);
        self.ends_in_mark = false;
        Ok(locators)
    }

    /// How many zeros to write after a frame, for the small frames that are likely to follow.
    fn padding(&mut self, frame_bytes: u64) -> u64 {
        let is_small = frame_bytes < SMALL_FRAME_BYTES;
        let streak = if is_small { self.small_streak } else { 0 };
        self.small_streak = if is_small { streak + frame_bytes } else { 0 };
        let end = self.end + frame_bytes;
        if end <= self.allocated {
            return 0;
        }
        (2 * streak).min(PADDING_BYTES_MAX).min(self.file_bytes.saturating_sub(end))
    }

    /// Ends the file with a mark and without its padding.
    pub fn mark(&mut self, kind: FrameKind, entry: u64) -> Result<()> {
        self.cut_debris()?;
        let Segment { file, path, .. } = &*self.segment;
        let header =
            FrameHeader { kind, entry, length: MARK_BYTES }.encode(&self.segment, self.end);
        let end = self.end + MARK_BYTES;
        self.has_debris = true;
        file.write_at(self.end, &[&[&header[..], TRAILER].concat()]).at(path)?;
        if file.length().at(path)? > end {
            file.truncate(end).at(path)?;
        }
        file.sync().at(path)?;
        self.has_debris = false;
        self.end = end;
        Ok(())
    }

    /// Removes what a failed write left, so that the next one writes all of its frame again. A sync
    /// that is merely repeated may report success for pages that the kernel has dropped.
    pub fn cut_debris(&mut self) -> Result<()> {
        if self.has_debris {
            let Segment { file, path, .. } = &*self.segment;
            // Synced, or a crash could leave a mix of two frames, which would read as damage.
            file.truncate(self.end).and_then(|()| file.sync()).at(path)?;
            self.allocated = self.end;
            self.small_streak = 0;
            self.has_debris = false;
        }
        Ok(())
    }
}
