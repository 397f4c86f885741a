//! Replaces old parts of the journal by summaries, and reads a log together with its archives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealwire_proto::envelope::Stream;
use sealwire_proto::ledger::{Ledger, Progress};
use sealwire_proto::record::{Entry, Event, Part};
use sealwire_proto::{Digest, Head, Identity, Time};

use crate::error::{LogError, Result};
use crate::export::Export;
use crate::journal::{Journal, Locator, Record, Scan, Stored};
use crate::log::Log;
use crate::reader::Reader;
use crate::shared::Shared;
use crate::storage::{Backend, Storage};
use crate::tail::decode;

/// The digest of a part's summaries so far, with one more. It starts as all zeros.
pub(crate) fn chain(digest: Digest, summary: &[u8]) -> Digest {
    Digest::of(&[&digest.0, summary])
}

/// A part as it is once archived.
struct Summarized {
    records: Vec<Record>,
    digest: Digest,
    /// The last deadline of any request or reply in it.
    expires: Time,
    is_changed: bool,
}

/// Requests, replies and what became of them are summarized. What the ledger needs stays as it is:
/// births, trust, revocations, addresses and each peer's last head.
fn summarize(journal: &dyn Journal, part: Part) -> Result<Summarized> {
    let (mut records, mut expires) = (Vec::new(), Time::default());
    // What each entry is replaced by, unless it stays.
    let mut summaries = BTreeMap::new();
    let (mut controls, mut last_receipts) = (BTreeSet::new(), BTreeMap::<Identity, u64>::new());
    let mut is_changed = false;
    for stored in journal.scan(part.first, None).take((part.end - part.first) as usize) {
        let Stored { entry: number, record, .. } = stored?;
        let entry = decode(number, record.clone())?;
        let stays = match entry.event() {
            Event::Received(_) | Event::Sent(_) => {
                let burst = entry.burst().expect("both have one");
                match burst.route.lane.stream {
                    Stream::Control => _ = controls.insert(number),
                    _ => expires = expires.max(burst.last_deadline()),
                }
                controls.contains(&number)
            }
            Event::Receipted { receipt, settles } => {
                last_receipts.insert(receipt.head.owner, number);
                settles.iter().any(|sent| *sent < part.first || controls.contains(sent))
            }
            Event::Claimed { .. } | Event::Finished { .. } | Event::Refunded { .. } => false,
            // The node has logged again what is still in force.
            Event::Issued(_) => false,
            Event::Garbled { .. } | Event::Erased { .. } => false,
            _ => true,
        };
        if !stays {
            summaries.insert(number, entry.summarize(number, part).bytes().clone());
        } else if let Event::Summary(_) = entry.event() {
            summaries.insert(number, record.encoding.clone());
        }
        is_changed |= !record.payloads.is_empty();
        records.push(Record { encoding: record.encoding, ..Record::default() });
    }
    last_receipts.values().for_each(|number| drop(summaries.remove(number)));
    let mut digest = Digest::default();
    for (number, summary) in summaries {
        digest = chain(digest, &summary);
        let encoding = &mut records[(number - part.first) as usize].encoding;
        is_changed |= std::mem::replace(encoding, summary) != *encoding;
    }
    Ok(Summarized { records, digest, expires, is_changed })
}

/// The digest that `part` has once all of it is archived.
pub(crate) fn digest_of(journal: &dyn Journal, part: Part) -> Result<Digest> {
    Ok(summarize(journal, part)?.digest)
}

impl Shared {
    pub(crate) fn archive(&self, part: Part) -> Result<()> {
        self.first_kept.fetch_max(part.end, Ordering::AcqRel);
        match summarize(&*self.journal, part)? {
            Summarized { is_changed: false, .. } => Ok(()),
            Summarized { records, .. } => self.journal.replace_part(part, &records),
        }
    }
}

#[doc(hidden)]
impl Reader {
    /// The oldest part that is not archived, with the digest for its `Archived` entry, if all in it
    /// was logged before `before` and every deadline in it has passed at `now`.
    pub fn next_to_archive(&self, before: Time, now: Time) -> Result<Option<(Part, Digest)>> {
        let (journal, first) = (&*self.0.journal, self.first_kept());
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
    /// The first entry that something still open rests on, which therefore cannot be archived.
    pub fn first_needed(ledger: &Ledger) -> u64 {
        let requests = ledger.open_requests(0).map(|(position, _, open)| match open.progress {
            Progress::Joined(first) => first.entry(),
            _ => position.entry(),
        });
        let bursts = ledger.peers().filter_map(|(_, peer)| peer.unreceipted.keys().next().copied());
        let calls = ledger.calls().map(|(_, call)| call.position.entry());
        requests.chain(bursts).chain(calls).min().unwrap_or(ledger.size())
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
        let (log, mut archives) = (self.log.read_journal()?, BTreeMap::new());
        let born = log.scan(0, None).next().transpose()?.map(|first| decode(0, first.record));
        let owner = born.transpose()?.as_ref().and_then(owner);
        for path in &self.archives {
            let archive = Export::open(path)?;
            if archive.head().map(|head| head.owner) == owner && archive.size() <= log.size() {
                archives.insert(archive.header.first, archive);
            }
        }
        Ok(Arc::new(Joined(Arc::new((log, archives)))))
    }
}

fn owner(first: &Entry) -> Option<Identity> {
    if let Event::Born { identity, .. } = first.event() { Some(*identity) } else { None }
}

/// A journal, and archives by their first entry.
struct Joined(Arc<(Arc<dyn Journal>, BTreeMap<u64, Export>)>);

impl Journal for Joined {
    fn size(&self) -> u64 {
        self.0.0.size()
    }

    fn refresh(&self) -> Result<(), LogError> {
        self.0.0.refresh()
    }

    fn head(&self) -> Option<Head> {
        self.0.0.head()
    }

    fn has_payloads(&self) -> bool {
        self.0.0.has_payloads()
    }

    fn scan(&self, mut from: u64, mut locator: Option<Locator>) -> Scan {
        let (all, size) = (self.0.clone(), self.size());
        let stretches = std::iter::from_fn(move || {
            let (log, archives) = &*all;
            let archive = archives.range(..=from).next_back().filter(|(_, it)| from < it.size());
            let (scan, end) = match archive {
                _ if from >= size => return None,
                Some((_, archive)) => (archive.scan(from, locator.take()), archive.size()),
                None => {
                    let end = archives.range(from + 1..).next().map_or(size, |(first, _)| *first);
                    (log.scan(from, locator.take()), end)
                }
            };
            Some(scan.take((end - std::mem::replace(&mut from, end)) as usize))
        });
        let mut has_failed = false;
        let goes_on = move |it: &Result<Stored>| !std::mem::replace(&mut has_failed, it.is_err());
        Box::new(stretches.flatten().take_while(goes_on))
    }
}
