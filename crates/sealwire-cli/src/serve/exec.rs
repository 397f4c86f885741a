//! A shell command as a handler.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};
use sealwire::proto::limits::PAYLOAD_BYTES_MAX;
use sealwire::{Handler, HandlerError, Payload, PayloadType, Request, control};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::output;
use crate::setting::{KEY_VARIABLE, POSTGRES_VARIABLE};

/// How much of a failed command's stderr its caller is told.
const STDERR_TAIL_BYTES: usize = 4096;
/// The status by which a command says that it had no effect: `EX_TEMPFAIL`.
const SAFE_TO_RETRY: i32 = 75;

/// The process groups of running commands.
static GROUPS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

fn groups() -> MutexGuard<'static, BTreeSet<i32>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills a command with all that it started, if its handler is dropped or fails before it ends.
struct Group(i32);

impl Drop for Group {
    fn drop(&mut self) {
        if groups().remove(&self.0) {
            kill(self.0);
        }
    }
}

fn kill(group: i32) {
    Pid::from_raw(group).map(|group| kill_process_group(group, Signal::KILL));
}

/// For a process that is about to exit, and will not get round to dropping its handlers.
pub fn kill_all() {
    std::mem::take(&mut *groups()).into_iter().for_each(kill);
}

/// With `has_database`, `PGPASSWORD` is the node's own secret, and opens its log.
pub fn handler(command: String, directory: PathBuf, has_database: bool) -> Handler {
    let shared = Arc::new((command, directory));
    Handler::new(move |request| {
        let shared = shared.clone();
        async move { run(&shared.0, &shared.1, has_database, request).await }
    })
}

async fn run(
    command: &str,
    directory: &Path,
    has_database: bool,
    request: Request<Payload>,
) -> Result<Payload, HandlerError> {
    let _loan = control::lend(&request);
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", command])
        .env_remove(KEY_VARIABLE)
        .env_remove(POSTGRES_VARIABLE)
        .env("SEALWIRE_DIR", directory);
    if has_database {
        shell.env_remove("PGPASSWORD");
    }
    for (name, value) in environment(&request) {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let unstarted =
        |error| HandlerError::new(format!("its command did not start: {error}")).safe_to_retry();
    let mut child = shell.spawn().map_err(unstarted)?;
    let group = Group(child.id().ok_or("its command was lost")?.try_into()?);
    groups().insert(group.0);

    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
        unreachable!("they are piped")
    };
    let json =
        request.args.view().as_value().map(|value| serde_json::to_string(&value)).transpose()?;
    let json = json.map(|json| json + "\n");
    let input = json.as_ref().map_or(&request.args.data()[..], String::as_bytes);
    // A command need not read its input.
    let feed = async move { Ok(drop(stdin.write_all(input).await)) };
    let ((), stdout, stderr) = tokio::try_join!(feed, read_reply(stdout), read_tail(stderr))?;
    let status = child.wait().await?;
    // What it leaves running on purpose is its own affair.
    groups().remove(&group.0);
    // Only for a person who is watching: a pipe that nobody reads would block the node.
    if !stderr.is_empty() && io::stderr().is_terminal() {
        output::note(format_args!(
            "{}: {}",
            request.capability(),
            String::from_utf8_lossy(&stderr)
        ));
    }
    if status.success() {
        return Ok(reply(stdout, request.args.kind()));
    }
    let failure =
        HandlerError::new(format!("{status}\n{}", String::from_utf8_lossy(&stderr)).trim_end());
    Err(if status.code() == Some(SAFE_TO_RETRY) { failure.safe_to_retry() } else { failure })
}

/// What is `None` is removed, so that nothing is inherited from an outer handler.
fn environment(request: &Request<Payload>) -> [(&'static str, Option<String>); 13] {
    let delegated: Vec<_> = request.task().grants().iter().map(ToString::to_string).collect();
    let is_json = request.args.kind() == PayloadType::Value;
    [
        ("SEALWIRE_SENDER", Some(request.sender().to_string())),
        ("SEALWIRE_RECEIVER", Some(request.node().identity().to_string())),
        ("SEALWIRE_ORIGINATOR", Some(request.originator().to_string())),
        ("SEALWIRE_PRINCIPAL", request.principal().map(Into::into)),
        ("SEALWIRE_TASK", Some(request.task_id().uuid.to_string())),
        ("SEALWIRE_CAPABILITY", Some(request.capability().to_string())),
        ("SEALWIRE_IDEMPOTENCY_KEY", request.key().map(Into::into)),
        ("SEALWIRE_DEADLINE", Some(request.deadline().to_string())),
        ("SEALWIRE_POSITION", Some(request.position().to_string())),
        ("SEALWIRE_PAYLOAD_TYPE", Some(if is_json { "json" } else { "bytes" }.into())),
        ("SEALWIRE_ROOT", Some(request.grant().chain().root().to_string())),
        ("SEALWIRE_DELEGATED", Some(delegated.join("\n")).filter(|all| !all.is_empty())),
        ("TRACEPARENT", request.traceparent().map(Into::into)),
    ]
}

async fn read_reply(stdout: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut reply = Vec::new();
    match stdout.take(PAYLOAD_BYTES_MAX as u64 + 1).read_to_end(&mut reply).await? {
        0..=PAYLOAD_BYTES_MAX => Ok(reply),
        _ => Err(io::Error::other("its output is over the limit of 64 MiB")),
    }
}

async fn read_tail(mut stderr: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut tail = Vec::with_capacity(2 * STDERR_TAIL_BYTES);
    while stderr.read_buf(&mut tail).await? > 0 {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    Ok(tail)
}

/// Bytes are answered with bytes. JSON that a value cannot hold, such as a 30-digit integer or a
/// repeated key, stays text, so that nothing is lost.
fn reply(stdout: Vec<u8>, asked_in: PayloadType) -> Payload {
    let value = match std::str::from_utf8(&stdout) {
        _ if asked_in == PayloadType::Bytes => None,
        Ok("") => Some(Payload::null()),
        Ok(text) => Payload::from_json(text).or_else(|_| Payload::value(text)).ok(),
        Err(_) => None,
    };
    value.unwrap_or_else(|| Payload::bytes(stdout))
}
