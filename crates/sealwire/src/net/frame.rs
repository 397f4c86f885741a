//! Frames on QUIC streams. Each says its length first, since a dropped stream ends cleanly anywhere.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use quinn::{RecvStream, SendStream};
use sealwire_proto::cbor::Wire;
use sealwire_proto::limits::{BURST_BYTES_MAX, SECTION_BYTES_MAX};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

pub const FRAME_BYTES_MAX: usize = BURST_BYTES_MAX + SECTION_BYTES_MAX;

/// The buffer's pages are touched only as bytes arrive, so a mere claim of length costs no memory.
pub async fn read_bytes(stream: &mut RecvStream, length: usize) -> io::Result<Bytes> {
    let mut buffer = Vec::with_capacity(length).limit(length);
    while buffer.has_remaining_mut() {
        read_some(stream, &mut buffer).await?;
    }
    Ok(buffer.into_inner().into())
}

/// Tells `note` of each arrival of bytes. After each `interval` it tells `review` how many came in it.
pub async fn read_paced(
    stream: &mut RecvStream,
    length: usize,
    interval: Duration,
    mut note: impl FnMut(usize) -> io::Result<()>,
    mut review: impl FnMut(usize) -> io::Result<()>,
) -> io::Result<Bytes> {
    let mut buffer = Vec::with_capacity(length).limit(length);
    let mut due = Instant::now() + interval;
    let mut arrived = 0;
    while buffer.has_remaining_mut() {
        match timeout_at(due, read_some(stream, &mut buffer)).await {
            Ok(read) => {
                let count = read?;
                arrived += count;
                note(count)?;
            }
            Err(_) => {
                review(std::mem::take(&mut arrived))?;
                due = Instant::now() + interval;
            }
        }
    }
    Ok(buffer.into_inner().into())
}

async fn read_some(stream: &mut RecvStream, buffer: &mut impl BufMut) -> io::Result<usize> {
    match stream.read_buf(buffer).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

/// Reads a `Hello` or an `Answer` of at most `most` bytes, and tells its size.
pub async fn read_words<T: Wire>(stream: &mut RecvStream, most: usize) -> io::Result<(T, usize)> {
    let length = stream.read_u32().await? as usize;
    if length > most {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is over its limit"));
    }
    let bytes = read_bytes(stream, length).await?;
    Ok((T::decode(&bytes).map_err(io::Error::other)?, length))
}

pub async fn write_words(stream: &mut SendStream, words: &impl Wire) -> io::Result<()> {
    let words = words.encode();
    let length = (words.len() as u32).to_be_bytes();
    stream.write_all_buf(&mut bytes::Buf::chain(&length[..], &words[..])).await
}

/// The lengths of the next burst and of its payloads.
pub async fn read_lengths(stream: &mut RecvStream) -> io::Result<(usize, usize)> {
    Ok((stream.read_u32().await? as usize, stream.read_u32().await? as usize))
}

pub async fn write_burst(stream: &mut SendStream, burst: Bytes, payloads: Bytes) -> io::Result<()> {
    let lengths = [&burst, &payloads].map(|part| (part.len() as u32).to_be_bytes());
    let lengths = Bytes::copy_from_slice(lengths.as_flattened());
    Ok(stream.write_all_chunks(&mut [lengths, burst, payloads]).await?)
}
