//! SHA-256 digests.

use sha2::{Digest as _, Sha256};

/// A SHA-256 digest, written in hexadecimal. A statement's digest is its identity.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);
crate::wire_struct!(Digest);
crate::text::hex_text!(Digest, "a digest");

impl Digest {
    /// The digest of `parts` joined together.
    #[inline]
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finalize().into())
    }

    pub(crate) fn first_half(&self) -> [u8; 16] {
        std::array::from_fn(|index| self.0[index])
    }
}
