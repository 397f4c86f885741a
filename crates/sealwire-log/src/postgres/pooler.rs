//! Tells a connection that has a server process to itself from one through a pooler.
//!
//! At the start of a connection, whatever answers names the process to which cancel requests go. A
//! pooler must make that number up, so it differs from `pg_backend_pid()`. The client shows it only
//! in a cancel request, which is therefore written into memory here.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// The process that the connection was told it has.
pub(super) async fn announced_process(client: &Client) -> Option<i32> {
    let mut written = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut written), Unencrypted).await.ok()?;
    // The request ends with the process and its secret.
    let (process, _secret) = written.last_chunk::<8>()?.split_first_chunk()?;
    Some(i32::from_be_bytes(*process))
}

/// Keeps what is written to it, and agrees to TLS.
struct Recorder<'a>(&'a mut Vec<u8>);

struct Unencrypted;

impl<'a> TlsConnect<Recorder<'a>> for Unencrypted {
    type Stream = Recorder<'a>;
    type Error = io::Error;
    type Future = Ready<io::Result<Recorder<'a>>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
