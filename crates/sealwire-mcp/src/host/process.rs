//! A server that is a child process.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_os::guardian::Family;
use tokio::io::BufReader;
use tokio::process::ChildStderr;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::confinement::Starter;
use super::inbox::Inbox;
use crate::descriptor::visible;
use crate::limits::EXIT_TIMEOUT;
use crate::rpc::{self, Outlet, Owned};
use crate::secrets;

const COMPLAINT_BYTES_MAX: usize = 1 << 20;

/// Dropping it ends the server, with all that it started.
pub struct Process {
    input: Outlet,
    keeper: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Process {
    pub fn spawn(name: &str, starter: &Starter, inbox: Arc<Inbox>) -> Result<Self, String> {
        let mut family = starter.spawn(|command| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        })?;
        let child = &mut family.leader;

        let (input, lines) = rpc::outlet();
        let writer = Owned::spawn(rpc::write_lines(lines, child.stdin.take().expect("piped")));
        let complaints = tokio::spawn(relay(name.to_owned(), child.stderr.take().expect("piped")));
        let output = child.stdout.take().expect("piped");
        let reader = tokio::spawn(inbox.clone().read_lines(output, input.clone()));
        let (stop, stopped) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            let why = keep(family, writer, reader, stopped).await;
            let last = timeout(EXIT_TIMEOUT, complaints).await.ok().and_then(Result::ok).flatten();
            inbox.close(&last.map_or(why.clone(), |last| format!("{why}; it last wrote: {last}")));
        });
        Ok(Self { input, keeper: Mutex::new(Some((stop, keeper))) })
    }

    pub async fn write(&self, message: String) -> Result<(), String> {
        self.input.send(message).await.map_err(|_| "the server has closed its input".into())
    }

    pub async fn stop(&self) {
        let keeper = self.keeper.lock().take().map(|(_stop, keeper)| keeper);
        if let Some(keeper) = keeper {
            keeper.await.ok();
        }
    }
}

/// Waits for any reason to end the server, ends its whole family, and returns the reason.
async fn keep(
    mut family: Family,
    writer: Owned,
    mut reader: JoinHandle<()>,
    stopped: oneshot::Receiver<()>,
) -> String {
    tokio::select! {
        _ = &mut reader => {}
        // What it wrote last may still be in the pipe.
        _ = family.leader.wait() => drop(timeout(EXIT_TIMEOUT, &mut reader).await),
        _ = stopped => {}
    }
    drop(writer);
    if timeout(EXIT_TIMEOUT, family.leader.wait()).await.is_err() {
        family.terminate();
        timeout(EXIT_TIMEOUT, family.leader.wait()).await.ok();
    }
    family.kill().await;
    let status = family
        .leader
        .wait()
        .await
        .map_or_else(|error| error.to_string(), |status| status.to_string());
    format!("the server ended ({status})")
}

/// Copies the server's standard error to ours, as plain text. Returns its last line.
async fn relay(name: String, complaints: ChildStderr) -> Option<String> {
    let mut complaints = BufReader::new(complaints);
    let mut last = None;
    loop {
        match rpc::read_line(&mut complaints, COMPLAINT_BYTES_MAX).await {
            Ok(Some(line)) => {
                let line = secrets::mask(secrets::mask_json(line));
                writeln!(std::io::stderr(), "{name}: {}", last.insert(visible(line.trim_end())))
                    .ok();
            }
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {}
            _ => return last,
        }
    }
}
