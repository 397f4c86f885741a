//! RFC 6962 trees over the statements under one seal.
//!
//! Grants under one seal travel in any subset, so a proof here covers several leaves at once: it is
//! the hashes of the largest subtrees that hold none of them, from left to right.

use crate::Digest;

pub(crate) const LEAF_PREFIX: &[u8] = &[0];

/// A statement's digest, which is also its leaf hash.
#[inline]
pub fn leaf_hash(body: &[u8]) -> Digest {
    Digest::of(&[LEAF_PREFIX, body])
}

#[inline]
pub fn node_hash(left: &Digest, right: &Digest) -> Digest {
    Digest::of(&[&[1], &left.0, &right.0])
}

/// The leaves in the left subtree of a tree of `size`, which is at least two.
fn left_size(size: u32) -> u32 {
    1 << (size - 1).ilog2()
}

pub fn root(leaves: &[Digest]) -> Digest {
    match leaves {
        [] => Digest::of(&[]),
        [leaf] => *leaf,
        _ => {
            let (left, right) = leaves.split_at(left_size(leaves.len() as u32) as usize);
            node_hash(&root(left), &root(right))
        }
    }
}

/// The part of a tree that some leaves and their proof reveal.
#[derive(Debug)]
pub struct Tree {
    size: u32,
    /// Children come before their parent, so the root is last.
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Node {
    hash: Digest,
    children: Option<(u32, u32)>,
}

impl Tree {
    /// Rebuilds a tree from leaves in rising order of index. `None` unless the proof fits exactly.
    pub fn new(size: u32, leaves: &[(u32, Digest)], proof: &[Digest]) -> Option<Self> {
        let rising = leaves.is_sorted_by(|a, b| a.0 < b.0);
        if !rising || leaves.last()?.0 >= size {
            return None;
        }
        let mut tree = Self { size, nodes: Vec::with_capacity(2 * (leaves.len() + proof.len())) };
        let mut proof = proof.iter();
        tree.grow(0, size, leaves, &mut proof)?;
        proof.next().is_none().then_some(tree)
    }

    fn grow(
        &mut self,
        start: u32,
        size: u32,
        leaves: &[(u32, Digest)],
        proof: &mut std::slice::Iter<'_, Digest>,
    ) -> Option<u32> {
        let node = match leaves {
            [] => Node { hash: *proof.next()?, children: None },
            [(_, hash)] if size == 1 => Node { hash: *hash, children: None },
            _ => {
                let half = left_size(size);
                let split = leaves.partition_point(|(index, _)| *index < start + half);
                let left = self.grow(start, half, &leaves[..split], proof)?;
                let right = self.grow(start + half, size - half, &leaves[split..], proof)?;
                let hash = node_hash(&self.node(left).hash, &self.node(right).hash);
                Node { hash, children: Some((left, right)) }
            }
        };
        self.nodes.push(node);
        Some(self.top())
    }

    fn node(&self, index: u32) -> &Node {
        &self.nodes[index as usize]
    }

    fn top(&self) -> u32 {
        self.nodes.len() as u32 - 1
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn root(&self) -> Digest {
        self.node(self.top()).hash
    }

    /// The proof for `indices`, which rise and are among the leaves that built this tree.
    pub fn prove(&self, indices: &[u32]) -> Vec<Digest> {
        let mut proof = Vec::new();
        self.collect(self.top(), 0, self.size, indices, &mut proof);
        proof
    }

    fn collect(&self, node: u32, start: u32, size: u32, indices: &[u32], proof: &mut Vec<Digest>) {
        let node = self.node(node);
        if indices.is_empty() {
            proof.push(node.hash);
        } else if let Some((left, right)) = node.children {
            let half = left_size(size);
            let split = indices.partition_point(|index| *index < start + half);
            self.collect(left, start, half, &indices[..split], proof);
            self.collect(right, start + half, size - half, &indices[split..], proof);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subset_proves_the_root_that_another_implementation_computes() {
        let mut other =
            ct_merkle::mem_backed_tree::MemoryBackedTree::<sha2::Sha256, Vec<u8>>::new();
        let mut leaves = Vec::new();
        for size in 1..=9u32 {
            other.push(vec![size as u8]);
            leaves.push((size - 1, leaf_hash(&[size as u8])));
            let hashes: Vec<_> = leaves.iter().map(|leaf| leaf.1).collect();
            assert_eq!(root(&hashes).0[..], other.root().as_bytes()[..]);

            let whole = Tree::new(size, &leaves, &[]).unwrap();
            for mask in 1..1u32 << size {
                let some: Vec<_> =
                    leaves.iter().filter(|l| mask >> l.0 & 1 == 1).copied().collect();
                let indices: Vec<_> = some.iter().map(|leaf| leaf.0).collect();
                let mut proof = whole.prove(&indices);
                let part = Tree::new(size, &some, &proof).unwrap();
                assert_eq!(part.root(), root(&hashes));
                assert_eq!(part.prove(&indices[..1]), whole.prove(&indices[..1]));
                proof.push(Digest::default());
                assert!(Tree::new(size, &some, &proof).is_none());
            }
        }
    }
}
