//! The log's RFC 6962 tree, over hashes stored in the order that `tlog_tiles` numbers them.

use std::cell::Cell;

use sealwire_proto::{Digest, merkle};
use tlog_tiles::{Hash, HashReader};

use crate::error::{LogError, Result};

/// The tree of a log of `size` entries.
pub(crate) struct Tree<F> {
    size: u64,
    stored_hash: F,
    /// `tlog_tiles` cannot carry our error, so it waits here.
    failure: Cell<Option<LogError>>,
}

impl<F: Fn(u64) -> Result<[u8; 32]>> Tree<F> {
    pub fn new(size: u64, stored_hash: F) -> Self {
        Self { size, stored_hash, failure: Cell::new(None) }
    }

    pub fn root(&self, size: u64) -> Result<Digest> {
        self.compute(size, || tlog_tiles::tree_hash(size, self)).map(|root| Digest(root.0))
    }

    pub fn prove_inclusion(&self, entry: u64, size: u64) -> Result<Vec<Digest>> {
        if entry >= size {
            return Err(LogError::NoSuchEntry { entry, size });
        }
        self.compute(size, || tlog_tiles::prove_record(size, entry, self)).map(digests)
    }

    /// Every tree extends the empty one, so that proof is empty.
    pub fn prove_consistency(&self, old_size: u64, size: u64) -> Result<Vec<Digest>> {
        let prove = || match old_size {
            0 => Ok(Vec::new()),
            _ => tlog_tiles::prove_tree(size, old_size, self),
        };
        self.compute(size, prove).map(digests)
    }

    pub fn leaf(&self, entry: u64) -> Result<Digest> {
        (self.stored_hash)(tlog_tiles::stored_hash_index(0, entry)).map(Digest)
    }

    pub fn edge(&self) -> Result<Edge> {
        let numbers = tlog_tiles::sub_tree_index(0, self.size, Vec::new());
        let roots = numbers.into_iter().map(|number| (self.stored_hash)(number).map(Digest));
        Ok(Edge { size: self.size, roots: roots.collect::<Result<_>>()? })
    }

    fn compute<T>(
        &self,
        size: u64,
        run: impl FnOnce() -> Result<T, tlog_tiles::Error>,
    ) -> Result<T> {
        if size > self.size {
            return Err(LogError::NoSuchEntry { entry: size - 1, size: self.size });
        }
        let no_proof =
            || LogError::NoSuchProof(format!("a larger tree within one of {size} entries"));
        run().map_err(|_| self.failure.take().unwrap_or_else(no_proof))
    }
}

impl<F: Fn(u64) -> Result<[u8; 32]>> HashReader for Tree<F> {
    fn read_hashes(&self, numbers: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let hashes = numbers.iter().map(|&number| (self.stored_hash)(number).map(Hash));
        hashes.collect::<Result<_>>().map_err(|error| {
            self.failure.set(Some(error));
            tlog_tiles::Error::IndexesNotInTree
        })
    }
}

fn digests(hashes: Vec<Hash>) -> Vec<Digest> {
    hashes.into_iter().map(|hash| Digest(hash.0)).collect()
}

/// The roots of the complete subtrees, largest first: all that adding a leaf needs.
#[derive(Default)]
pub(crate) struct Edge {
    pub size: u64,
    roots: Vec<Digest>,
}
sealwire_proto::wire_struct!(Edge { size, roots });

impl Edge {
    pub fn is_whole(&self) -> bool {
        self.roots.len() == self.size.count_ones() as usize
    }

    /// Adds a leaf, and appends to `stored` its hash and those of the subtrees that it completes.
    pub fn push(&mut self, leaf: Digest, stored: &mut Vec<[u8; 32]>) {
        let mut hash = leaf;
        stored.push(hash.0);
        let joined = self.roots.len() - self.size.trailing_ones() as usize;
        for left in self.roots.drain(joined..).rev() {
            hash = merkle::node_hash(&left, &hash);
            stored.push(hash.0);
        }
        self.roots.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Option<Digest> {
        self.roots.iter().rev().copied().reduce(|right, left| merkle::node_hash(&left, &right))
    }
}
