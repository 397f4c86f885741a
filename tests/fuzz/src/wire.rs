//! Bursts with their grants and payloads, session frames, receipts, log entries and snapshots, all
//! through one ledger. Whatever needs a signature gets a valid one after it is mutated.

mod seeds;

use std::sync::Arc;

use bytes::Bytes;
use sealwire_log::Row;
use sealwire_log::internal::RowExt;
use sealwire_proto::admission::remaining;
use sealwire_proto::burst::{Burst, Message};
use sealwire_proto::cbor::{Wire, put_array};
use sealwire_proto::endings::Endings;
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Terms;
use sealwire_proto::history::replies_after;
use sealwire_proto::internal::{GrantExt, HeadExt};
use sealwire_proto::ledger::{Ledger, Recheck};
use sealwire_proto::merkle::{self, Tree};
use sealwire_proto::receipt::{Leaf, Receipt};
use sealwire_proto::record::{Entry, Event, Logged, Sent};
use sealwire_proto::seal::Statements;
use sealwire_proto::session::{Answer, Hello, Question};
use sealwire_proto::{Code, Digest, Head, Identity, Position, Time};

use crate::canonical;
use crate::node::{Frame, Node, Who, seal_message};
use crate::script::{self, Words};
pub use seeds::seeds;
pub(crate) use seeds::{entries_of_members, story, version_2};

/// The kinds of record.
mod kind {
    /// The next burst's payload: its type, salt and data. Its commitment becomes a word.
    pub const PAYLOAD: u8 = b'p';
    /// The terms of one of the next burst's grants. Its digest becomes a word.
    pub const GRANT: u8 = b'g';
    /// The next burst's route and first number.
    pub const ROUTE: u8 = b'r';
    /// The carrier, then the scopes and envelopes. Their digests and their root become words.
    pub const BURST: u8 = b'b';
    /// A payload section as it is, for the next record.
    pub const SECTION: u8 = b's';
    /// The carrier, then a whole burst, of which only the envelopes are sealed afresh.
    pub const WHOLE_BURST: u8 = b'w';
    pub const HELLO: u8 = b'h';
    pub const QUESTION: u8 = b'q';
    pub const ANSWER: u8 = b'a';
    /// An entry, as a damaged or hostile log could hold it.
    pub const ENTRY: u8 = b'e';
    pub const SNAPSHOT: u8 = b'n';
    pub const TIME: u8 = b't';
}

/// Whether any envelope was admitted.
pub fn run(input: &[u8]) -> bool {
    let mut player = Player::new();
    for (kind, body) in script::records(input).take(64) {
        player.play(kind, &player.words.expand(body));
    }
    player.audit();
    player.has_admitted
}

struct Player {
    node: Node,
    words: Words,
    section: Vec<u8>,
    grants: Vec<Bytes>,
    route: Vec<u8>,
    has_admitted: bool,
    /// Whether the log holds an entry that no ledger decided, after which only panics count.
    is_forged: bool,
}

/// The owner of a key, or else someone whose signature will not pass for it.
fn owner(identity: Identity) -> Who {
    Who::ALL.into_iter().find(|who| who.id() == identity).unwrap_or(Who::Mallory)
}

impl Player {
    fn new() -> Self {
        let (section, grants, route, has_admitted, is_forged) = Default::default();
        let (node, words) = (Node::new(Who::Tools), Words::new());
        Self { node, words, section, grants, route, has_admitted, is_forged }
    }

    fn play(&mut self, kind: u8, body: &[u8]) -> Option<()> {
        let bytes = Bytes::copy_from_slice(body);
        match kind {
            kind::PAYLOAD => {
                let (kind, content) = body.split_first()?;
                let (salt, data) = content.split_at_checked(16)?;
                self.words.add(&Digest::of(&[salt, &[*kind], data]).0);
                self.section
                    .extend([&(content.len() as u32).to_be_bytes()[..], &[0, 1], content].concat());
            }
            kind::GRANT => {
                self.words.add(&merkle::leaf_hash(body).0);
                self.grants.push(bytes);
            }
            kind::ROUTE => self.route = body.into(),
            kind::BURST => {
                let (carrier, envelopes) = body.split_first()?;
                let parts = [
                    &[0x86][..],
                    &self.route.clone(),
                    &self.bundle(),
                    envelopes,
                    &[0; 64].encode(),
                ];
                self.deliver(*carrier, parts.concat());
            }
            kind::SECTION => self.section = body.into(),
            kind::WHOLE_BURST => self.deliver(*body.first()?, body[1..].into()),
            kind::HELLO => _ = canonical::<Hello>(body)?.held?.note(),
            kind::QUESTION => match canonical(body)? {
                Question::Offer(head) => drop(head.note()),
                Question::Endings(entry) => _ = Position::new(entry, 0),
            },
            kind::ANSWER => match canonical(body)? {
                Answer::Endings(endings) => self.hear_endings(*endings),
                Answer::Receipt(receipt) => self.hear(*receipt)?,
                other => drop(format!("{other:?}")),
            },
            kind::ENTRY => {
                let entry = Entry::decode(bytes, std::mem::take(&mut self.section).into()).ok()?;
                let recheck = self.node.ledger.recheck(&entry, &self.node.history);
                let follows = matches!(
                    entry.event(),
                    Event::Refunded { .. }
                        | Event::Revived { .. }
                        | Event::Forgotten(_)
                        | Event::Recalled(_)
                ) && matches!(recheck, Ok(Recheck::Follows));
                self.is_forged |= !follows && !is_a_nodes_choice(entry.event());
                self.node.apply(&entry);
            }
            kind::SNAPSHOT => {
                let ledger = Ledger::restore(&bytes, &self.node.history).ok()?;
                drop((ledger.snapshot(), ledger.decide_overdue(Time::NEVER)));
            }
            kind::TIME => self.node.now = canonical(body)?,
            _ => {}
        }
        Some(())
    }

    /// Seals each issuer's run of grants together with one that is not carried, so it needs a proof.
    fn bundle(&mut self) -> Vec<u8> {
        let issuer = |body: &Bytes| canonical::<Terms>(body).map(|terms| terms.issuer);
        let grants: Vec<_> = self.grants.drain(..).map(|body| (issuer(&body), body)).collect();
        let groups: Vec<_> = grants.chunk_by(|a, b| a.0 == b.0).collect();
        let mut out = Vec::new();
        put_array(&mut out, groups.len());
        for group in groups {
            let hashes = group.iter().map(|(_, body)| merkle::leaf_hash(body));
            let leaves: Vec<_> = (0..).zip(hashes.chain([Digest::default()])).collect();
            let tree = Tree::new(leaves.len() as u32, &leaves, &[]).unwrap();
            let signer = group[0].0.map_or(Who::Mallory, owner);
            put_array(&mut out, 4);
            signer.sign(&seal_message(Statements::Grants, tree.size(), tree.root())).put(&mut out);
            tree.size().put(&mut out);
            put_array(&mut out, group.len());
            let mut previous = &Bytes::new();
            for (leaf, (_, body)) in (0_u32..).zip(group) {
                let shared = previous.iter().zip(body).take_while(|(a, b)| a == b).count();
                put_array(&mut out, 3);
                out.extend(
                    [leaf.encode(), (shared as u32).encode(), body.slice(shared..).encode()]
                        .concat(),
                );
                previous = body;
            }
            tree.prove(&Vec::from_iter(0..group.len() as u32)).put(&mut out);
        }
        out
    }

    fn deliver(&mut self, carrier: u8, mut bytes: Vec<u8>) {
        let carrier = Who::ALL[usize::from(carrier) % Who::ALL.len()];
        if let Ok(burst) = Burst::decode(&bytes.clone().into()) {
            let seal = burst.seal();
            bytes.truncate(bytes.len() - seal.signature.len());
            bytes.extend(owner(seal.signer).sign(&seal_message(
                seal.statements,
                seal.size,
                seal.root,
            )));
            burst.digests().iter().chain([&seal.root]).for_each(|digest| self.words.add(&digest.0));
            if seal.signer == self.node.ledger.identity() {
                let about = vec![None; burst.count()];
                let burst = Burst::decode(&bytes.into()).unwrap();
                self.node.record(Event::Sent(Sent { burst, offered: true, about }.into()));
                return self.section.clear();
            }
        }
        let frame = Frame { burst: bytes, payloads: std::mem::take(&mut self.section) };
        if self.is_forged {
            return drop(
                self.node.try_decide(carrier, &frame).map(|event| self.node.record(event)),
            );
        }
        let entry = self.node.receive(carrier, &frame);
        let Event::Received(received) = entry.event() else { return };
        let admitted =
            |it: &Message<'_>| received.judgement.verdicts[it.index].code == Code::Admitted;
        for message in received.burst.messages().filter(admitted) {
            assert_eq!(received.burst.route.sender, carrier.id());
            assert_eq!(received.burst.route.receiver, Who::Tools.id());
            self.check_admitted(message);
            self.has_admitted = true;
        }
        if received.accepted().next().is_some() {
            let Event::Received(again) = self.node.decide(carrier, &frame) else { unreachable!() };
            assert!(again.accepted().next().is_none(), "it was accepted twice");
        }
    }

    /// The least that must be true of an admitted request, and what its handler may ask for.
    fn check_admitted(&self, message: Message<'_>) {
        let Kind::Request { .. } = message.envelope.kind else { return };
        let (chain, policy) = (message.scope.chain.as_ref().unwrap(), self.node.ledger.policy());
        let mut holder = chain.root();
        assert!(policy.trusts(&holder, None));
        for terms in chain.links().map(|link| link.terms()) {
            assert!(terms.issuer == holder && terms.expires > self.node.now && !terms.is_approval);
            let capability = &message.scope.capability;
            assert!(capability.needs_no_rule() || terms.rule_for(capability).is_some());
            holder = terms.holder;
        }
        assert_eq!(holder, message.burst.route.sender);
        assert_eq!(chain.terms().task, Some(message.scope.task));
        assert_eq!(policy.check_claim(message, self.node.now, &self.node.history).unwrap(), Ok(()));
        remaining(policy, &self.node.history, chain).unwrap();
        message.delegated_grants().for_each(|grant| grant.check_seals().unwrap());
    }

    /// Where the receipt proves its last entry, the head gets the root that this leads to.
    fn hear(&mut self, mut receipt: Receipt) -> Option<()> {
        let Head { owner: peer, log, size, mut root, .. } = receipt.head;
        if let Some(last) = receipt.bursts.last() {
            root = last
                .path
                .iter()
                .fold(last.leaf.hash(), |right, left| merkle::node_hash(left, &right));
        }
        receipt.head = Head::sign(owner(peer).key(), log, size, root);
        let is_first = receipt.bursts.is_empty();
        let receipt = receipt.verify(&peer, &self.node.verifier)?;
        let events = match is_first {
            true => self.node.ledger.decide_link(receipt),
            false => Vec::from_iter(
                self.node.ledger.decide_receipt(receipt, |root| self.node.sent(root)),
            ),
        };
        events.into_iter().for_each(|event| drop(self.node.record(event)));
        Some(())
    }

    /// They are signed afresh, and must not be news twice.
    fn hear_endings(&mut self, endings: Endings) {
        let endings = Endings::sign(owner(endings.receiver).key(), endings.bursts);
        let decide = |node: &Node| {
            let verified = endings.clone().verify(&endings.receiver, &node.verifier).unwrap();
            node.ledger.decide_endings(verified, &node.history).unwrap()
        };
        if let Some(event) = decide(&self.node) {
            self.node.record(event);
            assert!(self.is_forged || decide(&self.node).is_none(), "they were logged twice");
        }
    }

    /// Reads the log as a query would.
    fn audit(&mut self) {
        let Node { ledger, history, .. } = &mut self.node;
        ledger.handle_durable(ledger.size());
        while ledger.poll_effect().is_some() {}
        drop(ledger.decide_overdue(Time::NEVER));
        drop(ledger.decide_refund(history));
        drop((ledger.decide_silent(Time::NEVER), ledger.decide_losses_before(u64::MAX)));
        _ = (ledger.next_silence(ledger.time()), ledger.first_wanted(ledger.time()));
        Who::ALL.iter().for_each(|who| drop(ledger.decide_recall_peer(&who.id(), history)));
        for (number, entry) in (0..).zip(&history.entries) {
            assert_eq!(canonical::<Leaf>(&entry.leaf().encode()), Some(entry.leaf()));
            for row in <Row as RowExt>::of_entry(history, number, entry).unwrap() {
                serde_json::to_string(&row).unwrap();
                let position = row.position;
                let Some(logged) = Logged::new(position, Arc::clone(entry)) else { continue };
                replies_after(history, position, position, usize::MAX).unwrap();
                drop(ledger.decide_revival(&logged, history, ledger.time()));
            }
        }
        if !self.is_forged {
            self.node.restored();
        }
    }
}

/// Whether a node may log this at any time, and with any content.
fn is_a_nodes_choice(event: &Event) -> bool {
    matches!(
        event,
        Event::Trusted { .. }
            | Event::Listed { .. }
            | Event::Started { .. }
            | Event::ClockStepped { .. }
            | Event::Revoked { .. }
            | Event::Finished { .. }
            | Event::Claimed { .. }
            | Event::Released { .. }
            | Event::Joined(_)
            | Event::Left { .. }
            | Event::Assigned { .. }
            | Event::Called { .. }
            | Event::Lent { .. }
            | Event::Noted(_)
            | Event::Serves { .. }
            | Event::Erased { .. }
            | Event::Rules { .. }
            | Event::Restored { .. }
            | Event::Telling { .. }
            | Event::PassedOn { .. }
            | Event::Issued(_)
            | Event::Skipped(_)
    )
}
