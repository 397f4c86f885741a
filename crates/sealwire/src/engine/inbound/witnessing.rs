//! Holding the heads of peers that name this node as their witness.
//!
//! A known peer's head is kept in a register. Anyone can make a key, so a stranger's stays in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::Inbound;
use crate::engine::Result;
use crate::engine::core::{Core, Deferred, WITNESS_REGISTERS};
use crate::engine::session::SessionId;
use sealwire_proto::record::Event;
use sealwire_proto::session::Witnessed;
use sealwire_proto::{Head, Identity, Time};

/// About a megabyte.
const STRANGERS_MAX: usize = 4096;

/// It outlives an engine whose log is opened again.
#[derive(Clone, Default)]
pub struct Witnessing {
    /// The peers that the settings name.
    pub named: BTreeSet<Identity>,
    strangers: BTreeMap<Identity, Head>,
}

fn register_name(peer: &Identity) -> String {
    format!("{WITNESS_REGISTERS}{peer}")
}

/// A signed note would be too long for a register.
fn register_value(head: &Head) -> String {
    format!("{} {} {} {}", head.log, head.size, head.root, hex::encode(head.signature))
}

fn parse_register(owner: Identity, value: &str) -> Option<Head> {
    let mut words = value.split(' ');
    Some(Head {
        owner,
        log: words.next()?.parse().ok()?,
        size: words.next()?.parse().ok()?,
        root: words.next()?.parse().ok()?,
        signature: hex::decode(words.next()?).ok()?.try_into().ok()?,
    })
}

impl Inbound {
    /// Keeps `offered` if it is newer, and tells `peer` what this node holds once that is durable.
    /// Only `peer` is ever shown its head, and it checks the signature then.
    pub fn witness(
        &mut self,
        core: &mut Core,
        peer: Identity,
        session: SessionId,
        offered: Option<Head>,
    ) -> Result {
        if !self.has_session(session) {
            return Ok(());
        }
        let is_named = core.setup.witnessing.named.contains(&peer);
        let is_logged = core.knows(&peer) || (is_named && !core.has_revoked(&peer));
        let registered =
            core.register(&register_name(&peer))?.and_then(|it| parse_register(peer, &it));
        let remembered = core.setup.witnessing.strangers.get(&peer).copied();
        let mut kept = remembered.or(registered);
        let is_newer =
            |head: &Head| kept.is_none_or(|it| it.log != head.log || it.size < head.size);
        let newer = offered.filter(is_newer);
        kept = newer.or(kept);

        let strangers = &mut core.setup.witnessing.strangers;
        match newer.or(remembered) {
            Some(head) if is_logged => {
                strangers.remove(&peer);
                let name = register_name(&peer);
                let value = register_value(&head);
                core.record(Event::Set { name, value, expires: Time::NEVER });
            }
            Some(head) => {
                if remembered.is_none() && strangers.len() == STRANGERS_MAX {
                    strangers.pop_first();
                }
                strangers.insert(peer, head);
            }
            None => {}
        }
        let receipted = core.ledger.peer(&peer).and_then(|peer| peer.head);
        let answer = Witnessed { heads: kept.into_iter().chain(receipted).collect(), is_logged };
        core.defer(Deferred::Say(session, answer.to_answer()));
        Ok(())
    }
}
