//! Tells the operator what shell commands write to stderr, and why they fail.
//!
//! A thread of its own writes the events, so that a stderr which nobody reads holds up no handler.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use sealwire::internal::with_traceback;
use sealwire::{Capability, HandlerError, Payload, Position, Request, TaskId};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::sync::mpsc;

/// A longer line is split.
const LINE_BYTES_MAX: u64 = 4096;
const TAIL_BYTES: usize = 8 << 10;
const WAITING_LINES_MAX: usize = 256;
/// How long a line waits for room. After that, lines are dropped until one has been written.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

static LINES: LazyLock<mpsc::Sender<Line>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel(WAITING_LINES_MAX);
    std::thread::spawn(|| write_events(receiver));
    sender
});
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

struct Line {
    capability: Capability,
    task: TaskId,
    position: Position,
    text: String,
}

/// The end of what a command has written to stderr. Clones share it.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    /// For the log: `error`, with why the command failed and its last words.
    pub fn explain(&self, error: HandlerError, why: &str) -> HandlerError {
        let said = String::from_utf8_lossy(self.0.lock().make_contiguous()).into_owned();
        with_traceback(error, format!("{why}\n{said}").trim_end().into())
    }
}

fn write_events(mut lines: mpsc::Receiver<Line>) {
    while let Some(Line { capability, task, position, text }) = lines.blocking_recv() {
        tracing::warn!(%capability, task = %task.uuid, %position, "{text}");
        let dropped = DROPPED_LINES.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            tracing::warn!(dropped, "stderr was not read, so handlers' lines were dropped");
        }
    }
}

pub async fn tell(request: &Request<Payload>, text: String) {
    let (task, position) = (request.task_id(), request.position());
    send(Line { capability: request.capability().clone(), task, position, text }).await;
}

async fn send(line: Line) {
    let is_stalled = DROPPED_LINES.load(Ordering::Relaxed) > 0;
    let is_sent = match LINES.try_send(line) {
        Ok(()) => true,
        Err(_) if is_stalled => false,
        Err(full) => LINES.send_timeout(full.into_inner(), WRITE_TIMEOUT).await.is_ok(),
    };
    if !is_sent {
        DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
    }
}

/// Passes each line on as it comes, so that a command which is killed has been heard too. It may
/// outlive the request.
pub fn forward(
    request: &Request<Payload>,
    stderr: ChildStderr,
    tail: Tail,
) -> impl Future<Output = io::Result<()>> + use<> {
    let (capability, position) = (request.capability().clone(), request.position());
    let task = request.task_id();
    async move {
        let mut stderr = BufReader::new(stderr);
        let mut line = Vec::new();
        while (&mut stderr).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? > 0 {
            tail.push(&line);
            let text = format!("stderr: {}", String::from_utf8_lossy(&line).trim_end());
            send(Line { capability: capability.clone(), task, position, text }).await;
            line.clear();
        }
        Ok(())
    }
}
