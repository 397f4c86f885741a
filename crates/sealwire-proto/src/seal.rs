//! One signature over the Merkle root of a burst of statements.

use crate::identity::Signature;
use crate::{Digest, Identity, Keypair};

/// What a seal covers. Each kind has its own signing prefix, so none can pass for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statements {
    Envelopes,
    Grants,
}

/// A claim that `signer` signed a tree. [`Verifier`](crate::Verifier) says whether it is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seal {
    pub statements: Statements,
    pub signer: Identity,
    pub size: u32,
    pub root: Digest,
    pub signature: Signature,
}

impl Seal {
    pub(crate) fn sign(key: &Keypair, statements: Statements, size: u32, root: Digest) -> Self {
        let unsigned = Self::unsigned(key.identity(), statements, size, root);
        Self { signature: key.sign(&unsigned.message()), ..unsigned }
    }

    pub(crate) fn unsigned(
        signer: Identity,
        statements: Statements,
        size: u32,
        root: Digest,
    ) -> Self {
        Self { statements, signer, size, root, signature: [0; 64] }
    }

    pub(crate) fn message(&self) -> Vec<u8> {
        let prefix: &[u8] = match self.statements {
            Statements::Envelopes => b"sealwire envelopes 1\0",
            Statements::Grants => b"sealwire grants 1\0",
        };
        [prefix, &self.size.to_be_bytes(), &self.root.0].concat()
    }
}
