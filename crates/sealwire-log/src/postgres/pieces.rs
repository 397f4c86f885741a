//! Records as rows. A record is a header, its encoding and its payloads, cut into pieces that each
//! fill a page of the table. TOAST would make four rows and four index entries of each.

use std::error::Error;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_postgres::Row;
use tokio_postgres::types::{IsNull, ToSql, Type, accepts, to_sql_checked};

use super::lease::Fence;
use super::statement::{Parameter, Parameters, parameters};
use crate::journal::{Locator, Record, Stored};

/// With its other columns and its header, the most that fits in a page of 8 KiB.
const PIECE_BYTES: usize = 8112;
const HEADER_BYTES: usize = 20;
/// A statement takes no further record once it holds this much. The server refuses one of 1 GiB, and
/// both ends hold copies of it.
pub(super) const STATEMENT_BYTES: usize = 8 << 20;

fn checksum(entry: u64, fields: &[u8], record: &Record) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    let parts = [&entry.to_le_bytes(), fields, &record.encoding, &record.payloads];
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

pub(super) fn stored_bytes(record: &Record) -> usize {
    HEADER_BYTES + record.bytes()
}

/// The records for each statement of one commit.
pub(super) fn split(records: &[Stored]) -> impl Iterator<Item = &[Stored]> {
    let mut bytes = 0;
    records.split_inclusive(move |stored| {
        bytes += stored_bytes(&stored.record);
        let is_full = bytes >= STATEMENT_BYTES;
        if is_full {
            bytes = 0;
        }
        is_full
    })
}

/// `$1` to `$8` of a statement that writes `records` to a log of `size` entries: the fence, the
/// size, all the bytes, and each piece's entry, number, start and length.
pub(super) fn write(fence: Fence, size: u64, records: &[Stored]) -> Parameters {
    let (mut entries, mut pieces, mut starts, mut lengths) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    // SQL counts from 1.
    let mut start = 1;
    for Stored { entry, record, .. } in records {
        let end = start + stored_bytes(record);
        for (piece, start) in (0i32..).zip((start..end).step_by(PIECE_BYTES)) {
            entries.push(*entry as i64);
            pieces.push(piece);
            starts.push(start as i32);
            lengths.push(PIECE_BYTES.min(end - start) as i32);
        }
        start = end;
    }
    let Fence { log, writer } = fence;
    let bytes = Joined(records.to_vec());
    parameters![log, writer, size as i64, bytes, entries, pieces, starts, lengths]
}

/// Copied straight into the message to the server.
struct Joined(Vec<Stored>);

/// The client would log it, payloads and all.
impl std::fmt::Debug for Joined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

impl Parameter for Joined {
    fn sql_type(&self) -> Type {
        Type::BYTEA
    }
}

impl ToSql for Joined {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let bytes: usize = self.0.iter().map(|stored| stored_bytes(&stored.record)).sum();
        // With room for the arrays that follow, so that it is not moved again.
        out.reserve(bytes + 36 * (bytes / PIECE_BYTES + self.0.len()) + 256);
        for Stored { entry, locator, record } in &self.0 {
            let start = out.len();
            out.put_u64_le(*locator);
            out.put_u32_le(record.encoding.len() as u32);
            out.put_u32_le(record.payloads.len() as u32);
            out.put_u32_le(checksum(*entry, &out[start..], record));
            out.put_slice(&record.encoding);
            out.put_slice(&record.payloads);
        }
        Ok(IsNull::No)
    }

    accepts!(BYTEA);
    to_sql_checked!();
}

/// Joins the rows of one entry, whose second column is the piece.
pub(super) fn read(entry: u64, rows: &[Row]) -> Result<(Locator, Record), &'static str> {
    let pieces: Vec<&[u8]> = rows.iter().map(|row| row.get(1)).collect();
    let mut body = Bytes::from(pieces.concat());
    if body.len() < HEADER_BYTES {
        return Err("its rows are missing");
    }
    let header = body.split_to(HEADER_BYTES);
    let mut fields = &header[..];
    let (locator, encoding, payloads) =
        (fields.get_u64_le(), fields.get_u32_le() as usize, fields.get_u32_le() as usize);
    if body.len() != encoding + payloads {
        return Err("its rows are not of the length that it states");
    }
    let record = Record { encoding: body.split_to(encoding), payloads: body };
    let is_whole = fields.get_u32_le() == checksum(entry, &header[..HEADER_BYTES - 4], &record);
    if is_whole { Ok((locator, record)) } else { Err("it fails its checksum") }
}
