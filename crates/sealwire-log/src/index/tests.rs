use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// The facts of an entry, as (is latest, key, value). A few keys are common and most are rare.
fn facts(seed: u64, entry: u64) -> Vec<(bool, Key, u64)> {
    let mut random = SmallRng::seed_from_u64(seed << 32 | entry);
    let count = random.random_range(0..8);
    let mut fact = |_| {
        let keys = if random.random() { 3 } else { KEYS };
        (random.random(), key(random.random_range(0..keys)), random.random_range(0..1000))
    };
    (0..count).map(&mut fact).collect()
}

const KEYS: u64 = 400;

fn key(number: u64) -> Key {
    SmallRng::seed_from_u64(number).random::<[u8; 16]>().into()
}

/// Some are empty, and some span pages.
fn headers(entry: u64) -> Vec<u8> {
    vec![entry as u8; if entry % 100 == 7 { 9000 } else { entry as usize % 5 * 40 }]
}

fn grow(index: &Index, seed: u64, size: u64) {
    for entry in index.size()..size {
        let mut batch = Batch {
            hashes: vec![[entry as u8; 32]],
            latest_times: vec![entry * 3],
            headers: headers(entry),
            header_ends: vec![headers(entry).len()],
            ..Batch::default()
        };
        for (is_latest, key, value) in facts(seed, entry) {
            match is_latest {
                true => batch.facts.insert_latest(key, value),
                false => batch.facts.insert_posting(key, entry),
            }
        }
        batch.bytes = 100;
        index.wait_for_indexer().unwrap();
        index.extend(&[entry * 7], &mut batch);
        if index.has_tail(1) {
            index.savepoint(Some(index.size().to_le_bytes().into()));
        }
    }
}

/// Panics on a wrong answer, and returns the error if there is no answer.
fn compare(index: &Index, seed: u64) -> Result<()> {
    let (mut latest, mut postings) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for entry in 0..index.size() {
        assert_eq!((index.locator(entry)?, index.latest_time(entry)?), (entry * 7, entry * 3));
        assert_eq!(index.hash(entry)?, [entry as u8; 32]);
        assert_eq!(index.headers(entry)?, headers(entry));
        for (is_latest, key, value) in facts(seed, entry) {
            if is_latest {
                latest.insert(key, value.max(latest.get(&key).copied().unwrap_or(0)));
            } else {
                postings.entry(key).or_default().insert(entry);
            }
        }
    }
    for key in (0..KEYS + 10).map(key) {
        assert_eq!(index.latest(key)?, latest.get(&key).copied());
        for (from, limit) in [(0, usize::MAX), (key.0 % (index.size() + 1), 20)] {
            let expected = postings.entry(key).or_default().range(from..).copied().take(limit);
            assert_eq!(index.postings(key, from, limit)?, expected.collect::<Vec<_>>());
        }
    }
    Ok(())
}

fn reopen(store: Arc<dyn PageStore>, tuning: Tuning) -> Result<Index> {
    let (index, snapshot) = Index::open(store, tuning)?;
    assert_eq!(snapshot, (index.size() > 0).then(|| index.size().to_le_bytes().into()));
    Ok(index)
}

#[test]
fn answers_as_a_naive_map_does_across_restarts() {
    for seed in 0..4 {
        let directory = tempfile::tempdir().unwrap();
        let memory = MemoryPages::default();
        for size in [0, 5, 130, 131, 700, 1500] {
            let store: Arc<dyn PageStore> = match seed {
                0 => Arc::new(SplitPages::open(directory.path(), false).unwrap()),
                _ => Arc::new(memory.clone()),
            };
            let index = reopen(store, Tuning { uses_threads: seed < 2, ..Tuning::MEMORY }).unwrap();
            compare(&index, seed).unwrap();
            grow(&index, seed, size);
            compare(&index, seed).unwrap();
        }
    }
}

#[test]
fn every_page_is_needed_and_its_loss_is_an_error() {
    let pages = MemoryPages::default();
    let index = reopen(Arc::new(pages.clone()), Tuning::MEMORY).unwrap();
    pages.put(PageId { object: 5, number: 5 }, b"left by a crash".into()).unwrap();
    grow(&index, 1, 210);
    let ids = pages.ids();
    assert!(ids.len() > 40);
    for (place, &id) in ids.iter().enumerate().skip(1) {
        let pages = pages.duplicate();
        let mut page = pages.get(id).unwrap().unwrap();
        page[0] ^= 1;
        match place % 3 {
            0 => pages.remove(id),
            1 => pages.put(id, page),
            _ => pages.put(id, pages.get(ids[place - 1]).unwrap().unwrap()),
        }
        .unwrap();
        let answers = reopen(Arc::new(pages), Tuning::MEMORY).and_then(|index| compare(&index, 1));
        assert!(matches!(answers, Err(LogError::IndexDamaged(_))), "{id:?}");
    }
}

#[test]
fn the_headers_of_archived_entries_leave_the_store() {
    let pages = MemoryPages::default();
    let index = reopen(Arc::new(pages.clone()), Tuning::MEMORY).unwrap();
    let stored = || pages.ids().iter().filter(|id| id.object >= pages::FIRST_BULK_ID).count();
    grow(&index, 1, 800);
    let before = stored();
    index.drop_headers_before(700);
    grow(&index, 1, 816);
    assert!(stored() < before / 4, "{} of {before}", stored());
    assert!(index.headers(607).unwrap().is_empty());
    assert!((700..816).all(|entry| index.headers(entry).unwrap() == headers(entry)));
}

#[cfg(feature = "postgres")]
#[test]
fn in_postgres_it_answers_the_same_and_leaves_no_more_garbage() {
    let server = sealwire_test_postgres::Server::start().unwrap();
    let owner = sealwire_proto::Keypair::from_seed(&[1; 32]).identity();
    let storage = crate::Storage::postgres(&server.url().parse().unwrap(), owner).unwrap();
    let (_journal, memory) = (storage.backend().open_journal().unwrap(), MemoryPages::default());
    for size in [5, 131, 700] {
        for store in [storage.backend().open_pages(false).unwrap(), Arc::new(memory.clone())] {
            let index = reopen(store, Tuning::MEMORY).unwrap();
            grow(&index, 1, size);
            compare(&index, 1).unwrap();
        }
    }
    let rows = server.sql("SELECT count(*) FROM sealwire.pages").unwrap();
    assert_eq!(rows, memory.ids().len().to_string());
}
