//! Signature checks, and the little that may be remembered about them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ed25519_dalek::VerifyingKey;

use crate::cache::Cache;
use crate::grant::{Body, Link};
use crate::identity::Signature;
use crate::seal::Seal;
use crate::{Digest, Identity};

/// Of each cache. Some 25,000 grants stay in one without being moved, and twice as many are found.
const CACHE_BYTES: usize = 16 << 20;

/// What a regex or glob may hold once it is compiled, roughly. Most hold far less.
const MATCHER_BYTES: usize = 128 << 10;

/// Checks signatures strictly. It remembers valid keys, valid seals on grants, and parsed grants.
/// Expiry, revocation, counts and constraints are never remembered: each message is judged anew.
pub struct Verifier {
    keys: Mutex<Cache<Identity, VerifyingKey>>,
    seals: Mutex<Cache<Seal, ()>>,
    bodies: Mutex<Cache<Digest, Arc<Body>>>,
}

impl Default for Verifier {
    fn default() -> Self {
        Self {
            keys: Cache::new(CACHE_BYTES).into(),
            seals: Cache::new(CACHE_BYTES).into(),
            bodies: Cache::new(CACHE_BYTES).into(),
        }
    }
}

impl Verifier {
    /// `verify_strict` and never a batch, so that a node and an auditor cannot disagree.
    pub fn is_signed(&self, signer: &Identity, message: &[u8], signature: &Signature) -> bool {
        let known = lock(&self.keys).get(signer);
        let key = known.or_else(|| {
            signer.verifying_key().inspect(|key| lock(&self.keys).insert(*signer, *key, 1024))
        });
        key.is_some_and(|key| key.verify_strict(message, &signature.into()).is_ok())
    }

    /// Forgets the keys and grants that have not been used since the last call.
    pub fn forget_unused(&self) {
        lock(&self.keys).age();
        lock(&self.seals).age();
        lock(&self.bodies).age();
    }

    pub fn is_sealed(&self, seal: &Seal) -> bool {
        self.is_signed(&seal.signer, &seal.message(), &seal.signature)
    }

    /// Whether every one of `links` bears its issuer's seal.
    pub fn are_sealed<'a>(&self, links: impl IntoIterator<Item = &'a Link>) -> bool {
        let mut last = None;
        links.into_iter().all(|link| {
            let seal = link.seal();
            if last.replace(seal) == Some(seal) || lock(&self.seals).get(seal).is_some() {
                return true;
            }
            let valid = self.is_sealed(seal);
            if valid {
                lock(&self.seals).insert(*seal, (), 320);
            }
            valid
        })
    }

    /// The parsed form of a grant's body, shared so that its regexes compile once.
    pub(crate) fn body<E>(
        &self,
        digest: Digest,
        parse: impl FnOnce() -> Result<Arc<Body>, E>,
    ) -> Result<Arc<Body>, E> {
        if let Some(body) = lock(&self.bodies).get(&digest) {
            return Ok(body);
        }
        let body = parse()?;
        if body.terms.rules.iter().any(|rule| rule.uses != Some(1)) {
            let bytes = body.bytes.len() + MATCHER_BYTES * body.terms.matchers();
            lock(&self.bodies).insert(digest, body.clone(), bytes);
        }
        Ok(body)
    }
}

fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
