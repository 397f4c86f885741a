//! What an auditor can learn and prove, and what a node can remove.

mod archive;
mod collecting;
mod erasure;
mod evidence;
mod queries;
mod remote;
mod rereading;
mod tampering;

use std::path::Path;
use std::sync::Arc;

use sealwire::audit::{self, Kind, Local, Source, SwarmReport};
use sealwire::{Node, NodeBuilder, Request};
use serde_json::{Value, json};

type Sources = Vec<Arc<dyn Source>>;

/// Alice has the worker export notes, which it does at the tools.
struct Chain {
    alice: Node,
    worker: Node,
    tools: Node,
}

impl Chain {
    async fn start(mut node: impl FnMut(&str) -> NodeBuilder) -> sealwire::Result<Self> {
        let alice = node("alice").start().await?;
        let tools = node("tools")
            .trust(&alice, "notes.*")
            .handle("notes.*", |request: Request<Value>| async move { Ok(json!([request.args])) });
        let tools = tools.start().await?;
        let peer = tools.peer();
        let export = move |request: Request<Value>| {
            let call = request.task().call::<Value>(&peer, "notes.export", &request.args);
            async move { Ok(call.await?) }
        };
        let worker = node("worker").trust(&alice, "work.*").handle("work.export", export);
        Ok(Self { worker: worker.start().await?, alice, tools })
    }

    async fn in_directories(root: &Path) -> sealwire::Result<Self> {
        Self::start(|name| Node::builder(root.join(name)).listen("127.0.0.1:0")).await
    }

    async fn export(&self, task: &str, text: &str) -> sealwire::Result<Value> {
        let task = self.alice.task(task).principal("ada").open()?;
        let args = json!({ "text": text });
        let grant = task.grant(&self.worker).once(&self.tools, "notes.export", &args)?;
        task.call(&self.worker, "work.export", &args).delegate(grant).await
    }

    fn nodes(&self) -> [&Node; 3] {
        [&self.alice, &self.worker, &self.tools]
    }

    async fn shutdown(self) -> sealwire::Result<()> {
        futures_util::future::try_join_all(self.nodes().map(Node::shutdown)).await.map(drop)
    }
}

fn live<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Sources {
    nodes.into_iter().map(|node| Local::of(node).shared()).collect()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}

async fn verify(sources: Sources) -> SwarmReport {
    blocking(move || audit::verify(&sources, |_, _, _| ())).await
}

fn kinds(report: &SwarmReport) -> Vec<Kind> {
    let mut kinds: Vec<_> = report.findings.iter().map(|finding| finding.kind).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The contents of every file under `path`.
fn contents(path: &Path) -> Vec<Vec<u8>> {
    let Ok(files) = std::fs::read_dir(path) else { return Vec::from_iter(std::fs::read(path)) };
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.iter().flat_map(|path| contents(path)).collect()
}

fn is_on_disk(path: &Path, text: &str) -> bool {
    contents(path).iter().any(|bytes| contains(bytes, text))
}

/// Waits until all that `node` sent has its receipt.
async fn settle(node: &Node) {
    let is_settled = |row: &sealwire::log::Row| row.verdict.is_some() || row.loss.is_some();
    let rows = async || node.query(Default::default()).await.unwrap();
    crate::support::eventually(async || rows().await.iter().all(is_settled)).await;
}
