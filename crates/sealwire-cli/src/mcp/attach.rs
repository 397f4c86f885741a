//! Reaching the process that runs a directory's gateway, and starting it if there is none.
//!
//! A log has one writer, and any number of clients may start `mcp serve` at once and be killed in any
//! order. So none of them is the gateway. Each sends a [`Hello`] to its socket and gets one line back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::net::Shutdown;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use sealwire_mcp::operator::Question;
use sealwire_mcp::survey::ServerReport;
use sealwire_mcp::{Client, Files};
use sealwire_os::files::private_options;
use sealwire_os::local_socket::{self, BlockingStream};
use sealwire_os::process::detach;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Setting, output};

pub const SOCKET: &str = "gateway.sock";
/// Begins a line that is a notice as a JSON string, and not a message for the client.
pub const NOTICE: char = '!';
/// Enough for a gateway that is ending to end, and for the next to recover its log.
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Hello {
    /// MCP's stdio transport follows.
    Serve {
        principal: String,
        client: Client,
    },
    Survey {
        with_calls: bool,
    },
    Operator(Question),
    /// Keeps the gateway running until the command hangs up.
    Stay,
}

/// The gateway's answer, once it has ended if nobody else needs it.
pub fn ask<T: DeserializeOwned>(setting: &Setting, hello: &Hello) -> Result<T> {
    // The page asks again and again.
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let (gateway, answer) = attach(setting, hello)?;
    gateway.get_ref().shutdown(Shutdown::Write).ok();
    for line in gateway.lines().map_while(Result::ok) {
        let notice = line.strip_prefix(NOTICE).map(serde_json::from_str::<String>).transpose()?;
        notice.filter(|notice| SHOWN.lock().insert(notice.clone())).inspect(|it| output::note(it));
    }
    Ok(answer)
}

/// A report on each server, of which there is at least one.
pub fn survey(setting: &Setting, with_calls: bool) -> Result<Vec<ServerReport>> {
    let servers: Vec<_> = ask(setting, &Hello::Survey { with_calls })?;
    ensure!(
        !servers.is_empty(),
        "mcp.toml has no servers; add some with `sealwire mcp import FILE`"
    );
    Ok(servers)
}

pub fn attach<T: DeserializeOwned>(
    setting: &Setting,
    hello: &Hello,
) -> Result<(BufReader<BlockingStream>, T)> {
    let files = super::files(setting)?;
    let began = Instant::now();
    let folder = files.private("")?;
    let mut started: Option<(Child, File)> = None;
    loop {
        let mut answer = String::new();
        // One that is just ending hangs up without a word.
        if let Ok(mut gateway) = local_socket::connect_blocking(&folder, SOCKET).map(BufReader::new)
            && writeln!(gateway.get_mut(), "{}", serde_json::to_string(hello)?).is_ok()
            && gateway.read_line(&mut answer).is_ok_and(|length| length > 0)
        {
            return Ok((
                gateway,
                serde_json::from_str::<Result<T, String>>(&answer)?.map_err(anyhow::Error::msg)?,
            ));
        }
        match &mut started {
            None => started = Some(start(setting, &files, hello)?),
            Some((process, stderr)) => match process.try_wait()? {
                None => {}
                // It found another one running.
                Some(status) if status.success() => started = None,
                Some(status) => {
                    let said = std::io::read_to_string(stderr).unwrap_or_default();
                    match said.trim().strip_prefix("error: ") {
                        Some(problem) => bail!("{problem}"),
                        None => bail!("the gateway ended ({status}): {}", said.trim()),
                    }
                }
            },
        }
        ensure!(
            began.elapsed() < START_TIMEOUT,
            "the gateway did not start; see {}",
            files.private("stderr")?.display()
        );
        std::thread::sleep(Duration::from_millis(10).max(began.elapsed() / 10));
    }
}

/// Returns the process, and what it writes to its standard error.
fn start(setting: &Setting, files: &Files, hello: &Hello) -> Result<(Child, File)> {
    let path = files.private("stderr")?;
    let stderr = private_options().append(true).create(true).open(&path)?;
    files.expire_stderr(setting.directory()?.config()?.retention)?;
    let mut said = File::open(&path)?;
    said.seek(SeekFrom::End(0))?;
    let mut command = setting.command()?;
    // A group of its own, since a client may end the group of the command that it started.
    detach(&mut command);
    command.args(["mcp", "keep"]);
    command.args(matches!(hello, Hello::Serve { .. }).then_some("--for-client"));
    let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr).spawn();
    Ok((process.context("cannot start the gateway")?, said))
}
