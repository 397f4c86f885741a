//! One member of a service, for tests that kill it. It stops when its input ends.
//!
//! `swarm-member DIR NOTES` runs as the directory's settings say, and `swarm-member DIR NOTES PEER GRANT`
//! as a remote member. `once` and the idempotent `again` note their step in the file `NOTES`, with
//! this process's id, and then take as many milliseconds as they are told to.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use sealwire::{Handler, Node, Request, minutes};
use serde_json::Value;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (node, notes) = match &arguments[..] {
        [directory, notes] => (Node::builder(directory), notes),
        [directory, notes, service, grant] => {
            (Node::builder(directory).member_of(service, &grant.parse()?), notes)
        }
        _ => bail!("usage: swarm-member DIR NOTES [PEER GRANT]"),
    };
    let notes = Arc::new(File::options().create(true).append(true).open(notes)?);
    let work = Handler::new(move |request: Request<Value>| {
        let line = format!("{} {}\n", request.args["step"], std::process::id());
        let noted = (&*notes).write_all(line.as_bytes());
        async move {
            let span = Duration::from_millis(request.args["ms"].as_u64().unwrap_or(0));
            tokio::time::sleep(span).await;
            Ok(noted.map(|()| request.args["step"].clone())?)
        }
    });
    let node = node.handler("once", work.clone()).handler("again", work.idempotent());
    let node = node.start().await?;
    println!("ready");
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    Ok(node.shutdown_within(minutes(2)).await?)
}
