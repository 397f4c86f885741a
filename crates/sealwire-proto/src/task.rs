//! What names a piece of work.

use uuid::Uuid;

use crate::cbor::{Malformed, Reader, Wire};
use crate::{Digest, Identity, ParseError};

/// A task: the pair, so that nobody joins a task by guessing its UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    /// Who asked for it, as the grant chain proves.
    pub originator: Identity,
    /// Only unique together with the originator.
    pub uuid: Uuid,
}
crate::wire_struct!(TaskId { originator, uuid });

impl TaskId {
    /// The same originator and name always give the same task.
    pub fn named(originator: Identity, name: &str) -> Self {
        Self { originator, uuid: Self::uuid_of(name) }
    }

    /// The UUID that a task's name stands for. A name that is a UUID stands for itself.
    pub fn uuid_of(name: &str) -> Uuid {
        Uuid::try_parse(name).unwrap_or_else(|_| {
            let digest = Digest::of(&[b"sealwire task\0", name.as_bytes()]);
            uuid::Builder::from_custom_bytes(digest.first_half()).into_uuid()
        })
    }
}

impl Wire for Uuid {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.read().map(Self::from_bytes)
    }
}

/// An empty name or key is most likely a variable that was not set, and all such would be one.
pub fn check_name<'a>(what: &str, name: &'a str) -> Result<&'a str, ParseError> {
    if name.trim().is_empty() {
        return Err(ParseError(format!("{what} is empty; give it some text, or leave it out")));
    }
    Ok(name)
}
