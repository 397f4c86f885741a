//! `sealwire peer`

use anyhow::Result;
use sealwire::Peer;
use sealwire::internal::control::{self, ChangePeers, Connections};
use serde_json::json;

use crate::{Setting, output};

/// Name peers, and see who is connected. A name carries no authority
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  sealwire -d alice peer add tools did:key:z6Mk…@tools.internal:7401
  sealwire -d alice peer list")]
pub enum Peers {
    /// Give a peer a name, or a new address
    #[command(
        after_help = "Example:\n  sealwire -d alice peer add tools did:key:z6Mk…@tools.internal:7401"
    )]
    Add {
        /// What commands and sealwire.toml call it
        name: String,
        /// Each address is HOST:PORT or a relay's URL. With none, it is reached when it dials this node
        #[arg(value_name = "ID[@ADDRESS,...]")]
        peer: Peer,
    },
    /// Forget a name
    #[command(after_help = "Example:\n  sealwire -d alice peer remove tools")]
    Remove {
        /// As `peer list` shows it
        name: String,
    },
    /// List the peers that have names or are connected
    #[command(after_help = "Example:\n  sealwire -d alice peer list --json")]
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
}

impl Peers {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let change = match self {
            Self::Add { name, peer } => ChangePeers::Add(name, peer),
            Self::Remove { name } => ChangePeers::Remove(name),
            Self::List { json } => return list(setting, json).await,
        };
        Ok(control::ask(&setting.directory()?, change).await?)
    }
}

async fn list(setting: &Setting, as_json: bool) -> Result<()> {
    let (named, connected) = control::ask(&setting.directory()?, Connections).await?;
    let mut peers: Vec<_> = named.into_iter().map(|(name, peer)| (Some(name), peer)).collect();
    for connection in &connected {
        if peers.iter().all(|(_, peer)| peer.identity() != connection.identity) {
            peers.push((None, connection.identity.into()));
        }
    }
    let connection = |peer: &Peer| connected.iter().find(|one| one.identity == peer.identity());
    if as_json {
        return output::json(peers.iter().map(|(name, peer)| {
            json!({
                "name": name,
                "identity": peer.identity(),
                "addresses": peer.addresses(),
                "connected": connection(peer).map(|connection| connection.address),
                "relay": connection(peer).and_then(|connection| connection.relay.as_ref()),
            })
        }));
    }
    let rows = peers.iter().map(|(name, peer)| {
        let state = connection(peer).map(|one| {
            let place = one.relay.clone().unwrap_or(one.address.to_string());
            format!("{place} ({:.1?})", one.round_trip)
        });
        [name.clone().unwrap_or("-".into()), peer.to_string(), state.unwrap_or("no".into())]
    });
    output::table(["NAME", "PEER", "CONNECTED"], rows)
}
