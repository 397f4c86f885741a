//! Frames on a WebSocket, at either end.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use sealwire_proto::cbor::Wire;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};

use super::frame::Frame;
use super::outbox::Outbox;
use crate::model::limits::relay::FRAME_BYTES_MAX;

/// TCP, with or without TLS or a proxy's tunnel.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// The server's answer to a `Sec-WebSocket-Key` (RFC 6455 §4.2.2).
pub fn accept_key(key: &[u8]) -> String {
    let keyed = [key, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
    STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &keyed))
}

pub struct WebSocket {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    is_flushed: bool,
    blocked_since: Option<Instant>,
}

impl WebSocket {
    pub async fn new(upgraded: Upgraded, role: Role) -> Self {
        let config = WebSocketConfig::default()
            // An idle client costs this much, and the default is 128 KiB.
            .read_buffer_size(FRAME_BYTES_MAX)
            .write_buffer_size(2 * FRAME_BYTES_MAX)
            // Or pongs would pile up for one that pings and never reads.
            .max_write_buffer_size(4 * FRAME_BYTES_MAX)
            .max_frame_size(Some(FRAME_BYTES_MAX))
            .max_message_size(Some(FRAME_BYTES_MAX));
        let stream = WebSocketStream::from_raw_socket(TokioIo::new(upgraded), role, Some(config));
        Self { stream: stream.await, is_flushed: true, blocked_since: None }
    }

    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        self.stream.send(Message::Binary(frame.encode().into())).await.map_err(io::Error::other)
    }

    pub async fn receive(&mut self) -> io::Result<Frame> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    /// Writes what comes into `outbox` until a frame arrives. It is safe to cancel.
    pub async fn exchange(&mut self, outbox: &Outbox) -> io::Result<Frame> {
        poll_fn(|context| match self.poll_write(context, outbox) {
            Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
            _ => self.poll_receive(context),
        })
        .await
    }

    /// Writes what comes into `outbox` until that fails. It is safe to cancel.
    pub async fn keep_writing(&mut self, outbox: &Outbox) -> io::Error {
        poll_fn(|context| match self.poll_write(context, outbox) {
            Poll::Ready(Err(error)) => Poll::Ready(error),
            _ => Poll::Pending,
        })
        .await
    }

    /// Writes what `outbox` has, and ends the connection in good order.
    pub async fn finish(&mut self, outbox: &Outbox) -> io::Result<()> {
        poll_fn(|context| self.poll_write(context, outbox)).await?;
        self.stream.close(None).await.map_err(io::Error::other)?;
        // Closing a socket with unread bytes would reset it, and could take the last frames along.
        loop {
            self.receive().await?;
        }
    }

    /// For how long the other end has taken nothing of what waits for it.
    pub fn blocked_for(&self) -> Duration {
        self.blocked_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Ready once all is written. Even then, the task is woken by the next frame in `outbox`.
    fn poll_write(&mut self, context: &mut Context<'_>, outbox: &Outbox) -> Poll<io::Result<()>> {
        let written = self.poll_drain(context, outbox).map_err(io::Error::other);
        self.blocked_since =
            written.is_pending().then(|| self.blocked_since.unwrap_or_else(Instant::now));
        written
    }

    fn poll_drain(
        &mut self,
        context: &mut Context<'_>,
        outbox: &Outbox,
    ) -> Poll<tokio_tungstenite::tungstenite::Result<()>> {
        loop {
            ready!(self.stream.poll_ready_unpin(context))?;
            let Poll::Ready(bytes) = outbox.poll_pop(context) else { break };
            self.stream.start_send_unpin(Message::Binary(bytes))?;
            self.is_flushed = false;
            self.blocked_since = None;
        }
        if !self.is_flushed {
            ready!(self.stream.poll_flush_unpin(context))?;
            self.is_flushed = true;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        use tokio_tungstenite::tungstenite::Error;
        use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
        Poll::Ready(match ready!(self.stream.poll_next_unpin(context)) {
            Some(Ok(Message::Binary(bytes))) => Frame::decode(&bytes).map_err(io::Error::other),
            // A proxy's own keep-alive. As a frame, it counts against its sender's rate.
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(Frame::Pong),
            Some(Ok(Message::Text(_) | Message::Frame(_))) => {
                Err(io::Error::other("a message is not binary"))
            }
            None
            | Some(Ok(Message::Close(_)) | Err(Error::Protocol(ResetWithoutClosingHandshake))) => {
                Err(io::Error::other("the other end closed the connection"))
            }
            Some(Err(Error::Io(error))) => Err(error),
            Some(Err(error)) => Err(io::Error::other(error)),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_accept_key_is_that_of_rfc_6455() {
        assert_eq!(super::accept_key(b"dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    }
}
