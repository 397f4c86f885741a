//! Holding the heads of peers that name this node as their witness.
//!
//! A known peer's head is kept in a register. Anyone can make a key, so a stranger's stays in memory.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_proto::history::{Fact, History};
use sealwire_proto::record::Event;
use sealwire_proto::session::Witnessed;
use sealwire_proto::{Head, Identity, Time};

use super::command::SessionId;
use super::{Result, Writer};

/// A register's name is this, and then the peer's identity.
const REGISTER_PREFIX: &str = "sealwire.witness/";
/// About a megabyte.
const STRANGERS_MAX: usize = 4096;

/// It outlives a writer whose log is opened again.
#[derive(Clone, Default)]
pub struct Witnessing {
    /// The peers that the settings name.
    pub named: BTreeSet<Identity>,
    strangers: BTreeMap<Identity, Head>,
}

pub fn is_register(name: &str) -> bool {
    name.starts_with(REGISTER_PREFIX)
}

fn register_name(peer: &Identity) -> String {
    format!("{REGISTER_PREFIX}{peer}")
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

impl Writer {
    /// Keeps `offered` if it is newer, and tells `peer` what this node holds once that is durable.
    /// Only `peer` is ever shown its head, and it checks the signature then.
    pub fn witness(&mut self, peer: Identity, session: SessionId, offered: Option<Head>) -> Result {
        if !self.answering.has_session(session) {
            return Ok(());
        }
        let is_named = self.setup.witnessing.named.contains(&peer);
        let is_logged = self.knows(&peer) || (is_named && !self.ledger.policy().has_revoked(&peer));
        let remembered = self.setup.witnessing.strangers.get(&peer).copied();
        let mut kept = remembered.or(self.registered_head(peer)?);
        let is_newer =
            |head: &Head| kept.is_none_or(|it| it.log != head.log || it.size < head.size);
        let newer = offered.filter(is_newer);
        kept = newer.or(kept);

        let strangers = &mut self.setup.witnessing.strangers;
        match newer.or(remembered) {
            Some(head) if is_logged => {
                strangers.remove(&peer);
                let (name, value) = (register_name(&peer), register_value(&head));
                self.record(Event::Set { name, value, expires: Time::NEVER });
            }
            Some(head) => {
                if remembered.is_none() && strangers.len() == STRANGERS_MAX {
                    strangers.pop_first();
                }
                strangers.insert(peer, head);
            }
            None => {}
        }
        let receipted = self.ledger.peer(&peer).and_then(|peer| peer.head);
        let answer = Witnessed { heads: kept.into_iter().chain(receipted).collect(), is_logged };
        self.after_commit(move |writer| {
            writer.answering.say(session, answer.to_answer(), Vec::new());
            Ok(())
        });
        Ok(())
    }

    fn registered_head(&self, peer: Identity) -> Result<Option<Head>> {
        let Some(number) = self.log.latest(Fact::register(&register_name(&peer)))? else {
            return Ok(None);
        };
        Ok(match self.log.entry(number)?.event() {
            Event::Set { value, .. } => parse_register(peer, value),
            _ => None,
        })
    }
}
