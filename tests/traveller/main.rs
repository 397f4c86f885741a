//! A relay or a node in a process of its own, for tests in network namespaces. Each prints a line when
//! it is ready, and stops when its input ends.
//!
//! `swarm-traveller relay ADDRESS ID CERTIFICATE KEY` is a relay that allows `ID`.
//! `swarm-traveller host DIR ROOT` serves as its `sealwire.toml` says.
//! `swarm-traveller caller DIR PEER` answers each line of its input with one. See [`Caller::obey`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sealwire::internal::relay::{Relay, RelayOptions};
use sealwire::{Digest, Node, Payload, Peer, Request, Task};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinHandle;

const PART_INTERVAL: Duration = Duration::from_millis(10);

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let mut input = BufReader::new(tokio::io::stdin()).lines();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["relay", listen, allowed, certificate, key] => {
            let (listen, allow) = (listen.into(), vec![allowed.parse()?]);
            let tls = Some((certificate.into(), key.into()));
            let _relay =
                Relay::start(RelayOptions { listen, allow, tls, ..Default::default() }).await?;
            println!("ready");
            input.next_line().await?;
        }
        ["host", directory, root] => {
            let _node = host(directory, root).await?;
            println!("ready");
            input.next_line().await?;
        }
        ["caller", directory, peer] => {
            let task = Node::builder(directory).start().await?.task("trip").allow("*").open()?;
            let mut caller =
                Caller { task, peer: peer.parse()?, flow: None, progress: Arc::default() };
            println!("ready");
            while let Some(line) = input.next_line().await? {
                println!(
                    "{}",
                    caller.obey(&line).await.unwrap_or_else(|error| format!("error: {error}"))
                );
            }
        }
        _ => bail!("see tests/traveller/main.rs for its usage"),
    }
    Ok(())
}

async fn host(directory: &str, root: &str) -> Result<Node> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    static IS_STREAMING: AtomicBool = AtomicBool::new(true);
    let node = Node::builder(directory)
        .trust(root, "*")
        .handle("count", async |_: Request<()>| Ok(COUNT.fetch_add(1, SeqCst)))
        .handle("digest", async |request: Request<Payload>| Ok(digest(&request.args)))
        .handle("stop", async |_: Request<()>| Ok(IS_STREAMING.swap(false, SeqCst)))
        .handle("parts", async |request: Request<()>| {
            IS_STREAMING.store(true, SeqCst);
            let mut part = 0_u64;
            while IS_STREAMING.load(SeqCst) {
                request.emit(&part).await?;
                part += 1;
                tokio::time::sleep(PART_INTERVAL).await;
            }
            // The last reply says how many came before it.
            Ok(part)
        });
    Ok(node.start().await?)
}

fn digest(payload: &Payload) -> String {
    Digest::of(&[payload.data()]).to_string()
}

struct Caller {
    task: Task,
    peer: Peer,
    flow: Option<JoinHandle<Result<()>>>,
    /// The parts that have come, and the calls that were made.
    progress: Arc<[AtomicU64; 2]>,
}

impl Caller {
    async fn obey(&mut self, line: &str) -> Result<String> {
        let Self { task, peer, progress, .. } = self;
        match line.split_once(' ').unwrap_or((line, "")) {
            ("reach", _) => task.node().connect(&*peer, Duration::from_millis(200)).await?,
            ("call", _) => {
                let number: u64 = task.call(&*peer, "count", &()).await?;
                ensure!(number == progress[1].fetch_add(1, SeqCst), "a call was lost or repeated");
            }
            ("send", bytes) => {
                let pattern = Vec::from_iter(0..251).repeat(bytes.parse::<usize>()? / 251 + 1);
                let payload = Payload::bytes(pattern[..bytes.parse()?].to_vec());
                let answer: String = task.call(&*peer, "digest", &payload).await?;
                ensure!(answer == digest(&payload), "the payload has changed");
            }
            ("stream", _) => {
                let mut replies = task.stream::<u64>(&*peer, "parts", &()).await?;
                let progress = progress.clone();
                progress[0].store(0, SeqCst);
                self.flow = Some(tokio::spawn(async move {
                    while let Some(part) = replies.next().await {
                        ensure!(
                            part? == progress[0].fetch_add(1, SeqCst),
                            "a part was lost or repeated"
                        );
                    }
                    Ok(())
                }));
            }
            ("parts", _) => {
                ensure!(
                    self.flow.as_ref().is_some_and(|flow| !flow.is_finished()),
                    "the stream has ended"
                );
                return Ok(progress[0].load(SeqCst).to_string());
            }
            ("stop", _) => {
                task.call::<bool>(&*peer, "stop", &()).await?;
                self.flow.take().context("no stream")?.await??;
            }
            ("path", _) => {
                let path = task.node().status().await?.peers.first().and_then(|peer| peer.path);
                return Ok(path.map_or("none".into(), |path| path.to_string()));
            }
            _ => bail!("no such command"),
        }
        Ok("done".into())
    }
}
