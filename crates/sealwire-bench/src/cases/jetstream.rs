//! The same messages through NATS JetStream: a publisher, `nats-server` and a consumer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{AckPolicy, push};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use bytes::Bytes;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::harness::child::{Child, Parent, Role};
use crate::harness::load::{Load, Measured, wait_for_count};
use crate::harness::workload::{PAYLOAD_BYTES, Payloads, WINDOW};
use crate::harness::{Bench, Report};

pub const CASES: &[Case] = &[
    Case {
        name: "jetstream",
        about: "NATS JetStream on files, with message ids and an acknowledging consumer",
        run: |bench| Box::pin(run(bench, None)),
        roles: &[CONSUMER],
    },
    Case {
        name: "jetstream-signed",
        about: "JetStream with each message signed and checked",
        run: |bench| {
            Box::pin(run(bench, Some(SigningKey::from_bytes(bench.key("publisher").seed()))))
        },
        roles: &[CONSUMER],
    },
];

const CONSUMER: Role = Role { name: "jetstream-consumer", run: |parent| Box::pin(consume(parent)) };
/// The name of the stream, of its subject and of its consumer.
const NAME: &str = "work";
const WINDOWS: [usize; 4] = [64, 256, 1024, WINDOW];

#[derive(Serialize, Deserialize)]
struct Setup {
    server: String,
    publisher: Option<[u8; 32]>,
}

async fn run(bench: &Bench, key: Option<SigningKey>) -> Result<Report> {
    let mut best = (0, 0.0);
    for window in WINDOWS.map(|window| bench.sized(window)) {
        let trial = measure(bench, key.as_ref(), window, bench.duration() / 5).await?;
        if trial.per_second > best.1 {
            best = (window, trial.per_second);
        }
    }
    let measured = measure(bench, key.as_ref(), best.0, bench.duration()).await?;
    Ok(Report::from(measured).with("window", best.0))
}

/// On a new server, so that no trial leaves it message ids to remember.
async fn measure(
    bench: &Bench,
    key: Option<&SigningKey>,
    window: usize,
    duration: Duration,
) -> Result<Measured> {
    let directory = tempfile::tempdir_in(bench.path(""))?;
    let (_process, server) = start_server(directory.path()).await?;
    let context = jetstream::new(async_nats::connect(&server).await?);
    let (name, storage) = (NAME.into(), stream::StorageType::File);
    let stream =
        context.create_stream(stream::Config { name, storage, ..Default::default() }).await?;
    let publisher = key.map(|key| key.verifying_key().to_bytes());
    let consumer = Child::start(&CONSUMER, &Setup { server, publisher })?;
    consumer.receive::<()>().await?;

    let payloads = Payloads::new(bench)?;
    let publish = async |number: u64| {
        let payload = payloads.get(number).data();
        let payload = match key {
            Some(key) => [payload, &key.sign(payload).to_bytes()[..]].concat().into(),
            None => Bytes::clone(payload),
        };
        let message = PublishMessage::build().payload(payload).message_id(number.to_string());
        let acknowledgement = context.send_publish(NAME, message).await?.await?;
        ensure!(!acknowledgement.duplicate, "the server took a new message for a duplicate");
        Ok(())
    };
    let acknowledged = async || Ok(stream.consumer_info(NAME).await?.ack_floor.stream_sequence);
    let settle = async |count| wait_for_count(count, &acknowledged).await;
    Load::new(window, publish, settle).measure_for(duration).await
}

/// Returns the server's URL. It picks a free port, and says which in a file.
async fn start_server(directory: &std::path::Path) -> Result<(Child, String)> {
    #[derive(Deserialize)]
    struct Ports {
        nats: [String; 1],
    }
    let path = directory.to_str().context("--dir must be UTF-8")?;
    let arguments = [
        "--jetstream",
        "--addr=127.0.0.1",
        "--port=-1",
        "--store_dir",
        path,
        "--ports_file_dir",
        path,
    ];
    let process = Child::program("nats-server", &arguments).await;
    let process = process
        .context("this case needs nats-server on the PATH (Debian: apt install nats-server)")?;
    for _ in 0..2000 {
        for file in std::fs::read_dir(directory)? {
            let text = std::fs::read(file?.path()).unwrap_or_default();
            if let Ok(Ports { nats: [url] }) = serde_json::from_slice(&text) {
                return Ok((process, url));
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    anyhow::bail!("nats-server did not start listening within ten seconds")
}

async fn consume(mut parent: Parent) -> Result<()> {
    let setup: Setup = parent.receive().await?;
    let publisher = setup.publisher.as_ref().map(VerifyingKey::from_bytes).transpose()?;
    let context = jetstream::new(async_nats::connect(setup.server).await?);
    let config = push::Config {
        durable_name: Some(NAME.into()),
        deliver_subject: "delivered".into(),
        ack_policy: AckPolicy::Explicit,
        max_ack_pending: 4 * WINDOW as i64,
        ..Default::default()
    };
    let mut messages = context.create_consumer_on_stream(config, NAME).await?.messages().await?;
    parent.tell(&())?;
    while let Some(message) = messages.try_next().await? {
        if let Some(publisher) = publisher {
            let (payload, signature) = message.payload.split_at(PAYLOAD_BYTES);
            publisher.verify_strict(payload, &Signature::from_slice(signature)?)?;
        }
        message.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}
