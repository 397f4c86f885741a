//! What a peer's receipts and endings settle.

use sealwire_proto::endings::VerifiedEndings;
use sealwire_proto::receipt::VerifiedReceipt;
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Identity};

use super::window::{Traffic, Window, sent_of};
use super::{Outbound, OutboundEvent, Stage};
use crate::engine::Result;
use crate::engine::core::Core;
use crate::engine::session::{PEER_FORKED, SessionError};

impl Outbound {
    /// The first receipt of a session links it. Returns why the session must end, if it must.
    pub fn handle_receipt(
        &mut self,
        core: &mut Core,
        peer: Identity,
        receipt: VerifiedReceipt,
    ) -> Result<Option<SessionError>> {
        let channel = self.get(peer);
        let is_first = !channel.is_linked();
        let entry_of = |root: &_| channel.session.as_ref()?.window.entry_of(root);
        let events = if is_first {
            // Bursts gathered while the peer was away are sealed as never offered.
            self.seal_peer(core, peer);
            if core.ledger.is_new_log(receipt.head()) {
                core.recall_tellings_for(&peer)?;
            }
            core.ledger.decide_link(receipt)
        } else if let Some(event) = core.ledger.decide_receipt(receipt, entry_of) {
            self.get(peer).failures = 0;
            vec![event]
        } else {
            // Its next proof would start from a head that was not kept, so the session starts anew.
            return Ok(Some(SessionError::passing("it receipted nothing that was owed")));
        };
        for event in events {
            if matches!(event, Event::Forked { .. }) {
                tracing::error!(%peer, "a peer signed a head that does not extend its last one");
                core.record(event);
                return Ok(Some(SessionError::lasting(PEER_FORKED)));
            }
            if let Event::Receipted { receipt, settles } = &event {
                // What came again may have ended before this session began.
                for (burst, &sent) in receipt.bursts.iter().zip(settles) {
                    let is_retry = burst.leaf.verdicts.iter().all(|it| it.code == Code::Retry);
                    if is_retry && core.ledger.has_unended(&peer, sent) {
                        self.ask_endings(peer, [burst.entry]);
                    }
                }
            }
            self.record_settlement(core, peer, event)?;
        }
        if is_first {
            self.ask_endings(peer, core.ledger.unended_entries(&peer));
            self.send_revocations(core, Some(peer))?;
        }
        Ok(None)
    }

    fn ask_endings(&mut self, peer: Identity, entries: impl IntoIterator<Item = u64>) {
        if let Some(session) = &self.get(peer).session {
            entries.into_iter().for_each(|entry| _ = session.questions.send(entry));
        }
    }

    pub fn handle_endings(
        &mut self,
        core: &mut Core,
        peer: Identity,
        endings: VerifiedEndings,
    ) -> Result {
        if self.get(peer).is_linked()
            && let Some(event) = core.ledger.decide_endings(endings, &core.log)?
        {
            core.record(event);
        }
        Ok(())
    }

    /// Records an entry that may take bursts out of `peer`'s outbox, and returns their credit.
    pub fn record_settlement(&mut self, core: &mut Core, peer: Identity, event: Event) -> Result {
        let numbers = match &event {
            Event::Receipted { settles, .. } => settles.clone(),
            Event::Abandoned { bursts, .. } => bursts.iter().map(|&(number, _)| number).collect(),
            _ => Vec::new(),
        };
        let is_link = matches!(event, Event::Linked { .. });
        core.record(event);
        let channel = self.peers.entry(peer).or_default();
        for number in &numbers {
            channel.unstored.remove(number);
            if let Some(entry) = channel.session.as_mut().and_then(|it| it.window.release(*number))
            {
                channel.flows.release(sent_of(&entry), core.now);
                self.large_replies.release(sent_of(&entry), core.now);
            }
        }
        if let Some(session) = &mut channel.session {
            if is_link {
                let bursts =
                    core.ledger.peer(&peer).into_iter().flat_map(|it| it.unreceipted.iter());
                session.window = Window::new(bursts);
                session.stage = Stage::Linked;
                channel.last_error = None;
                channel.absence = None;
            } else if Traffic::ALL.into_iter().any(|traffic| session.window.has_stored(traffic)) {
                self.resending.insert(peer);
            }
        }
        self.events.push_back(OutboundEvent::Settled(peer));
        for number in numbers {
            self.release_controls(core, peer, number)?;
        }
        self.unblock(core, peer)
    }

    /// Whether a peer that can be reached has yet to receipt something.
    pub fn awaits_receipts(&self, core: &Core) -> bool {
        self.peers.iter().any(|(identity, channel)| {
            let owes = core.ledger.peer(identity).is_some_and(|peer| !peer.unreceipted.is_empty());
            owes && channel.session.is_some() && channel.last_error.is_none()
        })
    }
}
