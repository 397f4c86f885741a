//! A member's end of its link.

use std::net::SocketAddr;
use std::time::Duration;

use sealwire_proto::grant::bundle::LoneChain;
use tokio::time::{MissedTickBehavior, interval};

use super::{Process, Start, no_upkeep};
use crate::engine::derived;
use crate::engine::link::{Down, Frames, Hello, VERSION};
use crate::engine::proxy::{News, Proxy};
use crate::model::limits::{LINK_BEAT, MEMBER_LEASE};
use crate::model::text::printable;
use crate::net::pipe::Pipe;
use crate::{ConnectedPeer, Error, RelayStatus, Result, Role};

/// Where a service listens, its connections, and its relays.
pub type View = (Option<SocketAddr>, Vec<ConnectedPeer>, Vec<RelayStatus>);

/// Why a link has ended.
pub enum Parting {
    /// The node was closed.
    Closed,
    Lost,
    /// It was lost before the welcome.
    Unanswered,
}

impl Process {
    /// Returns once the node is closed.
    pub(super) async fn wait_unlinked(&self, proxy: &mut Proxy) {
        let mut beats = interval(LINK_BEAT);
        let mut inputs = Vec::new();
        loop {
            tokio::select! {
                is_open = self.node.queue().take_for_proxy(&mut inputs) => {
                    inputs.drain(..).for_each(|input| proxy.take_input(input));
                    if !is_open {
                        return;
                    }
                }
                _ = beats.tick() => proxy.sweep(Duration::ZERO),
            }
        }
    }

    fn hello(&self, role: Role, is_starting: bool) -> Result<Hello> {
        let builder = &self.node.core.builder;
        let mut member = self.service.member(role);
        // Only the process that has the log serves those.
        member.handlers.retain(|offer| !offer.pattern.is_built_in());
        member.grant = self.remote.as_ref().map(|remote| LoneChain(remote.grant.clone()));
        let listen = match builder.options.serves() && role == Role::Local {
            true if is_starting => builder.overlay(builder.read_file()?)?.listen,
            true => self.node.address().map(|address| address.to_string()),
            false => None,
        };
        Ok(Hello {
            member,
            serves: builder.options.serves(),
            at_once: self.service.handlers_at_once as u64,
            per_task: self.service.handlers_per_task as u64,
            listen: listen.map(|listen| (listen, is_starting)),
            relays: (role == Role::Local).then(|| self.relays.clone()),
        })
    }

    /// Carries a link until it ends. It fails if the service will not have this member.
    pub(super) async fn converse(
        &self,
        mut pipe: Pipe,
        role: Role,
        proxy: &mut Proxy,
        start: &mut Start,
    ) -> Result<Parting> {
        let mut frames = Frames::default();
        frames.push(&(VERSION, self.hello(role, start.is_waiting())?));
        pipe.send(frames.take());
        let mut beats = interval(LINK_BEAT);
        // So a pause of this process counts as one beat, and is not held against the other.
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silence = Duration::ZERO;
        let mut inputs = Vec::new();
        loop {
            let mut must_beat = false;
            tokio::select! {
                frame = pipe.receive(true) => match frame {
                    Ok(Some(frame)) => {
                        let unreadable = |error| Error::Invalid(format!("cannot read what the service says: {error}"));
                        for down in Frames::read::<Down>(&frame).map_err(unreadable)? {
                            if let Some(news) = proxy.hear(down) {
                                self.take_news(news, role, start)?;
                            }
                        }
                    }
                    Ok(None) => {}
                    Err(_) => break,
                },
                is_open = self.node.queue().take_for_proxy(&mut inputs) => {
                    inputs.drain(..).for_each(|input| proxy.take_input(input));
                    if !is_open {
                        proxy.leave();
                        pipe.send(proxy.take_frames(false));
                        pipe.part().await;
                        return Ok(Parting::Closed);
                    }
                }
                _ = beats.tick() => {
                    proxy.sweep(silence);
                    must_beat = true;
                    silence = if pipe.take_heard() { LINK_BEAT / 2 } else { silence + LINK_BEAT };
                    // Nobody could take a log in files from a process that is only paused.
                    let may_be_replaced = role != Role::Local || self.is_pooled;
                    if silence >= MEMBER_LEASE && (may_be_replaced || !proxy.is_linked()) {
                        break;
                    }
                }
            }
            pipe.send(proxy.take_frames(must_beat));
        }
        let parting = if proxy.is_linked() { Parting::Lost } else { Parting::Unanswered };
        proxy.lose_link();
        self.node.core.place.lock().connected.clear();
        Ok(parting)
    }

    fn take_news(&self, news: News, role: Role, start: &mut Start) -> Result<()> {
        let core = &self.node.core;
        match news {
            News::Welcome { count_secret } => {
                self.remote.as_ref().inspect(|remote| _ = remote.count_secret.set(count_secret));
                core.place.lock().role = Some(role);
                drop(start.end(Ok(no_upkeep())));
            }
            News::Dismissed(reason) => {
                self.strike();
                let reason = printable(&reason);
                return Err(Error::Invalid(format!("this process cannot be a member: {reason}")));
            }
            News::Configured => core.configured.notify_one(),
            News::Network(view) => {
                let (address, connected, relays): View = derived::decode(&view).unwrap_or_default();
                let mut place = core.place.lock();
                place.connected = connected;
                if role == Role::Local {
                    place.address = address;
                    place.relays = relays;
                }
            }
        }
        Ok(())
    }
}
