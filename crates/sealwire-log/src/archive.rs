//! Chooses the parts of the journal to archive, and reads a log together with its archives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sealwire_proto::cbor::Wire;
use sealwire_proto::ledger::{Ledger, Progress};
use sealwire_proto::record::{Entry, Event, Part};
use sealwire_proto::{Digest, Head, Identity, Time};

use crate::backend::Backend;
use crate::error::{LogError, Result};
use crate::export::Export;
use crate::journal::{Journal, Locator, Scan, Stored, frame_bytes};
use crate::log::Log;
use crate::reader::Reader;
use crate::storage::Storage;
use crate::summary::{Summarized, summarize};
use crate::tail::decode;

/// What archiving a part would log and write.
#[derive(Clone, Copy, Debug)]
pub struct Archiving {
    /// The digest for its `Archived` entry.
    pub digest: Digest,
    /// The size of its summaries, which are written before its file goes.
    pub summary_bytes: u64,
    /// The last deadline of any request in it.
    pub expires: Time,
}

impl Reader {
    /// The whole parts that are not archived, from the oldest on.
    pub(crate) fn kept_parts(&self) -> Vec<Part> {
        let kept = self.first_kept();
        let parts = self.0.parts().into_iter().filter(|part| part.end > kept);
        parts.map(|part| Part { first: part.first.max(kept), ..part }).collect()
    }

    /// `None` unless all in `part` was logged before `before`.
    pub(crate) fn plan_archiving(&self, part: Part, before: Time) -> Result<Option<Archiving>> {
        if self.0.latest_time(part.end - 1)? >= before.0 {
            return Ok(None);
        }
        let Summarized { digest, expires, records, .. } = summarize(self.0.scan(part.first), part)?;
        Ok(Some(Archiving { digest, summary_bytes: frame_bytes(&records), expires }))
    }
}

impl Log {
    /// The first entry that an open request rests on, or something sent that is still wanted at `now`.
    /// It cannot be archived.
    pub fn first_needed(ledger: &Ledger, now: Time) -> u64 {
        let requests = ledger.open_requests(0).map(|(position, _, open)| match open.progress {
            Progress::Joined(first) => first.entry(),
            _ => position.entry(),
        });
        requests.chain(ledger.first_wanted(now)).min().unwrap_or(ledger.size())
    }
}

impl Storage {
    /// This log for reading, with the entries of those `archives` that are its own in place of
    /// their summaries.
    pub fn with_archives(self, archives: Vec<PathBuf>) -> Self {
        if archives.is_empty() {
            return self;
        }
        Self { backend: Arc::new(WithArchives { log: self.clone(), archives }), ..self }
    }
}

struct WithArchives {
    log: Storage,
    archives: Vec<PathBuf>,
}

impl Backend for WithArchives {
    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        let log = self.log.read_journal()?;
        let mut archives = BTreeMap::new();
        let born = log.scan(0, None).next().transpose()?.map(|first| decode(0, first.record));
        let owner = born.transpose()?.as_ref().and_then(owner);
        for path in &self.archives {
            let archive = Export::open(path)?;
            if archive.head().map(|head| head.owner) == owner && archive.size() <= log.size() {
                archives.insert(archive.header.first, archive);
            }
        }
        if archives.is_empty() {
            return Ok(log);
        }
        Ok(Arc::new(Joined { log, archives: Arc::new(archives) }))
    }
}

fn owner(first: &Entry) -> Option<Identity> {
    if let Event::Born { identity, .. } = first.event() { Some(*identity) } else { None }
}

/// A journal, and archives by their first entry.
struct Joined {
    log: Arc<dyn Journal>,
    archives: Arc<BTreeMap<u64, Export>>,
}

impl Journal for Joined {
    fn size(&self) -> u64 {
        self.log.size()
    }

    fn refresh(&self) -> Result<(), LogError> {
        self.log.refresh()
    }

    fn head(&self) -> Option<Head> {
        self.log.head()
    }

    fn has_payloads(&self) -> bool {
        self.log.has_payloads()
    }

    fn archives(&self) -> Vec<u8> {
        let headers = Vec::from_iter(self.archives.values().map(|archive| archive.header));
        Digest::of(&[&headers.encode()]).0.into()
    }

    fn scan(&self, mut from: u64, mut locator: Option<Locator>) -> Scan {
        let log = self.log.clone();
        let archives = self.archives.clone();
        let size = self.size();
        let stretches = std::iter::from_fn(move || {
            let archive = archives.range(..=from).next_back().filter(|(_, it)| from < it.size());
            let (scan, end) = match archive {
                _ if from >= size => return None,
                Some((_, archive)) => (archive.scan(from, locator.take()), archive.size()),
                None => {
                    let end = archives.range(from + 1..).next().map_or(size, |(first, _)| *first);
                    (log.scan(from, locator.take()), end)
                }
            };
            let count = end - from;
            from = end;
            Some(scan.take(count as usize))
        });
        let mut has_failed = false;
        // The first error is the last item.
        let goes_on = move |stored: &Result<Stored>| {
            let is_wanted = !has_failed;
            has_failed = stored.is_err();
            is_wanted
        };
        Box::new(stretches.flatten().take_while(goes_on))
    }
}
