//! A relay that does what it likes with datagrams. It is made of an honest one and a meddler before it.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use futures_util::{SinkExt, StreamExt};
use rand::seq::IndexedRandom;
use sealwire::internal::proto::cbor::Wire;
use sealwire::internal::relay::{Frame, Relay, RelayOptions};
use sealwire::{Code, Payload, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::{await_trouble, identity, node};
use crate::support::*;

const PARTS: u64 = 300;

#[derive(Default)]
struct Meddler {
    /// To each of its clients.
    links: Mutex<Vec<UnboundedSender<Frame>>>,
    routes: Mutex<Vec<u64>>,
    recorded: Mutex<Vec<Frame>>,
    /// How often it has done each misdeed.
    misdeeds: [AtomicU64; 7],
    /// With none, it passes datagrams on as they are.
    is_meddling: AtomicBool,
    /// It puts callers through to this host, whomever they ask for.
    switched: Mutex<Option<(sealwire::Keypair, sealwire::Identity)>>,
}

impl Meddler {
    /// Returns the relay behind it, which goes by its URL.
    async fn start(self: &Arc<Self>, allow: Vec<sealwire::Identity>) -> Outcome<Relay> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let urls = vec![format!("http://{}", listener.local_addr()?).parse()?];
        let listen = "127.0.0.1:0".into();
        let behind =
            Relay::start(RelayOptions { listen, allow, urls, ..Default::default() }).await?;
        let relay = behind.address();
        let meddler = self.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(meddler.clone().carry(client, relay));
            }
        });
        Ok(behind)
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, relay: SocketAddr) -> Outcome {
        let mut relay = TcpStream::connect(relay).await?;
        pass_head(&mut client, &mut relay).await?;
        pass_head(&mut relay, &mut client).await?;
        let mut client = WebSocketStream::from_raw_socket(client, Role::Server, None).await;
        let mut relay = WebSocketStream::from_raw_socket(relay, Role::Client, None).await;
        let (link, mut outgoing) = unbounded_channel();
        let mut challenge = [0; 32];
        let message = |frame: Frame| Message::Binary(frame.encode().into());
        loop {
            tokio::select! {
                Some(frame) = outgoing.recv() => client.send(message(frame)).await?,
                said = client.next() => {
                    let frame = match (read(said)?, self.switched.lock().unwrap().clone()) {
                        (Frame::Hello { mut hello, .. }, Some((key, host))) if hello.callee.is_some() => {
                            (hello.key, hello.callee) = (key.identity(), Some(host));
                            hello.sign(&key, &challenge)
                        }
                        (frame, _) => frame,
                    };
                    relay.send(message(frame)).await?;
                }
                said = relay.next() => {
                    let frame = read(said)?;
                    match &frame {
                        Frame::Challenge(sent) => challenge = *sent,
                        Frame::Welcome { .. } => self.links.lock().unwrap().push(link.clone()),
                        Frame::Opened(route) => self.routes.lock().unwrap().push(*route),
                        _ => {}
                    }
                    self.meddle(frame, &link);
                }
            }
        }
    }

    fn meddle(&self, frame: Frame, link: &UnboundedSender<Frame>) {
        let Frame::Datagrams { route, stride, bytes } = frame.clone() else {
            return drop(link.send(frame));
        };
        let misdeed = rand::random_range(0..30);
        let Some(count) =
            self.misdeeds.get(misdeed).filter(|_| self.is_meddling.load(Ordering::Relaxed))
        else {
            self.recorded.lock().unwrap().push(frame.clone());
            return drop(link.send(frame));
        };
        count.fetch_add(1, Ordering::Relaxed);
        let mut altered = bytes.to_vec();
        altered[rand::random_range(0..bytes.len())] ^= 1 << rand::random_range(0..8);
        let frames = match misdeed {
            0 => vec![],
            1 => vec![frame.clone(), frame],
            2 => vec![Frame::Datagrams { route, stride, bytes: altered.into() }],
            3 => vec![Frame::Datagrams { route, stride: rand::random_range(0..3) * 700, bytes }],
            4 => Vec::from_iter(pick(&self.recorded).into_iter().chain([frame])),
            5 => vec![Frame::Datagrams { route: pick(&self.routes).unwrap_or(1), stride, bytes }],
            _ => return drop(pick(&self.links).map(|other| other.send(frame))),
        };
        frames.into_iter().for_each(|frame| drop(link.send(frame)));
    }
}

fn pick<T: Clone>(all: &Mutex<Vec<T>>) -> Option<T> {
    all.lock().unwrap().choose(&mut rand::rng()).cloned()
}

fn read(said: Option<tokio_tungstenite::tungstenite::Result<Message>>) -> Outcome<Frame> {
    let bytes = said.ok_or_else(|| anyhow::anyhow!("closed"))??.into_data();
    Frame::decode(&bytes).map_err(|error| anyhow::anyhow!("{error}"))
}

async fn pass_head(from: &mut TcpStream, to: &mut TcpStream) -> Outcome {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(from.read_u8().await?);
    }
    to.set_nodelay(true)?;
    Ok(to.write_all(&head).await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_drops_repeats_alters_and_misroutes_can_only_delay() -> Outcome {
    let (runs, meddler) = (Runs::default(), Arc::<Meddler>::default());
    let callers = [node().start().await?, node().start().await?];
    let tools = serving(node(), &callers[0], &runs).trust(&callers[1], "*").relay_only();
    let tools = tools.handle("parts", async |request: Request<()>| {
        for part in 0..PARTS {
            request.emit(&(part, "x".repeat(1000))).await?;
        }
        Ok(())
    });
    let relay = meddler.start(vec![identity(&tools)]).await?;
    meddler.is_meddling.store(true, Ordering::Relaxed);
    let tools = tools.relay(relay.url()).start().await?;

    let work = async |caller: &sealwire::Node| -> Outcome<Vec<u64>> {
        let task = caller.task("job").allow("*").open()?;
        let mut replies = task.stream::<(u64, String)>(&tools, "parts", &()).await?;
        let mut numbers = Vec::new();
        for part in 0..PARTS {
            assert_eq!(replies.next().await.expect("it ended early")?.0, part);
            if part % 6 == 0 {
                numbers.push(task.call(&tools, "count", &()).await?);
            }
        }
        assert!(replies.next().await.is_none());
        let large = Payload::bytes(Vec::from_iter((0..300_000).map(|_| rand::random::<u8>())));
        assert_eq!(task.call::<Payload>(&tools, "echo", &large).await?, large);
        Ok(numbers)
    };
    let mut numbers = try_join_all(callers.iter().map(work)).await?.concat();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=runs.count()));
    assert_eq!(count_verdicts(&tools, Code::Admitted).await, numbers.len() + 2 * callers.len());
    assert!(meddler.misdeeds.iter().all(|count| count.load(Ordering::Relaxed) > 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_puts_a_call_through_to_another_node_cannot_make_it_fail() -> Outcome {
    let (runs, wrong_runs, meddler) = (Runs::default(), Runs::default(), Arc::<Meddler>::default());
    let alice = node().start().await?;
    let (tools, wrong) = (serving(node(), &alice, &runs), serving(node(), &alice, &wrong_runs));
    let relay = meddler.start(vec![identity(&tools), identity(&wrong)]).await?;
    let url = relay.url();
    let (tools, wrong) = (tools.relay(url).start().await?, wrong.relay(url).start().await?);
    *meddler.switched.lock().unwrap() = Some((new_key(), wrong.identity()));

    let task = alice.task("job").allow("*").open()?;
    let call = tokio::spawn(task.call::<u64>(&tools, "count", &()).into_future());
    await_trouble(&alice, &tools.peer(), &[&format!("is {}", wrong.identity())]).await;
    let attempts = || meddler.routes.lock().unwrap().len();
    let before = attempts();
    eventually(async || attempts() >= before + 3).await;
    *meddler.switched.lock().unwrap() = None;
    assert_eq!((call.await??, wrong_runs.count()), (1, 0));
    Ok(())
}
