//! The frames of a member's link, on a local socket or a QUIC stream.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::frame::FRAME_BYTES_MAX;

const READ_BYTES: usize = 64 << 10;
/// How long the other end has to take one's last words.
const PARTING: Duration = Duration::from_secs(1);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Pipe {
    stream: Box<dyn Stream>,
    incoming: BytesMut,
    outgoing: VecDeque<Bytes>,
    has_heard: bool,
    /// The largest frame that it reads.
    pub limit: usize,
    held: Option<Box<dyn Send>>,
}

impl Pipe {
    /// A frame may end in the largest envelope.
    pub const LIMIT: usize = 2 * FRAME_BYTES_MAX;

    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (incoming, outgoing) = Default::default();
        Self {
            stream: Box::new(stream),
            incoming,
            outgoing,
            has_heard: false,
            limit: Self::LIMIT,
            held: None,
        }
    }

    /// Has `guard` dropped with it.
    pub fn holding(mut self, guard: impl Send + 'static) -> Self {
        self.held = Some(Box::new(guard));
        self
    }

    /// Writes what it can at once. The rest leaves during [`receive`](Self::receive), which also
    /// reports any failure.
    pub fn send(&mut self, frames: Vec<Vec<u8>>) {
        self.outgoing.extend(frames.into_iter().map(Bytes::from));
        drop(self.poll_write(&mut Context::from_waker(Waker::noop())));
    }

    pub fn is_behind(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Whether any byte has come since the last call.
    pub fn take_heard(&mut self) -> bool {
        std::mem::take(&mut self.has_heard)
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(frame) = self.outgoing.front_mut() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, frame))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written if written < frame.len() => frame.advance(written),
                _ => drop(self.outgoing.pop_front()),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The next frame without its length, or `None` once all that was behind has been written. With
    /// `reads` false it only writes. It is safe to cancel.
    pub async fn receive(&mut self, reads: bool) -> io::Result<Option<Bytes>> {
        poll_fn(|context| {
            if self.is_behind() {
                match self.poll_write(context) {
                    Poll::Ready(Ok(())) => return Poll::Ready(Ok(None)),
                    // What the other end said before it went is still to be read.
                    Poll::Ready(Err(_)) => self.outgoing.clear(),
                    Poll::Pending => {}
                }
            }
            if reads { self.poll_frame(context).map_ok(Some) } else { Poll::Pending }
        })
        .await
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        loop {
            if let Some((length, rest)) = self.incoming.split_first_chunk() {
                let length = u32::from_be_bytes(*length) as usize;
                if length > self.limit {
                    return Poll::Ready(Err(io::Error::other("a frame is over its limit")));
                }
                if let Some(missing @ 1..) = length.checked_sub(rest.len()) {
                    self.incoming.reserve(missing);
                } else {
                    self.incoming.advance(size_of::<u32>());
                    return Poll::Ready(Ok(self.incoming.split_to(length).freeze()));
                }
            } else if self.incoming.capacity() < READ_BYTES / 16 {
                self.incoming.reserve(READ_BYTES);
            }
            if ready!(pin!(self.stream.read_buf(&mut self.incoming)).poll(context))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.has_heard = true;
        }
    }

    /// Writes the rest, and waits for the other end to close too.
    pub async fn part(mut self) {
        let parting = async {
            while self.is_behind() {
                self.receive(true).await?;
            }
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        drop(timeout(PARTING, parting).await);
    }
}
