//! A shell command as a handler.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sealwire::internal::control;
use sealwire::internal::proto::internal::{GrantExt, PayloadExt};
use sealwire::internal::proto::limits::PAYLOAD_BYTES_MAX;
use sealwire::{Handler, HandlerError, Payload, PayloadType, Request};
use sealwire_os::process::{self, kill_group, lead_new_group};
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{operator, reply};
use crate::setting::{KEY_VARIABLE, POSTGRES_VARIABLE};

/// How much of a failed command's message its caller is told.
const MESSAGE_BYTES_MAX: u64 = 4096;
/// The status by which a command says that it had no effect: `EX_TEMPFAIL`.
const SAFE_TO_RETRY: i32 = 75;

const FAILED: &str = "its command failed";
const OUTPUT_TOO_LARGE: &str = "its output is over the limit of 64 MiB";

/// The process groups of running commands.
static GROUPS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn groups() -> MutexGuard<'static, BTreeSet<u32>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills a command with all that it started, if its handler is dropped or fails before it ends.
struct Group(u32);

impl Drop for Group {
    fn drop(&mut self) {
        if groups().remove(&self.0) {
            kill_group(self.0);
        }
    }
}

/// For a process that is about to exit, and will not get round to dropping its handlers.
pub fn kill_all() {
    std::mem::take(&mut *groups()).into_iter().for_each(kill_group);
}

/// With `has_database`, `PGPASSWORD` is the node's own secret, and opens its log.
pub fn handler(command: String, directory: PathBuf, has_database: bool) -> Handler {
    let shared = Arc::new((command, directory));
    Handler::new(move |request| {
        let shared = shared.clone();
        async move { run(&shared.0, &shared.1, has_database, request).await }
    })
}

/// The caller is told only fixed words and the command's own message. All else may hold the host's
/// secrets, and goes to the operator.
async fn run(
    command: &str,
    directory: &Path,
    has_database: bool,
    request: Request<Payload>,
) -> Result<Payload, HandlerError> {
    let _loan = control::lend(&request);
    let (child, error_file) = match spawn(command, directory, has_database, &request) {
        Ok(started) => started,
        Err(error) => {
            operator::tell(&request, format!("the command did not start: {error}")).await;
            return Err(HandlerError::new("its command did not start").safe_to_retry());
        }
    };
    match communicate(child, &request).await {
        Ok((status, stdout)) if status.success() => {
            Ok(reply::from_stdout(stdout, request.args.kind()))
        }
        Ok((status, _)) => {
            operator::tell(&request, format!("the command failed: {status}")).await;
            Err(failure(status, error_file.path()))
        }
        Err(error) => {
            operator::tell(&request, format!("the command was stopped: {error}")).await;
            Err(HandlerError::new(match error.kind() {
                io::ErrorKind::FileTooLarge => OUTPUT_TOO_LARGE,
                _ => FAILED,
            }))
        }
    }
}

/// Also returns the file in which the command may leave a message for its caller.
fn spawn(
    command: &str,
    directory: &Path,
    has_database: bool,
    request: &Request<Payload>,
) -> io::Result<(Child, NamedTempFile)> {
    // A container may have nothing to write to but the node's directory.
    let error_file = NamedTempFile::new().or_else(|_| NamedTempFile::new_in(directory))?;
    let mut shell = Command::from(process::shell(command));
    shell
        .env_remove(KEY_VARIABLE)
        .env_remove(POSTGRES_VARIABLE)
        .env("SEALWIRE_DIR", directory)
        .env("SEALWIRE_ERROR_FILE", error_file.path());
    if has_database {
        shell.env_remove("PGPASSWORD");
    }
    for (name, value) in environment(request) {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    lead_new_group(shell.as_std_mut());
    Ok((shell.spawn()?, error_file))
}

/// Feeds the command its request, and returns how it ended with its stdout.
async fn communicate(
    mut child: Child,
    request: &Request<Payload>,
) -> io::Result<(ExitStatus, Vec<u8>)> {
    let group = Group(child.id().expect("it has not been waited for"));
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
    let feed = async move {
        drop(stdin.write_all(input).await);
        Ok(())
    };
    let ((), stdout, ()) =
        tokio::try_join!(feed, read_reply(stdout), operator::forward(request, stderr))?;
    let status = child.wait().await?;
    // What it leaves running on purpose is its own affair.
    groups().remove(&group.0);
    Ok((status, stdout))
}

fn failure(status: ExitStatus, error_file: &Path) -> HandlerError {
    let mut bytes = Vec::new();
    // A command that removed the file has left no message.
    if let Ok(file) = File::open(error_file) {
        file.take(MESSAGE_BYTES_MAX).read_to_end(&mut bytes).ok();
    }
    let is_safe_to_retry = status.code() == Some(SAFE_TO_RETRY);
    let failure = match String::from_utf8_lossy(&bytes).trim() {
        "" if is_safe_to_retry => HandlerError::new("its command had no effect (status 75)"),
        "" => HandlerError::new(FAILED),
        message => HandlerError::new(message),
    };
    if is_safe_to_retry { failure.safe_to_retry() } else { failure }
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
        _ => Err(io::Error::new(io::ErrorKind::FileTooLarge, OUTPUT_TOO_LARGE)),
    }
}
