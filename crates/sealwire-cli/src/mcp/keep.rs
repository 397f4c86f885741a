//! The process that runs a directory's gateway, with a host for the servers on this machine.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Result, bail};
use sealwire::internal::NodeBuilderExt;
use sealwire_mcp::{Client, Files, Gateway, Host, Role, front};
use sealwire_os::local_socket::{Listener, Stream, WriteHalf};
use sealwire_os::lock::Lock;
use serde_json::{Value, json};
use tokio::io::BufReader;
use tokio::net::TcpListener;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::attach::{Hello, NOTICE, SOCKET};
use crate::serve::Stop;
use crate::{Setting, output};

/// How long it waits for the command that started it, and for another gateway to end.
const TIMEOUT: Duration = Duration::from_secs(10);
const HELLO_BYTES_MAX: usize = 1 << 20;

/// An HTTP endpoint, and the principal of its callers who have no token.
pub type Http = (TcpListener, Option<String>);

pub fn host(setting: &Setting, role: Role) -> Result<Host> {
    let own = Client::current(role);
    Ok(Host::new(super::files(setting)?, own, setting.launcher.clone(), setting.key_file()?))
}

/// Runs until the last command has left. It began in the folder and environment of the first.
pub async fn run_attached(setting: &Setting, for_client: bool) -> Result<()> {
    let host = host(setting, if for_client { Role::Client } else { Role::Operator })?;
    // It outlives that command, and must not keep its folder's disk busy.
    std::env::set_current_dir("/")?;
    keep(setting, host, None).await
}

/// Runs until it is told to stop.
pub async fn run(setting: &Setting, http: Option<Http>) -> Result<()> {
    let host = host(setting, Role::Service)?;
    host.notices().await.iter().for_each(output::note);
    keep(setting, host, http).await
}

async fn keep(setting: &Setting, host: Host, http: Option<Http>) -> Result<()> {
    let directory = setting.directory()?;
    let files = super::files(setting)?;
    let mut stop = Stop::watch()?;
    let Some(_only_one) = become_only_one(&files, http.is_some()).await? else { return Ok(()) };
    let node = directory.node().alone().start().await?;
    host.call_peers_as(&node);
    let local = files.host(&directory)?;
    let local =
        host.install(local.node().alone().listen("127.0.0.1:0").trust(&node, "*")).start().await?;
    files.mask_keys(&directory)?;
    let gateway = Gateway::start(node.clone(), &directory, local.peer()).await?;

    let folder = files.private("")?;
    let socket = Listener::bind(&folder, SOCKET)?;
    let is_lasting = http.is_some();
    let serve_http = async {
        let Some((listener, tokenless)) = http else { return std::future::pending().await };
        tokenless.iter().try_for_each(|principal| gateway.check_principal(principal))?;
        output::line(format_args!("listening on http://{}/mcp", listener.local_addr()?)).ok();
        match front::serve_http(gateway.clone(), listener, tokenless.as_deref()).await {}
    };
    // The last command is hung up on last, so that all has ended when it does.
    let ended: Result<_> = tokio::select! {
        last = accept(&gateway, &host, socket, is_lasting) => Ok(last),
        failed = serve_http => failed,
        () = tell(&gateway, async |notice| output::note(notice)) => Ok(None),
        never = super::kept::follow_retention(&directory, &files, [&node, &local]) => match never {},
        () = stop.asked() => Ok(None),
    };
    fs::remove_file(folder.join(SOCKET)).ok();
    gateway.stop();
    host.stop().await;
    tokio::try_join!(node.shutdown(), local.shutdown())?;
    ended.map(drop)
}

async fn become_only_one(files: &Files, must: bool) -> Result<Option<Lock>> {
    let path = files.private("gateway.lock")?;
    let began = std::time::Instant::now();
    loop {
        let lock = Lock::try_acquire(File::create(&path)?)?;
        if lock.is_some() || !must {
            return Ok(lock);
        }
        if began.elapsed() >= TIMEOUT {
            bail!(
                "this directory's gateway is running already; close its clients, or start this before them"
            );
        }
        sleep(TIMEOUT / 200).await;
    }
}

async fn accept(
    gateway: &Gateway,
    host: &Host,
    socket: Listener,
    is_lasting: bool,
) -> Option<WriteHalf> {
    let mut attached = JoinSet::new();
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok(command) => drop(attached.spawn(attend(gateway.clone(), host.clone(), command))),
                Err(_) => sleep(TIMEOUT / 100).await,
            },
            Some(left) = attached.join_next() => if attached.is_empty() && !is_lasting {
                return left.ok();
            },
            () = sleep(TIMEOUT), if attached.is_empty() && !is_lasting => return None,
        }
    }
}

async fn attend(gateway: Gateway, host: Host, command: Stream) -> WriteHalf {
    let (input, mut output) = command.into_split();
    let (out, lines) = front::outlet();
    let mut input = BufReader::with_capacity(64 << 10, input);
    let converse = async move {
        let hello =
            timeout(TIMEOUT, front::read_line(&mut input, HELLO_BYTES_MAX)).await.ok()?.ok()??;
        let hello = serde_json::from_str(&hello).ok()?;
        let answer = match &hello {
            Hello::Serve { principal, .. } => {
                gateway.check_principal(principal).map(|()| Value::Null)
            }
            Hello::Survey { with_calls } => {
                gateway.survey(*with_calls).await.map(|servers| json!(servers))
            }
            Hello::Operator(question) => gateway.answer(question).await,
            Hello::Stay => Ok(Value::Null),
        };
        out.send(json!(answer.as_ref().map_err(ToString::to_string)).to_string()).await.ok()?;
        if matches!(hello, Hello::Stay) {
            front::read_line(&mut input, HELLO_BYTES_MAX).await.ok();
        }
        if matches!(hello, Hello::Serve { .. } | Hello::Survey { .. }) {
            for notice in host.notices().await {
                out.send(format!("{NOTICE}{}", json!(notice))).await.ok()?;
            }
        }
        let (Hello::Serve { principal, client }, Ok(_)) = (hello, answer) else { return None };
        let client = host.attach(client);
        let guest = client.guest();
        if let Some(notice) = guest.notice() {
            out.send(format!("{NOTICE}{}", json!(notice))).await.ok()?;
        }
        let notices = out.clone();
        tokio::select! {
            () = front::serve_lines(gateway.for_client(guest), &principal, input, out) => Some(()),
            () = tell(&gateway, async move |notice| drop(notices.send(format!("{NOTICE}{}", json!(notice))).await)) => None,
        }
    };
    // Lines end when their senders are gone. A command that has died ends its conversation too.
    let (_, _) = tokio::join!(converse, front::write_lines(lines, &mut output));
    output
}

/// Says what the operator should know, now and from now on.
async fn tell(gateway: &Gateway, say: impl AsyncFn(String)) {
    let (now, mut later) = gateway.notices();
    for notice in now {
        say(notice).await;
    }
    loop {
        match later.recv().await {
            Ok(notice) => say(notice).await,
            Err(RecvError::Lagged(_)) => {
                say("there is more; see `sealwire mcp status`".into()).await
            }
            Err(RecvError::Closed) => return,
        }
    }
}
