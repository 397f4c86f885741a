//! A member's commands and queries, until each is answered.

use std::collections::BTreeMap;

use sealwire_log::LogError;
use sealwire_proto::{Identity, Time};

use super::Link;
use crate::Peer;
use crate::engine::link::Up;
use crate::engine::output::{Output, Responder};
use crate::engine::{Command, Input};
use crate::model::limits::HOLDER_WAIT;

#[derive(Default)]
pub struct Asks {
    open: BTreeMap<u64, Open>,
    /// The peers that it has asked to stay connected to. No log keeps that.
    pinned: BTreeMap<Identity, Peer>,
    next: u64,
}

struct Open {
    asked: Up,
    responder: Responder,
    /// From when it has waited for a link.
    since: Time,
}

impl Asks {
    pub fn add(
        &mut self,
        link: &mut Link,
        asked: impl FnOnce(u64) -> Up,
        responder: Responder,
        now: Time,
    ) {
        self.next += 1;
        let asked = asked(self.next);
        if let Up::Command { command, .. } = &asked
            && let Command::Connect(peer) = &**command
        {
            self.pinned.insert(peer.identity(), peer.clone());
        }
        link.say(&asked);
        self.open.insert(self.next, Open { asked, responder, since: now });
    }

    pub fn answer(&mut self, id: u64, output: Output) {
        if let Some(open) = self.open.remove(&id) {
            open.responder.send(output);
        }
    }

    pub fn lose_link(&mut self, now: Time) {
        let is_unsure = |_: &u64, open: &mut Open| {
            open.since = now;
            matches!(&open.asked, Up::Command { command, .. } if !command.may_repeat())
        };
        for (_, open) in self.open.extract_if(.., is_unsure) {
            let cause = "the process that had this node's log ended before it answered, so this may \
                have been done or not";
            open.responder.send(LogError::elsewhere(cause).into());
        }
    }

    pub fn sweep(&mut self, were_said: bool, now: Time) {
        let cause = match were_said {
            true => "the process that has this node's log does not answer, and may yet do this",
            false => "no process has this node's log open",
        };
        for (_, open) in self.open.extract_if(.., |_, open| open.since + HOLDER_WAIT <= now) {
            open.responder.send(LogError::elsewhere(cause).into());
        }
    }

    fn pins(&self) -> impl Iterator<Item = Box<Command>> {
        self.pinned.values().map(|peer| Box::new(Command::Connect(peer.clone())))
    }

    pub fn say_again(&self, link: &mut Link) {
        self.pins().for_each(|command| _ = link.say(&Up::Command { id: 0, command }));
        self.open.values().for_each(|open| _ = link.say(&open.asked));
    }

    pub fn into_inputs(self) -> Vec<Input> {
        let pin = |command| Input::Command(command, Responder::new().0);
        let mut inputs = Vec::from_iter(self.pins().map(pin));
        inputs.extend(self.open.into_values().filter_map(|open| match open.asked {
            Up::Command { command, .. } => Some(Input::Command(command, open.responder)),
            Up::Query { query, .. } => Some(Input::Query(query, open.responder)),
            _ => None,
        }));
        inputs
    }
}
