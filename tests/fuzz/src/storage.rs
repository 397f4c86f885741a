//! Journal files and index pages. An input is a byte of flags and then edits to a small log.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use sealwire_log::internal::MemoryDiskExt;
use sealwire_log::{Filter, Log, LogError, MemoryDisk, PageId, PageStore, Row, Storage, verify};
use sealwire_proto::history::{self, History};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Digest, Outcome, TaskId, merkle};

/// The checksums are made to fit the edits. Without it, no edit may change an answer.
const RESEAL: u8 = 1;
/// The writer was killed, so the journal has no closing mark.
const KILLED: u8 = 2;
const NO_INDEX: u8 = 4;
const VERIFY: u8 = 8;
/// The edits go to the index's pages, and not to the journal.
const PAGES: u8 = 16;

/// A part, an offset in it (two bytes), and what to XOR there. A zero wipes to the part's end.
const EDIT_BYTES: usize = 4;

static ENTRIES: LazyLock<Vec<Arc<Entry>>> = LazyLock::new(crate::wire::story);
static DISKS: LazyLock<[MemoryDisk; 2]> = LazyLock::new(|| [false, true].map(write_log));
static TRUTH: LazyLock<Answers> = LazyLock::new(|| answers(&DISKS[0].duplicate()).unwrap());

pub fn seeds() -> Vec<Vec<u8>> {
    (0..32).flat_map(|flags| [vec![flags], vec![flags, 3 * flags, 5, 0, 1]]).collect()
}

/// Whether the log still opened and answered.
pub fn run(input: &[u8]) -> bool {
    let Some((flags, edits)) = input.split_first() else { return false };
    let has = |flag| flags & flag != 0;
    let edits = edits.as_chunks().0;
    let edits = &edits[..edits.len().min(32)];
    let disk = DISKS[usize::from(has(KILLED))].duplicate();
    match has(PAGES) {
        true => edit_pages(&disk, edits, has(RESEAL)),
        false => edit_journal(&disk, edits, has(RESEAL)),
    }
    if has(NO_INDEX) {
        disk.pages().clear();
    }
    if has(VERIFY) {
        let report = verify(Storage::memory(disk.clone()), |_, _| ());
        let is_whole = report.is_sound() && report.size == TRUTH.size;
        assert!(has(RESEAL) || !is_whole || report.root == Some(TRUTH.root));
    }
    let found = answers(&disk);
    match &found {
        _ if has(RESEAL) => {}
        // The last frame can pass for torn, and a journal whose end is wiped for a shorter one.
        Ok(found) if !has(PAGES) && found.size < TRUTH.size => {
            assert!(found.size + 1 == TRUTH.size || edits.iter().any(|edit| edit[3] == 0));
            let kept = ENTRIES[..found.size as usize].iter().map(|entry| entry.leaf().hash());
            assert_eq!(found.root, merkle::root(&Vec::from_iter(kept)));
        }
        Ok(found) => assert_eq!(found, &*TRUTH),
        Err(error) => assert!(!has(PAGES), "the index was not rebuilt: {error}"),
    }
    found.is_ok()
}

/// Two entries to a frame, and one in the last.
fn write_log(is_killed: bool) -> MemoryDisk {
    let disk = MemoryDisk::default();
    let (mut log, _) = Log::open(Storage::memory(disk.clone())).unwrap();
    let mut ledger = Ledger::new(&ENTRIES[0]).unwrap();
    log.push(ENTRIES[0].clone());
    for (number, entry) in ENTRIES.iter().enumerate().skip(1) {
        ledger.replay(entry);
        log.push(entry.clone());
        if number % 2 == 0 || number + 2 >= ENTRIES.len() {
            log.commit(&ledger).unwrap();
        }
    }
    if !is_killed {
        log.close(&ledger).unwrap();
    }
    disk
}

#[derive(Debug, PartialEq)]
struct Answers {
    size: u64,
    root: Digest,
    snapshot: Vec<u8>,
    facts: Vec<Vec<u64>>,
    proofs: Vec<Vec<Digest>>,
    rows: Vec<Vec<Row>>,
}

/// Opens the log, asks it all that it can be asked, and writes enough to it to merge its runs.
fn answers(disk: &MemoryDisk) -> Result<Answers, LogError> {
    let (mut log, ledger) = Log::open(Storage::memory(disk.clone()))?;
    let mut ledger = ledger.ok_or(LogError::Closed)?;
    let (size, mut asked) = (log.size(), Vec::new());
    (0..).zip(&*ENTRIES).for_each(|(number, entry)| entry.rows(number, |row| asked.push(row)));
    let facts = asked.into_iter().map(|row| match row {
        history::Row::Latest(fact, _) => log.latest(fact).map(Vec::from_iter),
        history::Row::Posting(fact) => log.postings(fact),
    });
    let filters = [
        Filter::default(),
        Filter { task: Some(TaskId::uuid_of("report-42")), ..Filter::default() },
        Filter { outcome: Some(Outcome::Interrupted), ..Filter::default() },
        Filter { since: Some(ledger.time()), ..Filter::default() },
    ];
    let rows = filters.iter().map(|filter| log.reader().query(filter).collect());
    let proofs = (0..size.min(64)).step_by(5).map(|entry| log.prove_inclusion(entry, size));
    let answers = Answers {
        size,
        root: log.root(size)?,
        snapshot: ledger.snapshot(),
        facts: facts.collect::<Result<_, _>>()?,
        proofs: proofs.collect::<Result<_, _>>()?,
        rows: rows.collect::<Result<_, _>>()?,
    };
    for _ in 0..2 {
        for _ in 0..16 {
            let requests = vec![sealwire_proto::Position::new(3, 0)];
            let entry = Arc::new(Entry::new(ledger.time(), Event::Claimed { requests }));
            ledger.replay(&entry);
            log.push(entry);
        }
        log.commit(&ledger)?;
    }
    log.close(&ledger).map(|()| answers)
}

fn edit(part: &mut [u8], &[_, low, high, change]: &[u8; EDIT_BYTES]) {
    let Some(offset) = usize::from(u16::from_le_bytes([low, high])).checked_rem(part.len()) else {
        return;
    };
    match change {
        0 => part[offset..].fill(0),
        _ => part[offset] ^= change,
    }
}

fn edit_pages(disk: &MemoryDisk, edits: &[[u8; EDIT_BYTES]], reseal: bool) {
    let store = disk.pages();
    let read = |id| (id, store.get(id).unwrap().unwrap());
    let mut pages: Vec<(PageId, Vec<u8>)> = store.ids().into_iter().map(read).collect();
    // Their ids are random, and an input should mean much the same in every process.
    pages.sort_by_key(|(_, page)| (page[0], page.len()));
    for one in edits {
        let count = pages.len();
        let (id, page) = &mut pages[usize::from(one[0] & 0x7f) % count];
        if reseal {
            page.truncate(page.len() - 4);
        }
        match one[0] >> 7 {
            0 => edit(page, one),
            _ => page.resize(usize::from(u16::from_le_bytes([one[1], one[2]])) % 4096, one[3]),
        }
        if reseal {
            let key = [&id.object.to_le_bytes()[..], &id.number.to_le_bytes()];
            page.extend(crc32fast::hash(&[key[0], key[1], page].concat()).to_le_bytes());
        }
        store.put(*id, page.clone()).unwrap();
    }
}

fn edit_journal(disk: &MemoryDisk, edits: &[[u8; EDIT_BYTES]], reseal: bool) {
    let (name, before) = disk.files().pop_last().unwrap();
    let mut file = before.clone();
    let parts = walk(&mut file);
    assert!(file == before, "the checksums are not those of docs/storage.md");
    for one in edits {
        edit(&mut file[parts[usize::from(one[0]) % parts.len()].clone()], one);
    }
    if reseal {
        walk(&mut file);
    }
    for (offset, (old, new)) in before.iter().zip(file).enumerate().filter(|(_, it)| *it.0 != it.1)
    {
        let bits = (0..8).filter(|bit| (old ^ new) >> bit & 1 == 1);
        bits.for_each(|bit| disk.flip_bit(&name, 8 * offset + bit));
    }
}

/// Writes every checksum of a journal file as far as its lengths lead, and returns its parts.
fn walk(file: &mut [u8]) -> Vec<Range<usize>> {
    fn put_checksum(file: &mut [u8], at: usize, covered: &[u8]) {
        file[at..at + 4].copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
    }
    fn seal_header(file: &mut [u8], at: usize, entry: u64) {
        let (offset, entry) = ((at as u64).to_le_bytes(), entry.to_le_bytes());
        let covered = [&file[28..36], &offset, &entry, &file[at..at + 20]].concat();
        put_checksum(file, at + 20, &covered);
    }
    let length =
        |file: &[u8], at| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;

    let header = file[..36].to_vec();
    put_checksum(file, 36, &header);
    let (mut parts, mut at) = (Vec::from_iter(Some(0..40)), 40);
    while at + 24 <= file.len() && file[at..].starts_with(b"SWF") {
        let mut entry = u64::from_le_bytes(file[at + 4..at + 12].try_into().unwrap());
        let mut has_more = file[at + 3] == b'R';
        seal_header(file, at, entry);
        parts.push(at..at + 24);
        at += 24;
        while has_more && at + 24 <= file.len() {
            let encoding = at + 24..at + 24 + length(file, at);
            let payloads = encoding.end..encoding.end + length(file, at + 4);
            for (field, part) in [(8, &encoding), (12, &payloads)] {
                let covered = file.get(part.clone()).unwrap_or_default().to_vec();
                put_checksum(file, at + field, &covered);
            }
            seal_header(file, at, entry);
            (has_more, entry) = (file[at + 19] == 0, entry.wrapping_add(1));
            parts.extend([at..at + 24, encoding, payloads.clone()]);
            at = payloads.end;
        }
        parts.push(at..at + 4);
        at += 4;
    }
    // Up to the very end, so that a wipe can leave what a torn write would.
    parts.push(file.len().min(at.saturating_sub(256))..file.len());
    parts
}
