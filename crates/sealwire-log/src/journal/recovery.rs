//! Finds where the last file's whole frames end, and tells a torn write from damage.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::{Cursor, Stop};
use super::format::{
    FILE_HEADER_BYTES, FRAME_HEADER_BYTES, FRAME_MAGIC, FrameHeader, FrameKind, MARK_BYTES,
    Segment, TRAILER,
};
use crate::disk::SECTOR_BYTES;
use crate::error::{At, Result};

#[derive(Clone)]
pub(super) struct End {
    /// The last whole frame. Empty, just past the header, if the file has none.
    pub frame: Range<u64>,
    pub kind: Option<FrameKind>,
    /// Entries in the whole journal.
    pub size: u64,
}

/// Changes nothing, and may run while a writer appends. `known` is an end that the file once had.
pub(super) fn find_end(segment: &Arc<Segment>, known: Option<End>) -> Result<End> {
    if let Some(end) = final_mark(segment)? {
        return Ok(end);
    }
    let frame = FILE_HEADER_BYTES..FILE_HEADER_BYTES;
    let mut end = known.unwrap_or(End { frame, kind: None, size: segment.first });
    let mut cursor = Cursor::at_frame(segment.clone(), end.frame.end, end.size);
    let mut suspect = None;
    loop {
        let start = cursor.offset;
        let header = cursor.frame_header();
        let frame_end = header.as_ref().ok().map(|header| start + header.length);
        let stop = match header.and_then(|header| check_body(&mut cursor, header.kind)) {
            Ok(kind) => {
                end = End { frame: start..cursor.offset, kind: Some(kind), size: cursor.entry };
                continue;
            }
            Err(stop) => stop,
        };
        let Stop::Flaw(flaw, _) = &stop else { return Err(cursor.error(stop)) };
        if is_torn(segment, start, frame_end, flaw)? {
            return Ok(end);
        }
        // A live writer may have finished this frame since it was read. Damage stays where it is.
        if suspect.as_ref() == Some(flaw) {
            return Err(cursor.error(stop));
        }
        suspect = Some(flaw.clone());
        cursor = Cursor::at_frame(segment.clone(), start, end.size);
    }
}

/// A file that ends in a mark needs no walk.
fn final_mark(segment: &Segment) -> Result<Option<End>> {
    let offset = segment.file.length().at(&segment.path)?.saturating_sub(MARK_BYTES);
    let mut mark = [0; MARK_BYTES as usize];
    segment.file.read_at(offset, &mut mark).at(&segment.path)?;
    let header = mark.strip_suffix(TRAILER).and_then(|it| FrameHeader::decode(it, segment, offset));
    Ok(header.filter(|header| header.kind != FrameKind::Records).map(|header| End {
        frame: offset..offset + MARK_BYTES,
        kind: Some(header.kind),
        size: header.entry,
    }))
}

fn check_body(cursor: &mut Cursor, kind: FrameKind) -> Result<FrameKind, Stop> {
    if kind != FrameKind::Records {
        cursor.trailer()?;
    }
    while cursor.in_frame {
        cursor.record()?;
    }
    Ok(kind)
}

/// Whether an interrupted write of the frame at `start` explains `flaw`. Space that was never
/// written reads as zeros, and nothing is written past a frame until that frame is synced.
fn is_torn(
    segment: &Segment,
    start: u64,
    frame_end: Option<u64>,
    flaw: &Range<u64>,
) -> Result<bool> {
    let length = segment.file.length().at(&segment.path)?;
    let mut rest = vec![0; length.saturating_sub(start) as usize];
    segment.file.read_at(start, &mut rest).at(&segment.path)?;
    let index = |offset: u64| (offset.saturating_sub(start) as usize).min(rest.len());
    let is_blank = |from, to| rest[index(from)..index(to)].iter().all(|&byte| byte == 0);

    if is_blank(start, u64::MAX) {
        return Ok(true);
    }
    let has_successor = match frame_end {
        Some(frame_end) => !is_blank(frame_end, u64::MAX),
        None => rest.windows(FRAME_HEADER_BYTES).zip(start..).skip(1).any(|(header, offset)| {
            header.starts_with(FRAME_MAGIC)
                && FrameHeader::decode(header, segment, offset).is_some()
        }),
    };
    let stops_short = is_blank(flaw.end - 1, u64::MAX);
    let lacks_sector = (flaw.start / SECTOR_BYTES..flaw.end.div_ceil(SECTOR_BYTES))
        .any(|sector| is_blank(sector * SECTOR_BYTES, (sector + 1) * SECTOR_BYTES));
    Ok(!has_successor && (stops_short || lacks_sector))
}
