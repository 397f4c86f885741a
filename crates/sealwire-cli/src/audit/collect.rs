//! `sealwire audit collect`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use sealwire::audit::{Collection, Collector};
use sealwire::internal::NodeBuilderExt;
use sealwire::internal::text::{parse_size, parse_span};
use sealwire::{Node, Peer};
use tokio::task::JoinSet;

use crate::serve::Stop;
use crate::{Setting, exit, input, output};

/// Copy nodes' logs into PostgreSQL as they grow, verify them, and keep their heads as a witness
///
/// It runs the directory's node, and asks in its name. The other `audit` commands take the
/// database's URL as a source, and its tables can be queried with SQL.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire -d auditor audit collect --into postgres://audit@db.internal/audit --under audit.grant
  sealwire audit trace report-42 postgres://audit@db.internal/audit")]
pub struct Collect {
    /// Each a peer's name, or ID@HOST:PORT [default: all the peers in sealwire.toml]
    #[arg(value_name = "PEER")]
    peers: Vec<String>,
    /// The database. Its password may be in PGPASSWORD
    #[arg(long, value_name = "URL", env = "SEALWIRE_COLLECT_INTO", hide_env_values = true)]
    into: String,
    /// The audit grant under which peers are asked
    #[arg(long, visible_alias = "grant", value_name = "FILE")]
    under: Option<PathBuf>,
    /// Take payloads too, which needs a grant for `sealwire.payloads.*`
    #[arg(long)]
    payloads: bool,
    /// The least time between two requests to one node
    #[arg(long, value_name = "SPAN", default_value = "1s", value_parser = parse_span)]
    interval: Duration,
    /// The most to take from one node in a day. The rest waits [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_per_day: Option<u64>,
    /// Collect what is there now and stop, with status 1 after an alarm or any failure
    #[arg(long)]
    once: bool,
}

impl Collect {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let directory = setting.directory()?;
        let key = directory.key()?;
        let names = directory.config()?.peers;
        let mut peers: Vec<Peer> = match &self.peers[..] {
            [] => names.iter().map(|(_, peer)| peer.clone()).collect(),
            named => named.iter().map(|peer| names.resolve(peer)).collect::<Result<_, _>>()?,
        };
        peers.retain(|peer| peer.identity() != key.identity());
        peers.sort_by_key(Peer::identity);
        peers.dedup_by_key(|peer| peer.identity());
        if peers.is_empty() {
            return Err(exit::usage("name the nodes to collect, or add them with `peer add`"));
        }
        let grant = self.under.as_deref().map(input::grant).transpose()?;
        let collection = Collection::create(&self.into).await?;
        let node = directory.node().key(key).alone().start().await?;
        let mut stop = Stop::watch()?;
        let mut collector = Collector::new(&node, collection.clone()).interval(self.interval);
        if let Some(grant) = &grant {
            collector = collector.under(grant);
        }
        if let Some(bytes) = self.max_per_day {
            collector = collector.max_per_day(bytes);
        }
        if self.payloads {
            collector = collector.with_payloads();
        }
        output::note(format_args!("collecting {} nodes into {collection}", peers.len()));
        let collected = tokio::select! {
            collected = collect(&node, &collector, peers, self.once) => collected,
            () = stop.asked() => if self.once { Err(anyhow::anyhow!("stopped early")) } else { Ok(()) },
        };
        node.shutdown().await?;
        collected
    }
}

async fn collect(node: &Node, collector: &Collector, peers: Vec<Peer>, once: bool) -> Result<()> {
    let mut running = JoinSet::new();
    let mut failures = 0;
    let count = peers.len();
    for peer in peers {
        let collector = collector.clone();
        let name = node.aliases().name(&peer.identity());
        running.spawn(async move {
            let ended =
                if once { collector.catch_up(peer).await } else { collector.follow(peer).await };
            ended.map_err(|error| format!("{name}: {error}"))
        });
    }
    while let Some(ended) = running.join_next().await {
        if let Err(failure) = ended? {
            output::note(failure);
            failures += 1;
        }
    }
    if failures > 0 {
        bail!("{failures} of {count} nodes were not collected");
    }
    Ok(())
}
