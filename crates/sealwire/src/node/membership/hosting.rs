//! The other end of a member's link, in the process that has the log. It proves who the member is,
//! carries frames and notices silence. The engine decides the rest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sealwire_proto::cbor::{Reader, Wire};
use sealwire_proto::grant::bundle::LoneChain;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::holding::listen_at;
use super::linking::View;
use crate::engine::link::{Down, Frames, Hello, LinkEvent, Outlet, Up, VERSION};
use crate::engine::{Command, Input, Query, SessionId, check_form, derived};
use crate::model::limits::{
    HANDSHAKE_TIMEOUT, LINK_BEAT, LOCAL_MEMBER_LEASE, MEMBER_LEASE, MEMBER_QUIET,
    STREAM_WINDOW_BYTES,
};
use crate::model::runtime::{blocking, resolve};
use crate::net::Network;
use crate::net::members::Joining;
use crate::net::pipe::Pipe;
use crate::{Error, Node, Result, Role};

/// Anyone can send a first frame.
const STRANGERS_HELLO_BYTES_MAX: usize = 128 << 10;
/// The least that a frame takes of its link's room, which bounds how many can be waiting.
const FRAME_COST_MIN: usize = 4 << 10;

/// Runs for as long as this process has the log.
pub async fn host_all(node: Node, mut joiners: UnboundedReceiver<Joining>) {
    loop {
        // The node keeps its last network, and so the other end of this.
        let joining = tokio::select! {
            joining = joiners.recv() => joining,
            _ = node.stopped() => None,
        };
        let Some(joining) = joining else { return };
        let node = node.clone();
        tokio::spawn(async move {
            if let Some(pipe) = joining.pipe().await {
                host(node, pipe, Some(&joining)).await;
            }
        });
    }
}

/// Carries one link until it ends. With no `joining`, it has come on the directory's own socket.
pub async fn host(node: Node, mut pipe: Pipe, joining: Option<&Joining>) {
    let role = match joining {
        None => Role::Local,
        Some(joining) if joining.key == node.identity() => Role::Replica,
        Some(_) => Role::Remote,
    };
    if role == Role::Remote {
        pipe.limit = STRANGERS_HELLO_BYTES_MAX;
    }
    let Ok(Ok(Some(first))) = timeout(HANDSHAKE_TIMEOUT, pipe.receive(true)).await else { return };
    let Some(network) = node.network() else { return };
    let greeted = async {
        let hello = read_hello(&first, role, joining, &node, &network).map_err(Error::Invalid)?;
        make_ready_for(&node, &network, &hello).await?;
        Ok(hello)
    };
    match greeted.await {
        Ok(hello) => {
            joining.inspect(|joining| joining.promote());
            pipe.limit = Pipe::LIMIT;
            let link = Link { node, network, role, id: SessionId::next(), outlet: Arc::default() };
            if !link.carry(hello, &mut pipe).await {
                return;
            }
        }
        // It tries again, here or with the next to have the log.
        Err(Error::Stopped | Error::Log(_)) => return,
        Err(error) => {
            let mut frames = Frames::default();
            frames.push(&Down::Dismissed(error.to_string()));
            pipe.send(frames.take());
        }
    }
    pipe.part().await;
}

fn read_hello(
    frame: &Bytes,
    role: Role,
    joining: Option<&Joining>,
    node: &Node,
    network: &Network,
) -> Result<Hello, String> {
    let mut reader = Reader::new(frame);
    if reader.fields(2).and_then(|()| reader.read::<u64>()) != Ok(VERSION) {
        return Err("it runs another version of Sealwire than the process that has the log".into());
    }
    let (_, mut hello) = <(u64, Hello)>::decode(frame).map_err(|error| error.to_string())?;
    hello.member.role = role;
    let key = joining.filter(|_| role == Role::Remote).map(|joining| joining.key);
    let is_proven = match &hello.member.grant {
        None => key.is_none(),
        Some(LoneChain(grant)) => {
            (Some(grant.terms().holder), grant.terms().issuer) == (key, node.identity())
                && network.verifier.are_sealed([&**grant])
        }
    };
    if is_proven { Ok(hello) } else { Err("it holds no member grant of this service".into()) }
}

/// A process that only calls may have the log when one that serves joins it.
async fn make_ready_for(node: &Node, network: &Arc<Network>, hello: &Hello) -> Result<()> {
    if let Some((wanted, insists)) =
        hello.listen.clone().filter(|_| hello.member.role == Role::Local)
    {
        let (node, network) = (node.clone(), network.clone());
        blocking(move || listen_for_member(&node, &network, &wanted, insists)).await?;
    }
    if let Some(relays) = hello.relays.clone().filter(|_| hello.member.role == Role::Local) {
        let (network, serves) = (network.clone(), hello.serves);
        blocking(move || {
            network.configure_relays(&relays)?;
            if serves { network.host_at_relays(&relays) } else { Ok(()) }
        })
        .await?;
    }
    let is_trusted = hello.member.role != Role::Remote;
    let only_calls =
        !node.core.builder.options.serves() && !node.queue().query::<bool>(Query::Serves).await?;
    match (hello.serves && only_calls, is_trusted) {
        (false, _) => Ok(()),
        (true, false) => Err(Error::Stopped),
        (true, true) => {
            node.reload().await?;
            node.queue().command(Command::Serve).await
        }
    }
}

fn listen_for_member(
    node: &Node,
    network: &Arc<Network>,
    wanted: &str,
    insists: bool,
) -> Result<()> {
    let Some(address) = node.address() else {
        let address = listen_at(network, wanted)?;
        node.core.place.lock().address = Some(address);
        return Ok(());
    };
    let asked = resolve(wanted).map_err(Error::io(format!("listen on {wanted}")))?;
    if insists && asked.port() != 0 && asked != address {
        return Err(Error::Invalid(format!(
            "the node in this directory listens on {address}, not on {wanted}; give every process \
             the same address, or stop them all to change it"
        )));
    }
    Ok(())
}

struct Link {
    node: Node,
    network: Arc<Network>,
    role: Role,
    id: SessionId,
    outlet: Arc<Outlet>,
}

impl Link {
    fn tell(&self, event: LinkEvent) {
        self.node.queue().push(Input::Link(self.id, event));
    }

    /// Whether it was the engine that ended the link, and so may have had last words.
    async fn carry(&self, hello: Hello, pipe: &mut Pipe) -> bool {
        self.tell(LinkEvent::Hello(Box::new(hello), self.outlet.clone()));
        let lease = if self.role == Role::Local { LOCAL_MEMBER_LEASE } else { MEMBER_LEASE };
        let room = Arc::new(Semaphore::new(STREAM_WINDOW_BYTES));
        let mut beats = interval(LINK_BEAT);
        // So a pause of this process counts as one beat, and is not held against the member.
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silence = Duration::ZERO;
        let mut unheard: Option<(Vec<Up>, u32)> = None;
        let mut is_quiet = false;
        let mut shown = None;
        loop {
            let cost = unheard.as_ref().map_or(0, |(_, cost)| *cost);
            let is_behind = pipe.is_behind();
            tokio::select! {
                frame = pipe.receive(unheard.is_none()) => match frame.map(|frame| frame.map(|it| self.open(&it))) {
                    Ok(None) => {}
                    Ok(Some(Some((all, cost)))) => {
                        let is_news = std::mem::take(&mut is_quiet) || !all.is_empty();
                        unheard = is_news.then_some((all, cost));
                    }
                    Ok(Some(None)) => {
                        tracing::warn!(role = %self.role, "a member has said something malformed");
                        self.tell(LinkEvent::Dead);
                        return false;
                    }
                    Err(_) => {
                        self.tell(LinkEvent::Closed);
                        return false;
                    }
                },
                share = room.clone().acquire_many_owned(cost), if unheard.is_some() => {
                    self.tell(LinkEvent::Said(unheard.take().unwrap_or_default().0, share.ok()));
                }
                () = self.outlet.filled(), if !is_behind => {
                    if self.pass_on(pipe, &mut shown, false) {
                        return true;
                    }
                }
                _ = beats.tick() => {
                    let is_heard = pipe.take_heard() || unheard.is_some();
                    silence = if is_heard { LINK_BEAT / 2 } else { silence + LINK_BEAT };
                    if silence >= lease {
                        self.tell(LinkEvent::Dead);
                        return false;
                    }
                    if silence >= MEMBER_QUIET && !std::mem::replace(&mut is_quiet, true) {
                        self.tell(LinkEvent::Quiet);
                    }
                    // An engine that has failed may never have heard the hello.
                    if (!is_behind && self.pass_on(pipe, &mut shown, true)) || Arc::strong_count(&self.outlet) == 1 {
                        return true;
                    }
                }
            }
        }
    }

    /// What a frame says, and what it takes of the link's room.
    fn open(&self, frame: &Bytes) -> Option<(Vec<Up>, u32)> {
        let all = Frames::read::<Up>(frame).ok()?;
        let verifier = &self.network.verifier;
        let is_fit = self.role != Role::Remote || all.iter().all(|up| check_form(up, verifier));
        is_fit.then_some((all, frame.len().clamp(FRAME_COST_MIN, STREAM_WINDOW_BYTES / 2) as u32))
    }

    /// Sends what the engine has said. Returns whether that was its last.
    fn pass_on(&self, pipe: &mut Pipe, shown: &mut Option<u64>, is_beat: bool) -> bool {
        let (all, is_last) = self.outlet.take();
        let mut frames = Frames::default();
        // Whoever has asked the engine something may look at the connections next.
        let is_due = is_beat
            || all.iter().any(|it| matches!(it, Down::Output { .. } | Down::Welcome { .. }));
        let changes = || self.network.changes() + u64::from(self.node.address().is_some());
        if self.role != Role::Remote && is_due && shown.replace(changes()) != *shown {
            let view: View =
                (self.node.address(), self.node.connected_peers(), self.network.relays());
            frames.push(&Down::Network(derived::encode(&view).into()));
        }
        all.iter().for_each(|down| frames.push(down));
        pipe.send(frames.take());
        is_last
    }
}
