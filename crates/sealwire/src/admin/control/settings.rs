//! Commands about trust and peers.

use sealwire_log::LogError;
use serde::{Deserialize, Serialize};

use super::{Command, Host, Output};
use crate::model::config::LoggedTrust;
use crate::model::runtime::blocking;
use crate::{Config, ConnectedPeer, Error, Identity, Pattern, Peer, Result};

/// Changes whom the node trusts, at once, and logs it. Roots are aliases or identities.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChangeTrust {
    Add(String, Vec<Pattern>),
    /// With no pattern, all of the root's.
    Remove(String, Vec<Pattern>),
    /// Moves all of the first root's patterns to the second, in one step.
    Rotate(String, String),
}

impl Command for ChangeTrust {
    const NAME: &str = "change-trust";
    type Item = ();

    async fn run(self, host: &mut Host, output: Output<()>) -> Result<()> {
        let node = match (host.node().await, &self) {
            // This is how a standby is set up. A removal would seem to hold where it does not.
            (Err(Error::Log(LogError::ActiveElsewhere)), Self::Add(root, patterns)) => {
                let logged = logged_trust(host).await?;
                host.directory().add_trust_as_standby(&logged, root, patterns)?;
                return output.send(()).await;
            }
            (node, _) => node?,
        };
        let identity = |root: &str| node.resolve(root).map(|peer| peer.identity());
        match self {
            Self::Add(root, patterns) => {
                let root = identity(&root)?;
                let added = patterns.into_iter().map(move |pattern| (root, pattern));
                node.configure(move |config| {
                    config.trust.extend(added);
                    Ok(())
                })
                .await?;
            }
            Self::Remove(root, patterns) => {
                node.move_trust(identity(&root)?, patterns, None).await?
            }
            Self::Rotate(old, new) => {
                node.move_trust(identity(&old)?, Vec::new(), Some(identity(&new)?)).await?;
            }
        }
        output.send(()).await
    }
}

/// Yields each root with a pattern that it may grant: the running node's, or else what the settings
/// would give at its start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Roots;

impl Command for Roots {
    const NAME: &str = "roots";
    type Item = Vec<(Identity, Pattern)>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let roots = match host.running().filter(|node| node.core.builder.options.serves()) {
            Some(node) => node.roots().await?,
            None => {
                let logged = logged_trust(host).await?;
                let mut config = host.directory().config()?;
                logged.correct_and_warn(&mut config);
                config.trust
            }
        };
        output.send(roots).await
    }
}

async fn logged_trust(host: &mut Host) -> Result<LoggedTrust> {
    if let Some(node) = host.running() {
        return node.logged_trust().await;
    }
    match host.read_as_it_is(|_, ledger| Ok(LoggedTrust::of(ledger))).await {
        Err(Error::Log(LogError::NoLog(_))) => Ok(LoggedTrust::default()),
        Err(Error::Log(LogError::ActiveElsewhere)) => {
            let reader = host.reader().await?;
            blocking(move || LoggedTrust::read(&reader)).await
        }
        logged => logged,
    }
}

/// Changes the names of peers, at once.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChangePeers {
    Add(String, Peer),
    Remove(String),
}

impl Command for ChangePeers {
    const NAME: &str = "change-peers";
    type Item = ();

    async fn run(self, host: &mut Host, output: Output<()>) -> Result<()> {
        let change = move |config: &mut Config| match self {
            Self::Add(name, peer) => config.peers.insert(&name, peer).map_err(Error::from),
            Self::Remove(name) => config.peers.remove(&name).map(drop).ok_or_else(|| {
                Error::Invalid(format!("no peer is named {name:?}; see `sealwire peer list`"))
            }),
        };
        let directory = host.directory().clone();
        match host.running() {
            Some(node) => node.configure(change).await?,
            None => drop(blocking(move || directory.configure(change)).await?),
        }
        output.send(()).await
    }
}

/// Yields the peers that have names, and all who are connected.
#[derive(Debug, Serialize, Deserialize)]
pub struct Connections;

impl Command for Connections {
    const NAME: &str = "connections";
    type Item = (Vec<(String, Peer)>, Vec<ConnectedPeer>);

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let (aliases, connected) = match host.running() {
            Some(node) => (node.aliases(), node.connected_peers()),
            None => (host.directory().config()?.peers, Vec::new()),
        };
        let named = aliases.iter().map(|(name, peer)| (name.into(), peer.clone())).collect();
        output.send((named, connected)).await
    }
}
