//! How grants travel: each link once, grouped by seal, with one proof for each group. Within a group,
//! a body leaves out the bytes with which the one before it begins too.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::{Body, Chain, Link, SealedTree, Terms};
use crate::cbor::{Malformed, Reader, Wire, major, put_array, put_string};
use crate::limits::{
    BURST_BYTES_MAX, BURST_MATCHERS_MAX, CHAIN_LINKS_MAX, GRANT_BYTES_MAX, SEAL_GRANTS_MAX,
};
use crate::merkle::{LEAF_PREFIX, Tree};
use crate::seal::{Seal, Statements};
use crate::{Digest, Verifier};

pub(super) const TOO_LONG: Malformed = Malformed("a chain has too many links");
const MISSING: Malformed = Malformed("a grant is named but not carried");

/// A set of whole chains.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// Parents come before their children.
    links: Vec<Chain>,
    places: HashMap<Digest, usize>,
    size: usize,
    matchers: usize,
}

impl Bundle {
    pub fn add(&mut self, chain: &Chain) {
        if self.places.contains_key(&chain.digest()) {
            return;
        }
        if let Some(parent) = chain.parent() {
            self.add(parent);
        }
        // Room for a seal and a full proof, which links under one seal mostly share.
        self.size += chain.body.bytes.len() + 96 + 34 * (chain.seal().size.ilog2() as usize + 1);
        self.matchers += chain.terms().matchers();
        self.places.insert(chain.digest(), self.links.len());
        self.links.push(chain.clone());
    }

    pub(crate) fn has(&self, digest: &Digest) -> bool {
        self.places.contains_key(digest)
    }

    pub fn get(&self, digest: &Digest) -> Result<&Chain, Malformed> {
        self.places.get(digest).map(|&place| &self.links[place]).ok_or(MISSING)
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().map(|link| &**link)
    }

    /// At least as many bytes as the encoding takes. Matchers count too, so that a burst that keeps
    /// to its limit of size keeps to theirs.
    pub fn size(&self) -> usize {
        self.size + self.matchers * (BURST_BYTES_MAX / BURST_MATCHERS_MAX)
    }

    /// Checks that `named` are here, and that they account for every link: the envelopes' signer has
    /// signed for no other.
    pub(crate) fn check_named(&self, named: impl Iterator<Item = Digest>) -> Result<(), Malformed> {
        let mut is_named = vec![false; self.links.len()];
        for digest in named {
            for link in self.get(&digest)?.ancestry() {
                if std::mem::replace(&mut is_named[self.places[&link.digest()]], true) {
                    break;
                }
            }
        }
        if is_named.contains(&false) {
            Err(Malformed("a grant is carried but not named"))
        } else if self.matchers > BURST_MATCHERS_MAX {
            Err(Malformed("a burst has too many regexes and globs"))
        } else {
            Ok(())
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        // By tree and not by seal: two copies of one seal may each know another part of it.
        let mut groups: Vec<Vec<&Link>> = Vec::new();
        let mut places = HashMap::default();
        for link in self.links() {
            let place = *places.entry(Arc::as_ptr(&link.sealed)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(link);
        }
        put_array(out, groups.len());
        for mut group in groups {
            group.sort_unstable_by_key(|link| link.leaf);
            let sealed = &group[0].sealed;
            put_array(out, 4);
            sealed.seal.signature.put(out);
            sealed.seal.size.put(out);
            put_array(out, group.len());
            let mut previous: &[u8] = &[];
            for link in &group {
                let body = &link.body.bytes[..];
                let shared = shared_length(std::mem::replace(&mut previous, body), body);
                put_array(out, 3);
                link.leaf.put(out);
                (shared as u32).put(out);
                put_string(out, major::BYTES, &body[shared..]);
            }
            sealed.tree.prove(&group.iter().map(|link| link.leaf).collect::<Vec<_>>()).put(out);
        }
    }

    /// Reads and links the chains. It checks no seal; `parsed` only saves parsing a grant again.
    pub fn take(reader: &mut Reader<'_>, parsed: Option<&Verifier>) -> Result<Self, Malformed> {
        let mut loose = Vec::new();
        let mut bytes_left = BURST_BYTES_MAX;
        for _ in 0..reader.array()? {
            take_group(reader, parsed, &mut bytes_left, &mut loose)?;
        }
        let mut bundle = Self::default();
        bundle.places.reserve(loose.len());
        bundle.links.reserve(loose.len());
        // Each pass links at least one more generation.
        for _ in 0..CHAIN_LINKS_MAX {
            for grant in std::mem::take(&mut loose) {
                let parent = grant.body.terms.parent.map(|parent| bundle.get(&parent).cloned());
                match parent.transpose() {
                    _ if bundle.places.contains_key(&grant.body.digest) => {
                        return Err(Malformed("a grant is carried twice"));
                    }
                    Ok(parent) => {
                        bundle.add(&Link::new(grant.body, grant.sealed, grant.leaf, parent)?);
                    }
                    Err(_) => loose.push(grant),
                }
            }
        }
        if loose.is_empty() { Ok(bundle) } else { Err(MISSING) }
    }
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// A grant whose parent has not been found yet.
struct Loose {
    body: Arc<Body>,
    sealed: Arc<SealedTree>,
    leaf: u32,
}

fn take_group(
    reader: &mut Reader<'_>,
    parsed: Option<&Verifier>,
    bytes_left: &mut usize,
    loose: &mut Vec<Loose>,
) -> Result<(), Malformed> {
    const MISFIT: Malformed = Malformed("grants do not fit their seal");
    reader.fields(4)?;
    let (signature, size): (_, u32) = (reader.read()?, reader.read()?);
    let count = Some(reader.array()?).filter(|count| *count <= SEAL_GRANTS_MAX).ok_or(MISFIT)?;
    let mut leaves = Vec::with_capacity(count);
    let mut bodies = Vec::<Arc<Body>>::with_capacity(count);
    for _ in 0..count {
        reader.fields(3)?;
        let leaf = reader.read()?;
        let shared = reader.read::<u32>()? as usize;
        let rest = reader.bytes()?;
        let previous = bodies.last().map_or(&[][..], |body| &body.bytes);
        let (start, unshared) = previous.split_at_checked(shared).ok_or(MISFIT)?;
        if !rest.is_empty() && rest.first() == unshared.first() {
            return Err(Malformed("a grant shares less with the one before it than it could"));
        }
        // A few bytes can stand for a whole grant, so the limits count them as they are rebuilt.
        *bytes_left = (bytes_left.checked_sub(shared + rest.len()))
            .filter(|_| shared + rest.len() <= GRANT_BYTES_MAX)
            .ok_or(Malformed("a grant is too large, or all are together"))?;
        let digest = Digest::of(&[LEAF_PREFIX, start, rest]);
        let parse = || {
            let bytes = Bytes::from([start, rest].concat());
            Ok(Arc::new(Body { terms: Terms::decode(&bytes)?, bytes: bytes.into(), digest }))
        };
        let body = parsed.map_or_else(parse, |verifier| verifier.body(digest, parse))?;
        leaves.push((leaf, digest));
        bodies.push(body);
    }
    let tree = Tree::new(size, &leaves, &reader.list(SEAL_GRANTS_MAX)?);
    let tree = tree.filter(|_| size as usize <= SEAL_GRANTS_MAX).ok_or(MISFIT)?;
    let signer = bodies[0].terms.issuer;
    if bodies.iter().any(|body| body.terms.issuer != signer) {
        return Err(MISFIT);
    }
    let seal = Seal { statements: Statements::Grants, signer, size, root: tree.root(), signature };
    let sealed = Arc::new(SealedTree { seal, tree });
    let grants = bodies.into_iter().zip(leaves);
    loose.extend(grants.map(|(body, (leaf, _))| Loose { body, sealed: sealed.clone(), leaf }));
    Ok(())
}

/// One chain on its own: `[bundle, digest of the last link]`.
#[derive(Clone, Debug)]
pub struct LoneChain(pub Chain);

impl Wire for LoneChain {
    fn put(&self, out: &mut Vec<u8>) {
        let mut bundle = Bundle::default();
        bundle.add(&self.0);
        put_array(out, 2);
        bundle.put(out);
        self.0.digest().put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fields(2)?;
        Bundle::take(reader, None)?.get(&reader.read()?).cloned().map(Self)
    }
}
