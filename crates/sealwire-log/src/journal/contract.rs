//! What every journal must do, whatever keeps it.

use std::sync::Arc;

use sealwire_proto::internal::HeadExt;
use sealwire_proto::{Digest, Keypair, LogId};

use super::tests::{append, assert_whole, read_all, record};
use super::*;
use crate::directory::LogDirectory;
use crate::{Backend, PageId};

/// Opens the log of this number anew, as another process would.
pub(crate) type Places<'a> = &'a (dyn Fn(u8) -> Arc<dyn Backend> + Sync);

pub(crate) fn check(places: Places) {
    let checks = [
        one_writer_at_a_time_appends_at_the_end,
        the_head_and_the_backup_mark_are_kept,
        a_reader_sees_whole_commits_while_a_writer_appends,
        erasure_replaces_payloads_and_keeps_locators,
        records_of_every_size_come_back,
        archiving_replaces_one_part,
        pages_come_back_in_order,
    ];
    for (number, check) in (0..).zip(checks) {
        check(&|| places(number));
    }
    a_locator_from_another_history_is_refused(places(100), places(101));
}

type Place<'a> = &'a (dyn Fn() -> Arc<dyn Backend> + Sync);

fn one_writer_at_a_time_appends_at_the_end(place: Place) {
    assert_eq!(place().read_journal().unwrap().size(), 0);
    let journal = place().open_journal().unwrap();
    append(&*journal, 3).unwrap();
    assert!(matches!(place().open_journal(), Err(LogError::Locked | LogError::ActiveElsewhere)));
    assert!(journal.append(3, &[]).unwrap().is_empty());
    assert!(matches!(journal.append(7, &[record(7)]), Err(LogError::Diverged { .. })));
    assert!(matches!(append(&*journal, 1), Err(LogError::Stopped(_))));
    journal.abandon();

    let journal = place().open_journal().unwrap();
    append(&*journal, 2).unwrap();
    journal.close().unwrap();
    assert!(matches!(append(&*journal, 1), Err(LogError::Closed)));
    let journal = place().open_journal().unwrap();
    assert_eq!(journal.size(), 5);
    assert_whole(&*journal);
    assert!(matches!(journal.read(5, 0), Err(LogError::NoSuchEntry { .. })));
}

fn the_head_and_the_backup_mark_are_kept(place: Place) {
    let head =
        |size| Head::sign(&Keypair::from_seed(&[1; 32]), LogId([2; 16]), size, Digest([3; 32]));
    let journal = place().open_journal().unwrap();
    assert_eq!((journal.head(), journal.is_backup()), (None, false));
    for (size, is_backup) in [(1, true), (2, false)] {
        append(&*journal, 1).unwrap();
        journal.keep_head(&head(size)).and(journal.set_backup_mark(is_backup)).unwrap();
        for journal in [&journal, &place().read_journal().unwrap()] {
            assert_eq!((journal.head(), journal.is_backup()), (Some(head(size)), is_backup));
        }
    }
}

fn a_reader_sees_whole_commits_while_a_writer_appends(place: Place) {
    let (backend, journal) = (place(), place().open_journal().unwrap());
    let follower = backend.read_journal().unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..300).for_each(|_| drop(append(&*journal, 2).unwrap())));
        while !writer.is_finished() {
            let durable = journal.size();
            follower.refresh().unwrap();
            for reader in [&follower, &backend.read_journal().unwrap()] {
                assert!(reader.size() >= durable && reader.size().is_multiple_of(2));
                assert!(reader.scan(durable, None).all(|stored| stored.is_ok()));
                assert!(matches!(append(&**reader, 1), Err(LogError::Closed)));
            }
        }
    });
    assert_whole(&*journal);
}

fn erasure_replaces_payloads_and_keeps_locators(place: Place) {
    let journal = place().open_journal().unwrap();
    append(&*journal, 40).unwrap();
    let mut expected = read_all(&*journal).unwrap();
    for stored in expected.iter_mut().skip(1).step_by(2) {
        stored.record.payloads = vec![0; stored.record.payloads.len()].into();
    }
    journal.replace_payloads(&mut expected.iter().skip(1).step_by(2).cloned().map(Ok)).unwrap();
    append(&*journal, 1).unwrap();
    let reader = place().read_journal().unwrap();
    for Stored { entry, locator, record } in expected {
        assert_eq!(reader.read(entry, locator).unwrap(), record);
    }
}

fn records_of_every_size_come_back(place: Place) {
    let sized = |length: usize| Record {
        encoding: Bytes::new(),
        payloads: (0..length).map(|index| (index % 251) as u8).collect(),
    };
    let records = Vec::from_iter((8060..8130).chain([0, 1, 16_204, 9 << 20, 0]).map(sized));
    place().open_journal().unwrap().append(0, &records).unwrap();
    let stored = read_all(&*place().read_journal().unwrap()).unwrap();
    assert!(stored.iter().map(|stored| &stored.record).eq(&records));
}

/// The place must end a part at 40 KiB.
fn archiving_replaces_one_part(place: Place) {
    let journal = place().open_journal().unwrap();
    (0..40).for_each(|_| drop(append(&*journal, 3).unwrap()));
    let parts = journal.parts();
    assert!(parts.len() > 2 && parts[0].first == 0 && parts[parts.len() - 1].end < 120);
    assert!(parts.array_windows().all(|[a, b]| a.first < a.end && a.end == b.first));
    let summary = |entry: u64| Record { encoding: entry.to_string().into(), ..Record::default() };
    let replaced = parts[1].first..parts[1].end;
    journal.replace_part(parts[1], &Vec::from_iter(replaced.clone().map(summary))).unwrap();
    let reader = place().read_journal().unwrap();
    assert_eq!((reader.size(), reader.parts()), (120, parts));
    for Stored { entry, record: found, .. } in read_all(&*reader).unwrap() {
        assert_eq!(found, if replaced.contains(&entry) { summary(entry) } else { record(entry) });
    }
}

fn pages_come_back_in_order(place: Place) {
    let backend = place();
    let _journal = backend.open_journal().unwrap();
    let objects = [0, 7, u64::MAX / 2 + 1, u64::MAX];
    let ids =
        objects.into_iter().flat_map(|object| (0..70).map(move |number| PageId { object, number }));
    let page = |id: PageId| format!("{id:?}").into_bytes();
    let pages = backend.open_pages(false).unwrap();
    for id in ids.clone() {
        pages.put(id, Vec::new()).and(pages.put(id, page(id))).unwrap();
        assert_eq!(pages.get(id).unwrap(), Some(page(id)));
    }
    while pages.remove_some(7).unwrap() {}
    pages.remove(PageId { object: 0, number: 3 }).and(pages.sync()).unwrap();
    drop(pages);

    let pages = backend.open_pages(false).unwrap();
    let is_kept = |id: &PageId| id.object != 7 && (id.object, id.number) != (0, 3);
    for id in ids.clone() {
        assert_eq!(pages.get(id).unwrap(), is_kept(&id).then(|| page(id)));
        let next = ids.clone().filter(is_kept).find(|it| *it >= id);
        let found = pages.first_from(id).unwrap();
        // A store may keep the headers apart, and not go on into them.
        let is_apart = next.is_some_and(|next| id.object == 7 && next.object > 7);
        assert!(found == next || (is_apart && found.is_none()), "{found:?} after {id:?}");
    }
    drop(pages);
    let first = PageId { object: 0, number: 0 };
    assert_eq!(backend.open_pages(true).unwrap().first_from(first).unwrap(), None);
}

fn a_locator_from_another_history_is_refused(ours: Arc<dyn Backend>, theirs: Arc<dyn Backend>) {
    let (ours, theirs) = (ours.open_journal().unwrap(), theirs.open_journal().unwrap());
    append(&*ours, 1).unwrap();
    assert!(ours.read(0, append(&*theirs, 1).unwrap()[0]).is_err());
}

/// A log's directory, with small files.
struct SmallFiles(LogDirectory);

impl Backend for SmallFiles {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(FileJournal::open(self.0.disk(), 40 << 10)?))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        self.0.read_journal()
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn crate::PageStore>> {
        self.0.open_pages(empty)
    }
}

#[test]
fn files_keep_the_contract() {
    let root = tempfile::tempdir().unwrap();
    check(&|number| Arc::new(SmallFiles(LogDirectory(root.path().join(number.to_string())))));
}
