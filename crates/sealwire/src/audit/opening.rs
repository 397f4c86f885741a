//! Checks an excerpt's proofs, and reads the envelopes out of it.

use std::collections::{BTreeMap, BTreeSet};

use sealwire_log::Direction;
use sealwire_proto::burst::Route;
use sealwire_proto::cbor::Wire;
use sealwire_proto::envelope::Envelope;
use sealwire_proto::grant::Chain;
use sealwire_proto::internal::{HeadExt, PayloadExt};
use sealwire_proto::member::Name;
use sealwire_proto::merkle::{Tree, leaf_hash};
use sealwire_proto::payload::PayloadType;
use sealwire_proto::receipt::Inclusion;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::seal::{Seal, Statements};
use sealwire_proto::{
    Capability, Code, Digest, Ending, Head, Payload, Position, TaskId, Time, Verdict, Verifier,
    wire_struct,
};

use super::excerpt::{Extract, Proofs, Shown};
use super::{MemberName, Sighting};

/// An envelope's signed header.
pub(super) struct Header {
    pub route: Route,
    pub scope: Scope,
    pub sequence: u64,
    pub envelope: Envelope,
}
wire_struct!(Header { route, scope, sequence, envelope });

pub(super) struct Scope {
    pub task: TaskId,
    pub capability: Capability,
    chain: Option<Digest>,
}
wire_struct!(Scope { task, capability, chain });

/// One envelope as one log has it.
pub(super) struct Opened {
    pub digest: Digest,
    pub header: Header,
    /// Whether its sender's seal is on it. If not, all that it says is only a claim.
    pub is_authentic: bool,
    pub chain: Option<Chain>,
    pub delegated: Vec<Chain>,
    pub approvals: Vec<Chain>,
    pub payload: Option<Payload>,
    pub sightings: Vec<Sighting>,
    /// For a received request that wants no reply.
    pub ending: Option<(Ending, Time)>,
}

pub(super) struct Opener<'a> {
    verifier: &'a Verifier,
    pub envelopes: Vec<Opened>,
    /// The first check that failed. What could be read is read all the same.
    pub flaw: Option<String>,
}

impl<'a> Opener<'a> {
    pub fn open(proofs: &Proofs, verifier: &'a Verifier) -> Self {
        let mut opener = Self { verifier, envelopes: Vec::new(), flaw: None };
        let head = &proofs.head;
        let is_signed = head.is_signed_by(&head.owner, verifier);
        opener.flaw = (!is_signed).then(|| match head.signature == [0; 64] {
            true => {
                "its last entries are under no signed head; run `sealwire log head` there".into()
            }
            false => "its head does not bear its owner's signature".into(),
        });
        let mut endings = BTreeMap::new();
        let mut members = BTreeMap::<Position, BTreeMap<u64, Name>>::new();
        for (inclusion, encoding) in &proofs.entries {
            let is_proven = opener.is_included(head, inclusion);
            let Some(encoding) = encoding else { continue };
            let entry = Entry::decode(encoding.clone(), Default::default()).ok();
            let entry = entry.filter(|it| it.burst().is_none() && it.leaf() == inclusion.leaf);
            opener.require(entry.is_some(), inclusion, "it is not what its leaf names");
            match entry.as_ref().filter(|_| is_proven).map(Entry::event) {
                Some(Event::Finished { requests }) => {
                    let time = inclusion.leaf.time;
                    endings.extend(requests.iter().map(|(at, ending)| (*at, (*ending, time))));
                }
                Some(Event::Assigned { member, requests } | Event::Called { member, requests }) => {
                    for at in requests {
                        members.entry(*at).or_default().insert(inclusion.entry, *member);
                    }
                }
                _ => {}
            }
        }
        for extract in &proofs.bursts {
            let first = opener.envelopes.len();
            let is_read = opener.open_burst(head, is_signed, extract).is_some();
            opener.require(is_read, &extract.inclusion, "its envelopes do not fit their burst");
            for opened in &mut opener.envelopes[first..] {
                let at: &Position = &opened.sightings[0].position;
                let is_receiver = opened.header.route.receiver == head.owner;
                opened.ending = endings.get(at).copied().filter(|_| is_receiver);
                let named = members.get(at).into_iter().flat_map(BTreeMap::values);
                opened.sightings[0].members =
                    named.map(|name| MemberName { id: name.id, key: name.key }).collect();
            }
        }
        opener
    }

    fn require(&mut self, holds: bool, at: &Inclusion, otherwise: &str) -> bool {
        if !holds {
            self.flaw.get_or_insert_with(|| format!("entry {}: {otherwise}", at.entry));
        }
        holds
    }

    fn is_included(&mut self, head: &Head, inclusion: &Inclusion) -> bool {
        let Inclusion { entry, leaf, path } = inclusion;
        let holds = head.includes(*entry, leaf.hash(), path);
        self.require(holds, inclusion, "it is not under the log's signed head")
    }

    fn open_burst(&mut self, head: &Head, is_signed: bool, extract: &Extract) -> Option<()> {
        let Extract { inclusion: at, size, signature, envelopes, proof, grants, receipt } = extract;
        let leaves: Vec<_> = envelopes.iter().map(|it| (it.index, leaf_hash(&it.header))).collect();
        let root = Tree::new(*size, &leaves, proof)?.root();
        let headers = envelopes.iter().map(|shown| Header::decode(&shown.header).ok());
        let headers = headers.collect::<Option<Vec<_>>>()?;
        let Route { sender, receiver, .. } = headers.first()?.route;
        let fits = |at: &Inclusion, is_received: bool| {
            let verdicts = if is_received { *size as usize } else { 0 };
            at.leaf.burst == Some(root) && at.leaf.verdicts.len() == verdicts
        };
        let is_received = !at.leaf.verdicts.is_empty();
        let is_whole = fits(at, is_received)
            && (is_received || sender == head.owner)
            && headers.iter().all(|it| (it.route.sender, it.route.receiver) == (sender, receiver))
            && receipt
                .iter()
                .all(|(head, at)| !is_received && head.owner == receiver && fits(at, true));
        is_whole.then_some(())?;

        let is_forged = at.leaf.verdicts.iter().any(|it| it.code == Code::BadSignature);
        let is_authentic = signature.is_some_and(|signature| {
            let statements = Statements::Envelopes;
            let size = *size;
            self.verifier.is_sealed(&Seal { statements, signer: sender, size, root, signature })
                && self.verifier.are_sealed(grants.0.links())
        });
        let is_as_judged = if is_forged { signature.is_none() } else { is_authentic };
        self.require(is_as_judged, at, "a seal is not valid");
        let mut places = vec![(head, at, self.is_included(head, at) && is_signed)];
        if let Some((head, inclusion)) = receipt {
            let is_signed = head.is_signed_by(&receiver, self.verifier);
            let is_proven = self.require(is_signed, at, "its receipt is not its receiver's");
            places.push((head, inclusion, self.is_included(head, inclusion) && is_proven));
        }

        let mut used = BTreeSet::new();
        for ((shown, header), (_, digest)) in envelopes.iter().zip(headers).zip(leaves) {
            let mut chains = |digests: &[Digest]| {
                let named = digests.iter().filter(|_| !is_forged);
                let chains = named.map(|it| grants.0.get(it).ok().cloned());
                let chains = chains.collect::<Option<Vec<_>>>()?;
                used.extend(chains.iter().flat_map(|it| it.ancestry()).map(|link| link.digest()));
                Some(chains)
            };
            let extras = header.envelope.extras();
            let chain = chains(header.scope.chain.as_slice())?.pop();
            let delegated = chains(&extras.grants)?;
            let approvals = chains(&extras.approvals)?;
            let payload = open_payload(shown, &header.envelope);
            let is_intact = payload.is_some() == shown.payload.is_some();
            self.require(is_intact, at, "a payload does not match its commitment");
            let sightings =
                places.iter().map(|place| sighting(*place, shown.index as usize)).collect();
            self.envelopes.push(Opened {
                digest,
                header,
                is_authentic,
                chain,
                delegated,
                approvals,
                payload,
                sightings,
                ending: None,
            });
        }
        (used.len() == grants.0.links().count()).then_some(())
    }
}

fn open_payload(shown: &Shown, envelope: &Envelope) -> Option<Payload> {
    let (salt, data) = shown.payload.clone()?;
    let payload = match envelope.payload_type {
        PayloadType::Bytes => Payload::bytes(data),
        PayloadType::Value => Payload::from_cbor(data).ok()?,
    };
    (payload.view().commitment(&salt) == envelope.commitment).then_some(payload)
}

fn sighting((head, at, is_proven): (&Head, &Inclusion, bool), index: usize) -> Sighting {
    let verdict = at.leaf.verdicts.get(index);
    Sighting {
        node: head.owner,
        log: head.log,
        position: Position(
            at.entry.saturating_mul(Position::new(1, 0).0).saturating_add(index as u64),
        ),
        time: at.leaf.time,
        direction: if verdict.is_some() { Direction::In } else { Direction::Out },
        verdict: verdict.map(|verdict| verdict.code),
        link: verdict.and_then(Verdict::link),
        field: verdict.and_then(Verdict::field).map(String::from),
        is_proven,
        members: Vec::new(),
        carrier: None,
        whole_verdict: verdict.cloned(),
    }
}
