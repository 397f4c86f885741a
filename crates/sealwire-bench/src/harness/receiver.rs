//! The node that receives, in a process of its own.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use sealwire::internal::{NodeBuilderExt, NodeOptions};
use sealwire::{Identity, NodeBuilder, Payload, Peer, Request};
use serde::{Deserialize, Serialize};

use super::Bench;
use super::child::{Child, Parent, Role};
use super::load::wait_for_count;
use super::slow_disk;
use super::workload::{Arguments, Authority};

/// Counts its run, and replies with the payload if a reply is wanted.
pub const ECHO: &str = "work.echo";

/// Does nothing.
pub const DISCARD: &str = "work.discard";
/// Never returns.
pub const STUCK: &str = "work.stuck";
/// Emits the [`tokens`] of its arguments.
pub const GENERATE: &str = "work.generate";

pub const TOKENS_PER_STREAM: usize = 200;
const TOKEN_BYTES: usize = 4;

pub const ROLE: Role = Role { name: "receiver", run: |parent| Box::pin(serve(parent)) };

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub directory: PathBuf,
    pub root: Identity,
    pub listen: String,
    pub sync_delay: Option<Duration>,
    /// A relay's URL, and the file of its certificate.
    pub relay: Option<(String, PathBuf)>,
}

impl Setup {
    pub fn new(bench: &Bench) -> Self {
        let root = Authority::new(bench).root.identity();
        Self {
            directory: bench.path("receiver"),
            root,
            listen: "127.0.0.1:0".into(),
            sync_delay: None,
            relay: None,
        }
    }
}

pub struct Receiver {
    pub peer: Peer,
    pub process: Child,
}

impl Receiver {
    pub async fn start(setup: &Setup) -> Result<Self> {
        let process = Child::start(&ROLE, setup)?;
        Ok(Self { peer: process.receive().await?, process })
    }

    /// Waits until [`ECHO`] has run exactly this often.
    pub async fn has_handled(&self, count: u64) -> Result<()> {
        wait_for_count(count, async || self.process.ask().await).await
    }
}

/// Pieces of the text, of the size in which a model answers.
pub fn tokens(arguments: &Arguments) -> impl Iterator<Item = &str> + Send {
    let starts = (0..arguments.text.len() - TOKEN_BYTES).cycle().take(TOKENS_PER_STREAM);
    starts.map(|start| &arguments.text[start..start + TOKEN_BYTES])
}

/// On loopback it would otherwise leave a relay at once.
pub fn through_relays(node: NodeBuilder, ca: &Path) -> NodeBuilder {
    let options = NodeOptions { ignores_proxy: true, ..node.options() };
    node.with_options(options).relay_ca(ca).relay_only()
}

async fn serve(mut parent: Parent) -> Result<()> {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    let setup: Setup = parent.receive().await?;
    let mut node = slow_disk::node(setup.directory, setup.sync_delay);
    if let Some((url, ca)) = &setup.relay {
        node = through_relays(node, ca).relay(url);
    }
    let node = node
        .listen(setup.listen)
        .trust(setup.root, "work.*")
        .handle(ECHO, async |request: Request<Payload>| {
            HANDLED.fetch_add(1, Ordering::Relaxed);
            Ok(request.args)
        })
        .handle(DISCARD, async |_: Request<Payload>| Ok(()))
        .handle(STUCK, |_: Request<Payload>| std::future::pending::<Result<(), _>>())
        .handle(GENERATE, async |request: Request<Arguments>| {
            for token in tokens(&request.args) {
                request.emit(token).await?;
            }
            Ok(())
        })
        .start()
        .await?;
    parent.tell(&node.peer())?;
    parent.answer(|| HANDLED.load(Ordering::Relaxed)).await
}
