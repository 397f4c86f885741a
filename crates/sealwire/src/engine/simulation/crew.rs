//! A machine's other processes: real proxies, on links that are slow, cut or silent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::Verifier;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::member::{Member, MemberId, Role};

use super::World;
use super::grants::issuer;
use super::member::{Handlers, key};
use crate::directory::roll::Roll;
use crate::engine::link::{Down, Frames, Hello, LinkEvent, Outlet, Up};
use crate::engine::output::Responder;
use crate::engine::proxy::{News, Proxy};
use crate::engine::{Command, Input, SessionId, check_form};

const HANDS_MAX: usize = 3;

/// A member that does not have the log.
pub struct Hand {
    pub member: Member,
    pub handlers: Handlers,
    pub proxy: Proxy,
    link: Option<Link>,
    pub is_paused: bool,
}

struct Link {
    id: SessionId,
    /// Of the engine at its other end.
    life: u32,
    outlet: Arc<Outlet>,
    up: VecDeque<Bytes>,
    down: VecDeque<Bytes>,
    is_closed: bool,
}

/// The local members that are alive.
#[derive(Default)]
pub struct Living(pub Mutex<BTreeSet<MemberId>>);

impl Roll for Living {
    fn is_alive(&self, member: MemberId) -> Option<bool> {
        Some(self.0.lock().contains(&member))
    }

    fn strike(&self, _: MemberId) {}
}

fn bodies(frames: Vec<Vec<u8>>) -> impl Iterator<Item = Bytes> {
    frames.into_iter().map(|frame| Bytes::from(frame).slice(size_of::<u32>()..))
}

impl Hand {
    pub fn lose_link(&mut self) {
        self.link = None;
        self.proxy.lose_link();
    }

    /// Each message gets a frame of its own, so that a link can end between any two.
    fn gather(&mut self) {
        let frames = self.proxy.take_frames(false);
        let Some(link) = &mut self.link else { return };
        let alone = |message: &dyn Fn(&mut Frames)| {
            let mut frames = Frames::default();
            message(&mut frames);
            bodies(frames.take())
        };
        for up in bodies(frames).flat_map(|frame| Frames::read::<Up>(&frame).unwrap()) {
            link.up.extend(alone(&|frames| frames.push(&up)));
        }
        let (all, is_last) = link.outlet.take();
        link.is_closed = is_last;
        if all.len() > 1 {
            link.down.extend(all.iter().flat_map(|down| alone(&|frames| frames.push(down))));
        }
    }
}

impl World {
    pub(super) fn hire(&mut self, index: usize) {
        if self.members[index].hands.len() >= HANDS_MAX {
            return;
        }
        let role = if self.pick(3) == 0 { Role::Remote } else { Role::Local };
        let at_once = 1 + self.pick(3);
        let machine = &mut self.members[index];
        let handlers = machine.new_handlers(at_once);
        let mut member = handlers.service.member(role);
        if role == Role::Remote {
            let grant = issuer(machine.key.clone()).grant(key(99).identity()).member("*");
            let grant = grant.ttl(Duration::from_hours(24)).issue().unwrap();
            member.grant = Some(LoneChain(grant.chain().clone()));
        } else {
            machine.living.0.lock().insert(member.id);
        }
        let proxy =
            Proxy::new(&handlers.service, vec![handlers.dispatcher.clone()], machine.clock());
        machine.hands.push(Hand { member, handlers, proxy, link: None, is_paused: false });
    }

    /// Lets one of a machine's other processes take a step, or meet a fault.
    pub(super) fn step_hand(&mut self, index: usize) {
        let count = self.members[index].hands.len();
        if count == 0 {
            return self.hire(index);
        }
        let at = self.pick(count);
        let (choice, most) = (self.pick(40), [1, 3, usize::MAX, usize::MAX][self.pick(4)]);
        let hand = &mut self.members[index].hands[at];
        match choice {
            0 => self.hire(index),
            1 => self.end_hand(index, at),
            2 => {
                self.tell_of_link(index, at, LinkEvent::Closed);
                self.members[index].hands[at].lose_link();
            }
            3 => {
                hand.is_paused = true;
                self.tell_of_link(index, at, LinkEvent::Quiet);
            }
            4..8 if hand.is_paused && choice < 6 => self.tell_of_link(index, at, LinkEvent::Dead),
            4..12 if hand.is_paused => self.wake_hand(index, at),
            _ if hand.is_paused => {}
            4 => hand.proxy.take_input(Input::Command(Command::Retire.into(), Responder::new().0)),
            5..9 if hand.proxy.is_retiring => self.stop_hand(index, at),
            _ => drop(self.turn_hand(index, at, most)),
        }
    }

    pub(super) fn wake_hand(&mut self, index: usize, at: usize) {
        if std::mem::take(&mut self.members[index].hands[at].is_paused) {
            self.tell_of_link(index, at, LinkEvent::Said(Vec::new(), None));
        }
    }

    fn tell_of_link(&mut self, index: usize, at: usize, event: LinkEvent) {
        let machine = &mut self.members[index];
        if let Some(link) = machine.hands[at].link.as_ref().filter(|it| machine.is_alive(it.life)) {
            let input = Input::Link(link.id, event);
            machine.push(input);
        }
    }

    fn end_hand(&mut self, index: usize, at: usize) {
        let is_local = self.members[index].hands[at].member.role == Role::Local;
        self.tell_of_link(index, at, if is_local { LinkEvent::Closed } else { LinkEvent::Dead });
        let machine = &mut self.members[index];
        let hand = machine.hands.remove(at);
        machine.living.0.lock().remove(&hand.member.id);
        if !hand.handlers.handling.is_empty() {
            self.model.count("member ended with work");
        }
    }

    pub(super) fn stop_hand(&mut self, index: usize, at: usize) {
        self.members[index].hands[at].proxy.leave();
        self.members[index].hands[at].gather();
        self.carry_up(index, at, usize::MAX);
        self.end_hand(index, at);
    }

    fn carry_up(&mut self, index: usize, at: usize, most: usize) -> bool {
        let hand = &mut self.members[index].hands[at];
        let Some(link) = &mut hand.link else { return false };
        let frames = link.up.drain(..most.min(link.up.len()));
        let all: Vec<Up> = frames.flat_map(|frame| Frames::read(&frame).unwrap()).collect();
        let is_fit = |up| check_form(up, &Verifier::default());
        assert!(hand.member.role == Role::Local || all.iter().all(is_fit));
        if all.iter().any(|up| matches!(up, Up::Resume { unsure, .. } if !unsure.is_empty())) {
            self.model.count("call that may have been logged");
        }
        if all.iter().any(|up| matches!(up, Up::Resume { holding, .. } if !holding.is_empty())) {
            self.model.count("member came back with work");
        }
        let has_any = !all.is_empty();
        if has_any {
            self.tell_of_link(index, at, LinkEvent::Said(all, None));
        }
        has_any
    }

    /// Carries at most so many messages each way. Returns whether anything happened.
    pub(super) fn turn_hand(&mut self, index: usize, at: usize, most: usize) -> bool {
        let machine = &mut self.members[index];
        let (life, has_engine) = (machine.life, machine.process.is_some());
        let hand = &mut machine.hands[at];
        hand.proxy.sweep(Duration::ZERO);
        hand.gather();
        let Some(link) = &mut hand.link else {
            if has_engine {
                let (id, outlet) = (SessionId::next(), Arc::<Outlet>::default());
                let at_once = hand.handlers.service.handlers_at_once as u64;
                let member = hand.member.clone();
                let hello = Hello {
                    member,
                    serves: true,
                    at_once,
                    per_task: 2,
                    listen: None,
                    relays: None,
                };
                let (up, down) = Default::default();
                hand.link =
                    Some(Link { id, life, outlet: outlet.clone(), up, down, is_closed: false });
                machine.push(Input::Link(id, LinkEvent::Hello(Box::new(hello), outlet)));
            }
            return has_engine;
        };
        let frames = Vec::from_iter(link.down.drain(..most.min(link.down.len())));
        let is_lost = link.down.is_empty() && (link.is_closed || link.life != life || !has_engine);
        for down in frames.iter().flat_map(|frame| Frames::read::<Down>(frame).unwrap()) {
            if let Some(News::Dismissed(reason)) = hand.proxy.hear(down) {
                assert!(self.faults.clock_steps || self.faults.disasters, "{reason}");
                self.end_hand(index, at);
                return true;
            }
        }
        let id = hand.member.id;
        self.start_handlers(index, id);
        let hand = &mut self.members[index].hands[at];
        hand.gather();
        if is_lost {
            hand.lose_link();
        }
        self.collect_reports();
        self.carry_up(index, at, most) || is_lost || !frames.is_empty()
    }

    /// With the faults over. Returns whether anything happened.
    pub(super) fn settle_hands(&mut self, index: usize) -> bool {
        let mut is_busy = false;
        for at in (0..self.members[index].hands.len()).rev() {
            self.wake_hand(index, at);
            if self.members[index].hands[at].proxy.is_retiring {
                self.stop_hand(index, at);
            } else {
                is_busy |= self.turn_hand(index, at, usize::MAX);
            }
        }
        is_busy
    }
}
