//! A shell command as a handler.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, PoisonError};

use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::{ContextExt, HandlerExt, control};
use sealwire::{Directory, Handler, HandlerError, Payload, PayloadType, Request};
use sealwire_os::files::private_options;
use sealwire_os::guardian::{Family, Guardian};
use sealwire_os::{descriptor, process};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::coop::unconstrained;

use super::describe::Schema;
use super::pipes::{OUTPUT_TOO_LARGE, communicate};
use super::{operator, reply};
use crate::setting::{KEY_VARIABLE, POSTGRES_VARIABLE, SOCKET_VARIABLE};

/// How much of a failed command's message its caller is told.
const MESSAGE_BYTES_MAX: u64 = 4096;
/// The status by which a command says that it had no effect: `EX_TEMPFAIL`.
const SAFE_TO_RETRY: i32 = 75;

/// What a running command takes: three pipes, and one to wait on.
const DESCRIPTORS_PER_COMMAND: u64 = 4;
/// What commands leave for the log and the sockets, unless that is over half of all.
const DESCRIPTORS_KEPT: u64 = 256;

/// Holds a shell back until it has read an empty line. Only a spawn shows whether there is room for a
/// process, and a request that has begun cannot be handed back. So it begins between the two.
const GATE: &str = "read -r _ || exit; ";

const FAILED: &str = "its command failed";

/// What the commands of one node share.
pub struct Shell {
    pub guardian: Arc<Guardian>,
    directory: PathBuf,
    /// On which its commands reach this process, whichever member has the log.
    socket: std::sync::Mutex<Option<(control::Server, PathBuf)>>,
    /// Then `PGPASSWORD` is the node's own secret, and opens its log.
    has_database: bool,
    /// A permit for each command that the limit on descriptors has room for.
    room: Arc<Semaphore>,
    /// Held by the request that is next to begin. The others wait for it in order.
    turn: Mutex<()>,
}

impl Shell {
    pub fn new(directory: &Directory) -> anyhow::Result<Self> {
        let path = std::path::absolute(directory.path())?;
        let limit = descriptor::limit().unwrap_or(u32::MAX.into());
        let commands = (limit - DESCRIPTORS_KEPT.min(limit / 2)) / DESCRIPTORS_PER_COMMAND;
        Ok(Self {
            guardian: Guardian::new(&path),
            directory: path,
            socket: Default::default(),
            has_database: directory.postgres()?.is_some(),
            room: Semaphore::new((commands as usize).clamp(1, Semaphore::MAX_PERMITS)).into(),
            turn: Mutex::default(),
        })
    }

    pub fn handler(self: &Arc<Self>, command: String, schema: Option<Schema>) -> Handler {
        let shell = self.clone();
        let command: Arc<str> = format!("{GATE}{command}").into();
        let run = move |request: Request<Payload>| {
            let checked = schema.iter().try_for_each(|schema| schema.check(&request.args));
            let running = shell.clone().run(command.clone(), request);
            async move {
                checked?;
                running.await
            }
        };
        Handler::new(run).begins_itself()
    }

    /// The caller is told only fixed words and the command's own message. All else may hold the
    /// host's secrets, and goes to the operator.
    async fn run(
        self: Arc<Self>,
        command: Arc<str>,
        request: Request<Payload>,
    ) -> Result<Payload, HandlerError> {
        let start = async {
            let turn = self.turn.lock().await;
            let room =
                Arc::new(self.room.clone().acquire_owned().await.expect("it is never closed"));
            (turn, room, self.guardian.in_turn(|| self.spawn(&command, &request)).await)
        };
        let start = async {
            tokio::select! {
                biased;
                () = request.cancelled() => None,
                started = start => Some(started),
            }
        };
        let not_started = || HandlerError::new("its command did not start").safe_to_retry();
        // If it yielded before it had joined the queue, a later request could pass it.
        let (turn, room, started) = unconstrained(start).await.ok_or_else(not_started)?;
        let tail = operator::Tail::default();
        let failed = async |error, why: String| {
            let error = tail.explain(error, &why);
            operator::tell(&request, why).await;
            error
        };
        let (mut family, error_file) = match started {
            Ok(started) => started,
            Err(error) => {
                drop(turn);
                return Err(
                    failed(not_started(), format!("the command did not start: {error}")).await
                );
            }
        };
        if !request.begin() {
            return Err(not_started());
        }
        // Not earlier: a request that was taken back may be running again, under the same name.
        let _loan = control::lend(&request);
        open_gate(&mut family.leader).await;
        drop(turn);
        let ended = tokio::select! {
            biased;
            ended = communicate(&mut family.leader, &request, room.clone(), tail.clone()) => Some(ended),
            () = request.cancelled() => None,
        };
        // The request keeps its place among the running ones until its processes have ended.
        match ended {
            Some(Ok(_)) => family.release(),
            _ => family.kill().await,
        }
        match ended.ok_or("its command was stopped")? {
            Ok((status, stdout)) if status.success() => {
                Ok(reply::from_stdout(stdout, request.args.kind()))
            }
            Ok((status, _)) => {
                Err(failed(failure(status, &error_file), format!("the command failed: {status}"))
                    .await)
            }
            Err(error) => {
                let told = HandlerError::new(match error.kind() {
                    io::ErrorKind::FileTooLarge => OUTPUT_TOO_LARGE,
                    _ => FAILED,
                });
                Err(failed(told, format!("the command was stopped: {error}")).await)
            }
        }
    }

    /// Also returns the file in which the command may leave a message for its caller.
    fn spawn(&self, command: &str, request: &Request<Payload>) -> io::Result<(Family, TempPath)> {
        let error_file = self.error_file()?;
        let mut shell = Command::from(process::shell(command));
        shell
            .env_remove(KEY_VARIABLE)
            .env_remove(POSTGRES_VARIABLE)
            .env("SEALWIRE_DIR", &self.directory)
            .env(SOCKET_VARIABLE, self.socket(request)?)
            .env("SEALWIRE_ERROR_FILE", &error_file);
        if self.has_database {
            shell.env_remove("PGPASSWORD");
        }
        for (name, value) in environment(request) {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok((self.guardian.spawn(&mut shell)?, error_file))
    }

    /// The guardian must have taken over.
    fn socket(&self, request: &Request<Payload>) -> io::Result<PathBuf> {
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, path)) = &*socket {
            return Ok(path.clone());
        }
        let name = format!("{}.sock", self.guardian.place().unwrap_or_default());
        let server =
            control::Server::start(&Directory::new(&self.directory), &name, request.node());
        let server = server.map_err(|error| match error {
            sealwire::Error::Io { cause, .. } => cause,
            error => io::Error::other(error),
        })?;
        Ok(socket.insert((server, self.directory.join(name))).1.clone())
    }

    /// Removes its socket, and ends all that its commands have left running.
    pub async fn finish(&self) {
        self.socket.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.guardian.finish().await;
    }

    fn error_file(&self) -> io::Result<TempPath> {
        // `NamedTempFile::new` would hide the system's error, which may only mean waiting.
        let make = |folder: &Path| {
            let create = |path: &Path| private_options().write(true).create_new(true).open(path);
            tempfile::Builder::new().make_in(folder, create).map(NamedTempFile::into_temp_path)
        };
        // A container may have nothing to write to but the node's directory.
        make(&std::env::temp_dir()).or_else(|_| make(&self.directory))
    }
}

async fn open_gate(shell: &mut Child) {
    // A shell that found an error of syntax has ended already.
    shell.stdin.as_mut().expect("it is piped").write_all(b"\n").await.ok();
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
