//! Feeding a command its request, and reading its output.
//!
//! What a command leaves running may hold its pipes, so the end of its output is not waited for.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use sealwire::internal::proto::internal::PayloadExt;
use sealwire::internal::proto::limits::PAYLOAD_BYTES_MAX;
use sealwire::{Payload, Request};
use sealwire_os::descriptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::sync::OwnedSemaphorePermit;

use super::operator;

/// How long output is read after the shell has exited. A filter that it does not wait for, as in
/// bash's `exec > >(tee log)`, ends a moment later.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

pub const OUTPUT_TOO_LARGE: &str = "its output is over the limit of 64 MiB";

/// Returns how the shell ended, with its stdout. `room` is held for as long as a pipe is open.
pub async fn communicate(
    shell: &mut Child,
    request: &Request<Payload>,
    room: Arc<OwnedSemaphorePermit>,
    tail: operator::Tail,
) -> io::Result<(ExitStatus, Vec<u8>)> {
    let pipes = (shell.stdin.take(), shell.stdout.take(), shell.stderr.take());
    let (Some(mut stdin), Some(mut stdout), Some(stderr)) = pipes else {
        unreachable!("they are piped")
    };
    let json =
        request.args.view().as_value().map(|value| serde_json::to_string(&value)).transpose()?;
    let json = json.map(|json| json + "\n");
    let input = json.as_ref().map_or(&request.args.data()[..], String::as_bytes);
    // A command need not read its input.
    let feed = async move {
        drop(stdin.write_all(input).await);
        Ok(())
    };
    let forwarding = tokio::spawn(holding(room.clone(), operator::forward(request, stderr, tail)));
    let forwarded = async { forwarding.await? };
    let mut reply = Vec::new();
    let closed = async { tokio::try_join!(feed, read_reply(&mut stdout, &mut reply), forwarded) };
    let exited = async {
        shell.wait().await?;
        tokio::time::sleep(LAST_OUTPUT).await;
        io::Result::Ok(())
    };
    let is_held = tokio::select! {
        biased;
        closed = closed => closed.map(|_| false)?,
        exited = exited => exited.map(|()| true)?,
    };
    if is_held {
        // However late this node is, all that the shell wrote is in the pipe by now.
        let unread = descriptor::unread_bytes(&stdout)?;
        read_reply((&mut stdout).take(unread), &mut reply).await?;
        // A closed pipe would kill the next process that writes to it.
        let discard = async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await };
        tokio::spawn(holding(room, discard));
    }
    Ok((shell.wait().await?, reply))
}

async fn holding<T>(_room: Arc<OwnedSemaphorePermit>, work: impl Future<Output = T>) -> T {
    work.await
}

/// If it is dropped, `reply` has all that was read.
async fn read_reply(mut stdout: impl AsyncRead + Unpin, reply: &mut Vec<u8>) -> io::Result<()> {
    while stdout.read_buf(reply).await? > 0 {
        if reply.len() > PAYLOAD_BYTES_MAX {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, OUTPUT_TOO_LARGE));
        }
    }
    Ok(())
}
