//! Making a burst: from envelopes that have no numbers to one seal over them all.

use foldhash::HashMap;

use super::{Burst, Route, digests};
use crate::cbor::{Malformed, Reader, Wire, put_array};
use crate::envelope::{Envelope, Extras, Kind, Scope};
use crate::grant::Chain;
use crate::grant::bundle::{Bundle, LoneChain};
use crate::limits::{BURST_ENVELOPES_MAX, BURST_FILL_BYTES};
use crate::payload::{Section, Slot};
use crate::seal::{Seal, Statements};
use crate::{Keypair, Time, merkle};

/// An envelope that has no number or seal yet.
#[derive(Clone, Debug)]
pub struct Unsealed {
    pub scope: Scope,
    pub kind: Kind,
    pub deadline: Time,
    pub slot: Slot,
    pub extras: Option<Box<Extras>>,
    /// The chains that the extras name.
    pub attached: Vec<Chain>,
}

impl Unsealed {
    pub fn new(scope: Scope, kind: Kind, deadline: Time, slot: Slot) -> Self {
        Self { scope, kind, deadline, slot, extras: None, attached: Vec::new() }
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub fn delegate(&mut self, chain: &Chain) {
        self.extras_mut().grants.push(chain.digest());
        self.attached.push(chain.clone());
    }

    pub fn attach_approval(&mut self, approval: &Chain) {
        self.extras_mut().approvals.push(approval.digest());
        self.attached.push(approval.clone());
    }

    /// At least as many bytes as its chains take in a burst.
    pub fn grants_size(&self) -> usize {
        let mut bundle = Bundle::default();
        self.scope.chain.iter().chain(&self.attached).for_each(|chain| bundle.add(chain));
        bundle.size()
    }
}

/// For handing it to the process that has the log. No peer ever sees this form.
impl Wire for Unsealed {
    fn put(&self, out: &mut Vec<u8>) {
        put_array(out, 8);
        self.scope.task.put(out);
        self.scope.capability.put(out);
        self.scope.chain.clone().map(LoneChain).put(out);
        self.kind.put(out);
        self.deadline.put(out);
        self.slot.put(out);
        self.extras.put(out);
        Vec::from_iter(self.attached.iter().cloned().map(LoneChain)).put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(8)?;
        let scope = Scope {
            task: reader.read()?,
            capability: reader.read()?,
            chain: reader.read::<Option<LoneChain>>()?.map(|chain| chain.0),
        };
        Ok(Self {
            scope,
            kind: reader.read()?,
            deadline: reader.read()?,
            slot: reader.read()?,
            extras: reader.read()?,
            attached: reader.read::<Vec<LoneChain>>()?.into_iter().map(|chain| chain.0).collect(),
        })
    }
}

/// Gathers envelopes for one seal.
#[derive(Default)]
pub struct BurstBuilder {
    scopes: Vec<Scope>,
    scope_places: HashMap<Scope, u16>,
    envelopes: Vec<(u16, Envelope)>,
    slots: Vec<Slot>,
    grants: Bundle,
    payload_bytes: usize,
}

impl BurstBuilder {
    pub fn count(&self) -> usize {
        self.envelopes.len()
    }

    pub fn is_full(&self) -> bool {
        self.count() >= BURST_ENVELOPES_MAX
            || self.payload_bytes + self.grants.size() >= BURST_FILL_BYTES
    }

    pub fn push(&mut self, unsealed: Unsealed) {
        let Unsealed { scope, kind, deadline, slot, extras, attached } = unsealed;
        let place = match self.envelopes.last() {
            Some(&(last, _)) if self.scopes[usize::from(last)] == scope => last,
            // Most chains that come once never come again, so only a second use is remembered.
            _ if scope.chain.as_ref().is_some_and(|chain| !self.grants.has(&chain.digest())) => {
                self.add_scope(scope)
            }
            _ => self.scope_places.get(&scope).copied().unwrap_or_else(|| {
                self.scope_places.insert(scope.clone(), self.scopes.len() as u16);
                self.add_scope(scope)
            }),
        };
        attached.iter().for_each(|chain| self.grants.add(chain));
        let payload_type = slot.kind;
        let commitment = slot.commitment;
        self.envelopes.push((place, Envelope { kind, deadline, payload_type, commitment, extras }));
        self.payload_bytes += slot.size();
        self.slots.push(slot);
    }

    fn add_scope(&mut self, scope: Scope) -> u16 {
        scope.chain.iter().for_each(|chain| self.grants.add(chain));
        self.scopes.push(scope);
        self.scopes.len() as u16 - 1
    }

    /// Numbers the envelopes from `first_sequence` and signs them. There must be at least one.
    pub fn seal(self, key: &Keypair, route: Route, first_sequence: u64) -> Burst {
        let Self { scopes, envelopes, slots, grants, .. } = self;
        let digests = digests(&route, first_sequence, &scopes, &envelopes);
        let root = merkle::root(&digests);
        let seal = Seal::sign(key, Statements::Envelopes, digests.len() as u32, root);

        let mut out = Vec::with_capacity(1024 + 192 * scopes.len() + 64 * envelopes.len());
        put_array(&mut out, 6);
        route.put(&mut out);
        first_sequence.put(&mut out);
        grants.put(&mut out);
        put_array(&mut out, scopes.len());
        scopes.iter().for_each(|scope| scope.put(&mut out));
        envelopes.put(&mut out);
        seal.signature.put(&mut out);
        let bytes = out.into();
        let payloads = Section::join(slots);
        Burst { route, first_sequence, scopes, envelopes, digests, grants, seal, bytes, payloads }
    }
}
