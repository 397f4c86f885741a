//! Text that a node keeps for its own operator: a task's name, or why a handler failed.
//!
//! Each text is stored as a payload is, so it can be erased. No envelope carries it.

use bytes::Bytes;

use crate::cbor::{Malformed, Reader, Wire};
use crate::limits::{BURST_ENVELOPES_MAX, NOTE_BYTES_MAX};
use crate::payload::{PayloadRef, PayloadType, Salt, Section, Slot};
use crate::{Digest, Position, TaskId, Time, wire_struct};

/// The tag of [`Event::Noted`](super::Event::Noted).
const NOTED: u64 = 43;

/// What a text is about.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    pub task: TaskId,
    /// The received request whose handler failed. With none, the text is the task's name.
    pub request: Option<Position>,
    commitment: Digest,
}
wire_struct!(Note { task, request, commitment });

#[derive(Debug)]
pub struct Notes {
    notes: Vec<Note>,
    pub(super) texts: Section,
}

/// `text`, without its middle if it is over [`NOTE_BYTES_MAX`]. A traceback has its point at the end.
pub fn abridged(mut text: String) -> String {
    const GAP: &str = "\n[…]\n";
    if text.len() > NOTE_BYTES_MAX {
        let start = text.floor_char_boundary(NOTE_BYTES_MAX / 4);
        let end = text.ceil_char_boundary(text.len() - (NOTE_BYTES_MAX - start - GAP.len()));
        text.replace_range(start..end, GAP);
        text.shrink_to_fit();
    }
    text
}

/// The payload section of the entry with this `encoding`, as a peer may have it. A traceback can hold
/// the host's own secrets, which no grant for a log's payloads covers.
pub fn without_tracebacks(encoding: &Bytes, payloads: Bytes) -> Result<Bytes, Malformed> {
    let mut reader = Reader::new(encoding);
    reader.fields(2)?;
    reader.read::<Time>()?;
    if reader.variant()?.0 != NOTED {
        return Ok(payloads);
    }
    let mut notes: Notes = reader.read()?;
    notes.set_texts(payloads)?;
    Ok(notes.texts.erased(|index| notes.notes[index].request.is_some()).into())
}

fn as_payload(text: &[u8]) -> PayloadRef<'_> {
    PayloadRef { kind: PayloadType::Bytes, data: text }
}

impl Notes {
    /// There must be at least one, and at most [`BURST_ENVELOPES_MAX`].
    pub fn new<'a>(
        all: impl IntoIterator<Item = (TaskId, Option<Position>, &'a str, Salt)>,
    ) -> Self {
        let (mut notes, mut slots) = (Vec::new(), Vec::new());
        for (task, request, text, salt) in all {
            let slot = Slot::new(as_payload(text.as_bytes()), &salt, &[]);
            notes.push(Note { task, request, commitment: slot.commitment });
            slots.push(slot);
        }
        Self { notes, texts: Section::join(slots) }
    }

    pub(super) fn set_texts(&mut self, section: Bytes) -> Result<(), Malformed> {
        self.texts = Section::parse(section, self.notes.len())?;
        Ok(())
    }

    /// Each with its text, unless that is gone. Its place here is its place in an `Erased` entry.
    pub fn iter(&self) -> impl Iterator<Item = (&Note, Option<&[u8]>)> {
        self.notes.iter().enumerate().map(|(at, note)| (note, self.texts.slot(at).map(|it| it.1)))
    }

    /// Whether each text that is still here matches its commitment.
    pub fn is_intact(&self) -> bool {
        self.notes.iter().enumerate().all(|(index, note)| {
            self.texts.slot(index).is_none_or(|(salts, text)| {
                as_payload(text).commitment(&salts[0]) == note.commitment
            })
        })
    }
}

/// Without the texts.
impl Wire for Notes {
    fn put(&self, out: &mut Vec<u8>) {
        self.notes.put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let notes: Vec<Note> = reader.list(BURST_ENVELOPES_MAX)?;
        if notes.is_empty() {
            return Err(Malformed("an entry of notes has none"));
        }
        Ok(Self { notes, texts: Section::default() })
    }
}
