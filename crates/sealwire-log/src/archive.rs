//! Chooses the parts of the journal to archive, and reads a log together with its archives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sealwire_proto::ledger::{Ledger, Progress};
use sealwire_proto::record::{Entry, Event, Part};
use sealwire_proto::{Digest, Head, Identity, Time};

use crate::backend::Backend;
use crate::error::{LogError, Result};
use crate::export::Export;
use crate::journal::{Journal, Locator, Scan, Stored};
use crate::log::Log;
use crate::reader::Reader;
use crate::storage::Storage;
use crate::summary::{Summarized, summarize};
use crate::tail::decode;

impl Reader {
    /// The oldest part that is not archived, with the digest for its `Archived` entry, if all in it
    /// was logged before `before` and every request's deadline in it has passed at `now`.
    pub(crate) fn next_to_archive(
        &self,
        before: Time,
        now: Time,
    ) -> Result<Option<(Part, Digest)>> {
        let journal = &*self.0.journal;
        let first = self.first_kept();
        let Some(part) = journal.parts().into_iter().find(|part| part.end > first) else {
            return Ok(None);
        };
        let part = Part { first, ..part };
        if self.0.with_index(|index| index.latest_time(part.end - 1))? >= before.0 {
            return Ok(None);
        }
        let Summarized { digest, expires, .. } = summarize(journal, part)?;
        Ok((expires <= now).then_some((part, digest)))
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
