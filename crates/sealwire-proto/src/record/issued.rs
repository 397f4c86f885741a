//! Where a node's authority went, which is where a revocation must go.

use super::{Entry, Event};
use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::envelope::Kind;
use crate::grant::bundle::Bundle;
use crate::grant::{Chain, Link};
use crate::limits::BURST_FILL_BYTES;
use crate::{Digest, Identity};

/// Chains that no `Sent` entry shows, or soon will not. Each was handed to its peer if that is its
/// holder, and otherwise used there.
#[derive(Clone, Debug, Default)]
pub struct Issued {
    grants: Bundle,
    chains: Vec<(Identity, Chain)>,
}

impl Issued {
    /// As many as it takes for each to stay within the limits of a bundle.
    pub fn split(chains: impl IntoIterator<Item = (Identity, Chain)>) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (peer, chain) in chains {
            let size = |issued: &Self| issued.grants.size() + 70 * issued.chains.len();
            if all.last().is_none_or(|last| size(last) >= BURST_FILL_BYTES) {
                all.push(Self::default());
            }
            let last = all.last_mut().expect("there is one");
            last.grants.add(&chain);
            last.chains.push((peer, chain));
        }
        all
    }

    pub fn chains(&self) -> &[(Identity, Chain)] {
        &self.chains
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.grants.links()
    }
}

impl Wire for Issued {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 2);
        self.grants.put(out);
        put_array(out, self.chains.len());
        for (peer, chain) in &self.chains {
            (*peer, chain.digest()).put(out);
        }
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(2)?;
        let grants = Bundle::take(reader, None)?;
        let mut chains = Vec::new();
        for (peer, digest) in reader.read::<Vec<(Identity, Digest)>>()? {
            chains.push((peer, grants.get(&digest)?.clone()));
        }
        Ok(Self { grants, chains })
    }
}

/// A chain that left a node.
#[derive(Clone, Copy)]
pub struct Outflow<'a> {
    pub peer: Identity,
    pub chain: &'a Chain,
    /// The index of the request that used it, in a `Sent` entry.
    pub request: Option<usize>,
}

impl Outflow<'_> {
    /// Whether its peer holds it, and did not only see it used.
    pub fn is_handed_over(&self) -> bool {
        self.chain.terms().holder == self.peer
    }
}

impl Entry {
    /// Yields each chain that this entry shows to have left the node.
    pub fn each_outflow<'a>(&'a self, mut each: impl FnMut(Outflow<'a>)) {
        match self.event() {
            Event::Issued(issued) => {
                for (peer, chain) in &issued.chains {
                    each(Outflow { peer: *peer, chain, request: None });
                }
            }
            Event::Sent(sent) if sent.burst.grants().next().is_some() => {
                let peer = sent.burst.route.receiver;
                for message in sent.burst.messages() {
                    if let (Kind::Request { .. }, Some(chain)) =
                        (&message.envelope.kind, &message.scope.chain)
                    {
                        each(Outflow { peer, chain, request: Some(message.index) });
                    }
                    for chain in message.delegated() {
                        each(Outflow { peer, chain, request: None });
                    }
                }
            }
            _ => {}
        }
    }
}
