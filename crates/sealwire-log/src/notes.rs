//! Reads what a node has noted for its operator: tasks' names, and why handlers failed.

use sealwire_proto::cache::Cache;
use sealwire_proto::record::{Entry, Event, Note};
use sealwire_proto::{Position, TaskId};
use uuid::Uuid;

use crate::error::Result;
use crate::reader::Reader;
use crate::topic::Topic;

/// The tasks whose names, or lack of one, are remembered.
const CACHED_NAMES: usize = 20_000;

fn texts(entry: &Entry) -> impl Iterator<Item = (&Note, &str)> {
    let notes = if let Event::Noted(notes) = entry.event() { Some(notes) } else { None };
    let notes = notes.into_iter().flat_map(|notes| notes.iter());
    notes.filter_map(|(note, text)| Some((note, str::from_utf8(text?).ok()?)))
}

impl Reader {
    /// The entries with a note of this topic that are not archived, the latest first.
    pub(crate) fn noted(&self, topic: Topic<'_>) -> Result<impl Iterator<Item = u64> + use<>> {
        Ok(self.postings_from(topic.fact(), self.first_kept(), usize::MAX)?.into_iter().rev())
    }

    /// Why the handler of `request` last failed.
    pub(crate) fn traceback(&self, request: Position) -> Result<Option<String>> {
        let Some(number) = self.noted(Topic::Traceback(request))?.next() else { return Ok(None) };
        let entry = self.entry(number)?;
        let found = texts(&entry).filter(|(note, _)| note.request == Some(request)).last();
        Ok(found.map(|(_, text)| text.into()))
    }
}

/// Looks up the names that one log has for tasks. It goes stale when the log grows. Unstable.
pub struct TaskNames {
    reader: Reader,
    known: Cache<Uuid, Option<String>>,
}

impl TaskNames {
    /// It reads nothing yet.
    pub fn new(reader: Reader) -> Self {
        Self { reader, known: Cache::new(CACHED_NAMES) }
    }

    /// `None` for another's task, one with no name, and one whose name is erased or archived.
    pub fn get(&mut self, task: Uuid) -> Result<Option<String>> {
        if let Some(name) = self.known.get(&task) {
            return Ok(name);
        }
        self.known.insert(task, None, 1);
        // An erasure takes the earlier notes of a name no later than the last.
        let Some(number) = self.reader.noted(Topic::Name(task))?.next() else { return Ok(None) };
        // The tasks that were named with it are likely to be asked for next.
        for (note, name) in texts(&*self.reader.entry(number)?) {
            // A UUID has one name, so no log can give it another.
            if note.request.is_none() && TaskId::uuid_of(name) == note.task.uuid {
                self.known.insert(note.task.uuid, Some(name.into()), 1);
            }
        }
        Ok(self.known.get(&task).flatten())
    }
}
