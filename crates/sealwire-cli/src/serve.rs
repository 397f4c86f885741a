//! `sealwire serve`

mod describe;
mod exec;
mod operator;
mod pipes;
mod reply;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sealwire::internal::text::parse_span;
use sealwire::internal::{DirectoryExt, NodeBuilderExt, NodeOptions};
use sealwire::{Node, Pattern, Peer};
use sealwire_os::signal::Signal;
use tokio::task::JoinSet;

use crate::{Setting, exit, input, output};

/// Where a node listens if nothing says where.
const ANY_LOCAL_PORT: &str = "127.0.0.1:0";
/// A peer that takes longer to answer is mentioned.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RELAY_INTERVAL: Duration = Duration::from_millis(20);

/// Run the node, with shell commands as its handlers
///
/// A command gets the payload on stdin, and its stdout is the reply. It fails if it exits with a
/// status other than 0. Its stderr is shown here, and the caller of one that fails is told only what
/// it wrote to the file $SEALWIRE_ERROR_FILE. Its environment has SEALWIRE_SENDER, SEALWIRE_TASK,
/// SEALWIRE_CAPABILITY and more, and `sealwire call` in it uses the grants that the caller delegated.
///
/// A second `serve` in the same directory joins the first, and they share the work. To deploy, start
/// the new one, wait for its line, and then stop the old.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d tools serve --exec 'text.upper=tr a-z A-Z' --exec 'notes.*=./notes.py'
  sealwire -d tools serve --relay https://relay.example.com --exec 'text.upper=tr a-z A-Z'
  sealwire -d worker serve --connect planner --exec work.build=./build.sh --idempotent work.build
  sealwire -d worker serve --for tools --grant member.grant --exec 'text.*=./text.py' --grace 5m")]
pub struct Serve {
    /// Serve a capability, or all under a pattern, with a command for `sh -c`
    #[arg(long, value_name = "CAPABILITY=COMMAND", value_parser = parse_exec)]
    exec: Vec<(Pattern, String)>,
    #[command(flatten)]
    descriptions: describe::Descriptions,
    /// After a crash, run these handlers again rather than end their requests as `interrupted`
    #[arg(long, value_name = "PATTERN")]
    idempotent: Vec<Pattern>,
    /// Run these handlers one at a time in each task
    #[arg(long, value_name = "PATTERN")]
    serial: Vec<Pattern>,
    /// How many commands may run at once. One task gets half of them, and further requests wait
    #[arg(long, value_name = "N", default_value = "64")]
    jobs: NonZeroUsize,
    /// How long running commands get to finish once it is asked to stop
    #[arg(long, value_name = "SPAN", default_value = "10s", value_parser = parse_span)]
    grace: Duration,
    /// Serve as a member of this service, which needs no log or address here
    #[arg(long = "for", value_name = "PEER", requires_all = ["grant", "exec"])]
    #[arg(conflicts_with_all = ["listen", "relay", "relay_grant", "connect", "pool", "max_log_size", "new_log"])]
    service: Option<String>,
    /// The member grant that the service has issued to this key
    #[arg(long, value_name = "FILE", requires = "service")]
    grant: Option<PathBuf>,
    /// Serve beside the others that share this key and its log in PostgreSQL [default: as in sealwire.toml]
    #[arg(long)]
    pool: bool,
    /// The UDP address to listen on [default: that of sealwire.toml, or a free port on 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Be reachable as ID@URL through this relay, beside those of sealwire.toml
    #[arg(long, value_name = "URL")]
    relay: Vec<String>,
    /// A grant from a key that the relay allows, if it does not allow this one [default: that of sealwire.toml, or none]
    #[arg(long, value_name = "FILE")]
    relay_grant: Option<PathBuf>,
    /// Keep relayed connections on their relay, and tell peers no address of this machine
    #[arg(long)]
    relay_only: bool,
    /// The TCP address at which to answer /metrics, /healthz and /readyz [default: that of sealwire.toml, or none]
    #[arg(long, value_name = "ADDR")]
    monitor: Option<String>,
    /// Stay connected to a peer, so that it can call this node without knowing its address
    #[arg(long, value_name = "PEER")]
    connect: Vec<String>,
    /// Keep the log within a size such as 10GB, by dropping the oldest work that has ended [default: that of sealwire.toml, or none]
    #[arg(long, value_name = "SIZE")]
    max_log_size: Option<String>,
    /// Move that work to this directory, and drop none [default: that of sealwire.toml, or none]
    #[arg(long, value_name = "DIR", requires = "max_log_size")]
    archive_to: Option<PathBuf>,
    /// Begin a new log if the key's own is not here, as on a throw-away disk
    #[arg(long)]
    new_log: bool,
}

fn parse_exec(text: &str) -> Result<(Pattern, String)> {
    match text.split_once('=') {
        Some((pattern, command)) if !command.trim().is_empty() => {
            Ok((pattern.trim().parse()?, command.into()))
        }
        _ => anyhow::bail!("write it as in 'text.upper=tr a-z A-Z'"),
    }
}

impl Serve {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let covers_none = |chosen: &&Pattern| !self.exec.iter().any(|(own, _)| chosen.covers(own));
        if let Some(pattern) = self.idempotent.iter().chain(&self.serial).find(covers_none) {
            return Err(exit::usage(format!("{pattern} covers no handler that --exec names")));
        }
        self.descriptions.check(self.exec.iter().map(|(pattern, _)| pattern))?;
        let directory = setting.directory()?;
        let key = directory.key()?;
        let config = directory.config()?;
        let peers = self.connect.iter().map(|peer| config.peers.resolve(peer));
        let peers = peers.collect::<Result<Vec<_>, _>>()?;
        let member_of = self.service.zip(self.grant.as_deref().map(input::grant).transpose()?);
        let is_remote = member_of.is_some();
        // Replicas must reach each other, and the library sees to that.
        let is_pooled = self.pool || config.pool;
        let any = (!is_pooled).then(|| ANY_LOCAL_PORT.into());
        let jobs = self.jobs.get();
        let options = NodeOptions {
            listen: self.listen.or(config.listen).or(any).filter(|_| !is_remote),
            relay: self.relay,
            relay_grant: self.relay_grant.as_deref().map(input::grant).transpose()?,
            relay_only: self.relay_only,
            pool: self.pool,
            member_of,
            monitor: self.monitor,
            handlers_at_once: Some(jobs),
            handlers_per_task: Some(jobs.div_ceil(2)),
            max_log_size: self.max_log_size,
            archive_to: self.archive_to.map(std::path::absolute).transpose()?,
            new_log_if_missing: self.new_log,
            ..NodeOptions::default()
        };
        let mut node = directory.node().key(key).with_options(options);
        let has_commands = !self.exec.is_empty();
        directory.prepare()?;
        let shell = Arc::new(exec::Shell::new(&directory)?);
        for (pattern, command) in self.exec {
            let is_among = |chosen: &[Pattern]| chosen.iter().any(|one| one.covers(&pattern));
            let (description, schema) = self.descriptions.of(&pattern)?;
            let mut handler = shell.handler(command, schema).describe(description);
            if is_among(&self.idempotent) {
                handler = handler.idempotent();
            }
            if is_among(&self.serial) {
                handler = handler.serial();
            }
            node = node.handler(pattern.as_str(), handler);
        }

        let mut stop = Stop::watch()?;
        let node = tokio::select! {
            node = node.start() => node?,
            () = stop.asked() => return Ok(()),
        };
        if has_commands {
            tokio::select! {
                taken = shell.guardian.take_over() => taken.context("cannot guard its commands")?,
                () = stop.asked() => return Ok(()),
            }
        }
        // Nobody need be reading.
        output::line(match node.address() {
            _ if is_remote => format!("serving for {}", node.aliases().name(&node.identity())),
            Some(address) if is_pooled && !node.has_log() => {
                format!("serving in the pool that is listening on {address}")
            }
            Some(address) => format!("listening on {address}"),
            None => "serving".into(),
        })
        .ok();
        let mut connecting = announce_relays(&node);
        connecting.extend(peers.into_iter().map(|peer| connect(node.clone(), peer)));
        let dismissal = tokio::select! {
            () = stop.asked() => Ok(()),
            cause = node.stopped() => Err(cause),
        };
        drop(connecting);
        let shutdown = tokio::select! {
            shutdown = node.shutdown_within(self.grace) => shutdown,
            // Asked twice, it does not wait for handlers, whose requests end as `interrupted`.
            () = stop.asked() => Ok(()),
        };
        drop(node);
        tokio::select! {
            biased;
            () = shell.finish() => {}
            () = stop.asked() => {}
        }
        Ok(dismissal.and(shutdown)?)
    }
}

async fn connect(node: Node, peer: Peer) {
    let name = node.aliases().name(&peer.identity());
    if let Err(error) = node.connect(&peer, CONNECT_TIMEOUT).await {
        output::note(format_args!("still trying to connect: {error}"));
        while node.connect(&peer, CONNECT_TIMEOUT).await.is_err() {
            tokio::time::sleep(CONNECT_TIMEOUT / 5).await;
        }
    }
    output::line(format_args!("connected to {name}")).ok();
}

/// Says when each of its relays has taken the node. Until then, the node itself warns of what is wrong.
pub fn announce_relays(node: &Node) -> JoinSet<()> {
    node.relays().into_iter().map(|relay| announce(node.clone(), relay.url)).collect()
}

async fn announce(node: Node, url: String) {
    while !node.relays().iter().any(|relay| relay.url == url && relay.is_connected) {
        tokio::time::sleep(RELAY_INTERVAL).await;
    }
    output::line(format_args!("reachable as {}@{url}", node.identity())).ok();
}

/// The signals that ask a process to stop.
pub struct Stop(Signal, Signal);

impl Stop {
    /// From now on they no longer end the process by themselves.
    pub fn watch() -> Result<Self> {
        Ok(Self(Signal::interrupt()?, Signal::terminate()?))
    }

    pub async fn asked(&mut self) {
        tokio::select! {
            () = self.0.received() => {}
            () = self.1.received() => {}
        }
    }
}
