use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::format::{FILE_HEADER_BYTES, MARK_BYTES, file_name};
use super::*;
use crate::disk::Directory;
use crate::{Backend, Fault, MemoryDisk};

/// The same entry always has the same record. Some are large enough not to be copied.
pub(crate) fn record(entry: u64) -> Record {
    let mut random = SmallRng::seed_from_u64(entry);
    let mut part = |longest: usize| {
        (0..random.random_range(0..longest)).map(|_| random.random::<u8>()).collect::<Bytes>()
    };
    Record { encoding: part(300), payloads: part(if entry % 4 == 3 { 12_000 } else { 200 }) }
}

pub(crate) fn append(journal: &dyn Journal, count: u64) -> Result<Vec<Locator>> {
    let first = journal.size();
    journal.append(first, &(first..first + count).map(record).collect::<Vec<_>>())
}

pub(crate) fn read_all(journal: &dyn Journal) -> Result<Vec<Stored>> {
    journal.scan(0, None).collect()
}

#[track_caller]
pub(crate) fn assert_whole(journal: &dyn Journal) {
    let stored = read_all(journal).unwrap();
    assert_eq!(stored.len() as u64, journal.size());
    for (entry, stored) in (0..).zip(stored) {
        assert_eq!((stored.entry, &stored.record), (entry, &record(entry)));
        assert_eq!(journal.read(entry, stored.locator).unwrap(), stored.record);
    }
}

/// Two processes' worth of appends across several files. Counts the entries reported durable.
fn work(disk: &MemoryDisk, durable: &mut u64) -> Result<()> {
    for _ in 0..2 {
        let journal = disk.open_journal()?;
        for frame in 0..18 {
            if let Err(error) = append(&*journal, frame % 3 + 1) {
                assert!(matches!(append(&*journal, 1), Err(LogError::Stopped(_))));
                return Err(error);
            }
            *durable = journal.size();
        }
        journal.close()?;
    }
    Ok(())
}

#[test]
fn each_failed_operation_leaves_all_that_was_reported_durable() {
    let clean = MemoryDisk::default();
    work(&clean, &mut 0).unwrap();
    assert!(clean.files().len() > 2);
    for operation in 0..clean.operations() {
        for fault in Fault::ALL {
            for power_cut in 0..3 {
                let (disk, mut durable) = (MemoryDisk::default(), 0);
                disk.fail_operation(operation, fault);
                work(&disk, &mut durable).unwrap_err();
                if power_cut > 0 {
                    disk.power_cut(operation * 2 + power_cut);
                }
                let journal = disk.open_journal().unwrap();
                assert!((durable..=durable + 3).contains(&journal.size()), "{operation} {fault:?}");
                append(&*journal, 2).unwrap();
                assert_whole(&*journal);
            }
        }
    }
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let (disk, mut durable) = (MemoryDisk::default(), 0);
    let journal = disk.open_journal().unwrap();
    append(&*journal, 2).unwrap();
    append(&*journal, 1).unwrap();
    disk.set_full(true);
    let error = loop {
        durable = journal.size().max(durable);
        if let Err(error) = append(&*journal, 1) {
            break error;
        }
    };
    assert!(matches!(error, LogError::Full { .. }), "{error}");
    disk.heal();
    append(&*journal, 2).unwrap();
    disk.power_cut(1);
    let journal = disk.open_journal().unwrap();
    assert_eq!(journal.size(), durable + 2);
    append(&*journal, 1).unwrap();
    assert_whole(&*journal);
}

#[test]
fn an_append_that_runs_out_at_any_byte_leaves_nothing_and_can_be_repeated() {
    let disk = MemoryDisk::default();
    disk.set_capacity(1 << 30);
    let journal = disk.open_journal().unwrap();
    let mut refusals = 0;
    // Enough to run out in a new file's header, and in the old one's mark.
    while journal.parts().len() < 3 {
        for free in (0..).step_by(13) {
            disk.leave_free(free);
            let size = journal.size();
            let Err(error) = append(&*journal, 2) else { break };
            assert!(error.is_out_of_room(), "{error}");
            refusals += 1;
            let files = disk.files();
            let last = files.values().last().unwrap();
            assert!(last.ends_with(b"end\n") || last.len() == 40, "{:?}", files.keys());
            assert_eq!(disk.read_journal().unwrap().size(), size);
        }
    }
    assert!(refusals > 100);
    assert_whole(&*journal);
    assert_whole(&*disk.duplicate().open_journal().unwrap());
}

#[test]
fn every_flipped_byte_is_located_even_in_the_last_frame_after_a_crash() {
    for closed in [true, false] {
        let disk = MemoryDisk::default();
        let journal = disk.open_journal().unwrap();
        let locators = [append(&*journal, 2).unwrap(), append(&*journal, 1).unwrap()].concat();
        if closed {
            journal.close().unwrap();
        }
        let name = file_name(0);
        let used = disk.files()[&name].iter().rposition(|&byte| byte != 0).unwrap();
        for offset in 0..=used {
            let bit = offset * 8 + offset % 8;
            disk.flip_bit(&name, bit);
            match disk.read_journal().and_then(|journal| read_all(&*journal)).unwrap_err() {
                LogError::NewerFormat { .. } => assert!((16..20).contains(&offset)),
                LogError::Damaged(damage) => {
                    assert!(damage.file.ends_with(&name));
                    assert!((damage.offset..damage.offset + 300).contains(&(offset as u64)));
                    // A frame's header lies before its first record.
                    let begun = |at: &&Locator| format::locator_offset(**at) <= offset as u64;
                    let begun = locators.iter().filter(begun).count() as u64;
                    assert!((begun.saturating_sub(1)..=begun).contains(&damage.entry));
                }
                other => panic!("{other}"),
            }
            disk.flip_bit(&name, bit);
        }
    }
}

struct OnDisk(tempfile::TempDir);

impl OnDisk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn disk(&self) -> Arc<Directory> {
        Arc::new(Directory(self.0.path().join("journal")))
    }

    fn open(&self) -> Result<FileJournal> {
        FileJournal::open(self.disk(), 40 << 10)
    }

    fn edit(&self, first: u64, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let path = self.disk().0.join(file_name(first));
        let mut bytes = std::fs::read(&path).unwrap();
        change(&mut bytes);
        std::fs::write(&path, &bytes).unwrap();
        bytes
    }
}

#[test]
fn a_blank_sector_is_a_torn_write_only_in_the_last_frame() {
    for (sector, frames_after) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let place = OnDisk::new();
        let journal = place.open().unwrap();
        append(&journal, 4).unwrap();
        (0..frames_after).for_each(|_| drop(append(&journal, 1).unwrap()));
        drop(journal);
        let blank = (sector * 512).max(FILE_HEADER_BYTES as usize)..(sector + 1) * 512;
        let before = place.edit(0, |bytes| bytes[blank].fill(0));
        if frames_after == 0 {
            assert_eq!(place.open().unwrap().size(), 0);
        } else {
            assert!(matches!(place.open(), Err(LogError::Damaged(_))));
            assert_eq!(place.edit(0, |_| ()), before);
        }
    }
}

#[test]
fn a_payload_that_holds_frames_does_not_turn_a_torn_write_into_damage() {
    let (model, place) = (OnDisk::new(), OnDisk::new());
    let journal = model.open().unwrap();
    (0..8).for_each(|_| drop(append(&journal, 1).unwrap()));
    journal.close().unwrap();
    // Each frame of the model lands at the very offset that it had there.
    let payloads = model.edit(0, |_| ()).split_off(FILE_HEADER_BYTES as usize + 48).into();
    place.open().unwrap().append(0, &[Record { encoding: Bytes::new(), payloads }]).unwrap();
    place.edit(0, |bytes| bytes[FILE_HEADER_BYTES as usize..512].fill(0));
    assert_eq!(place.open().unwrap().size(), 0);
}

#[test]
fn files_are_private_locked_and_without_padding_once_closed() {
    let place = OnDisk::new();
    let journal = place.open().unwrap();
    assert!(matches!(place.open(), Err(LogError::Locked)));
    (0..3).for_each(|_| drop(append(&journal, 1).unwrap()));
    assert!(matches!(journal.append(7, &[record(7)]), Err(LogError::Diverged { .. })));
    drop(journal);
    let journal = place.open().unwrap();
    (0..3).for_each(|_| drop(append(&journal, 1).unwrap()));
    journal.close().unwrap();
    let records: u64 = (0..6).map(|entry| 24 + record(entry).bytes() as u64).sum();
    let closed = place.edit(0, |_| ());
    assert_eq!(closed.len() as u64, FILE_HEADER_BYTES + records + 7 * MARK_BYTES);
    place.open().unwrap().close().unwrap();
    assert_eq!(place.edit(0, |_| ()), closed);

    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(place.disk().0.clone()), 0o700);
    assert_eq!(mode(place.disk().0.join(file_name(0))), 0o600);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let place = OnDisk::new();
    append(&place.open().unwrap(), 1).unwrap();
    let before = place.edit(0, |bytes| {
        bytes[16] = 3;
        bytes.extend([0; 100]);
    });
    assert!(matches!(place.open(), Err(LogError::NewerFormat { version: 3, .. })));
    assert_eq!(place.edit(0, |_| ()), before);
}

#[test]
fn a_writer_refuses_a_newer_format_in_any_file() {
    let disk = MemoryDisk::default();
    work(&disk, &mut 0).unwrap();
    assert!(disk.files().len() > 1);
    for name in disk.files().keys() {
        let disk = disk.duplicate();
        disk.flip_bit(name, 16 * 8);
        let before = disk.files();
        assert!(matches!(disk.open_journal(), Err(LogError::NewerFormat { .. })), "{name}");
        assert_eq!(disk.files(), before);
    }
}

/// A journal of one file, as Sealwire 1 left it.
fn version_1(entries: u64, is_closed: bool) -> MemoryDisk {
    let disk = MemoryDisk::default();
    let journal = disk.open_journal().unwrap();
    append(&*journal, entries).unwrap();
    if is_closed {
        journal.close().unwrap();
    }
    drop(journal);
    let mut header = disk.files()[&file_name(0)][..36].to_vec();
    header[16] = 1;
    let file = disk.mount().open(&file_name(0), true).unwrap();
    file.write_at(0, &[&header, &crc32fast::hash(&header).to_le_bytes()]).unwrap();
    file.sync().unwrap();
    disk
}

/// Each file's first entry and version.
fn versions(disk: &MemoryDisk) -> Vec<(u64, u8)> {
    let files = disk.files().into_iter();
    files.filter_map(|(name, bytes)| Some((format::parse_file_name(&name)?, bytes[16]))).collect()
}

#[test]
fn a_version_1_file_is_left_alone_until_an_append_begins_a_new_one() {
    for (entries, expected) in [(3, &[(0, 1), (3, 2)][..]), (0, &[(0, 2)])] {
        let disk = version_1(entries, true);
        let (before, reader) = (disk.files(), disk.read_journal().unwrap());
        let journal = disk.open_journal().unwrap();
        append(&*journal, 0).unwrap();
        journal.close().unwrap();
        assert_eq!(disk.files(), before);

        let journal = disk.open_journal().unwrap();
        append(&*journal, 1).unwrap();
        append(&*journal, 1).unwrap();
        assert_eq!(versions(&disk), expected);
        reader.refresh().unwrap();
        assert_eq!(reader.size(), entries + 2);
        assert_whole(&*reader);
    }
}

#[test]
fn no_crash_leaves_a_new_entry_in_a_version_1_file() {
    for (entries, is_closed) in [(3, true), (3, false), (0, true), (0, false)] {
        let original = version_1(entries, is_closed);
        for fault in Fault::ALL {
            for operation in 0.. {
                let disk = original.duplicate();
                disk.fail_operation(operation, fault);
                let finished = disk.open_journal().and_then(|it| append(&*it, 1)).is_ok();
                disk.heal();
                disk.power_cut(operation);
                let journal = disk.open_journal().unwrap();
                assert!(journal.size() >= entries + u64::from(finished));
                assert!(journal.size() == entries || versions(&disk).contains(&(entries, 2)));
                append(&*journal, 1).unwrap();
                assert_eq!(versions(&disk).last(), Some(&(entries, 2)));
                assert_whole(&*journal);
                if finished {
                    break;
                }
            }
        }
    }
}

#[test]
fn an_erasure_keeps_a_files_version_and_an_archived_file_gets_the_new_one() {
    let disk = version_1(3, true);
    let journal = disk.open_journal().unwrap();
    journal.replace_payloads(&mut read_all(&*journal).unwrap().into_iter().map(Ok)).unwrap();
    append(&*journal, 1).unwrap();
    assert_eq!(versions(&disk), [(0, 1), (3, 2)]);
    journal.replace_part(journal.parts()[0], &[record(0), record(1), record(2)]).unwrap();
    assert_eq!(versions(&disk), [(0, 2), (3, 2)]);
    assert_whole(&*journal);
}

#[test]
fn any_missing_file_is_damage() {
    let disk = MemoryDisk::default();
    work(&disk, &mut 0).unwrap();
    for name in disk.files().keys() {
        let disk = disk.duplicate();
        disk.mount().remove(name).unwrap();
        let read = disk.open_journal().and_then(|journal| read_all(&*journal));
        assert!(matches!(read, Err(LogError::Damaged(_))), "{name}");
    }
}

#[test]
fn an_interrupted_erasure_leaves_each_record_old_or_new() {
    let original = MemoryDisk::default();
    work(&original, &mut 0).unwrap();
    let blank = |mut stored: Stored| {
        stored.record.payloads = vec![0; stored.record.payloads.len()].into();
        stored
    };
    let erase = |disk: &MemoryDisk| {
        let journal = disk.open_journal()?;
        append(&*journal, 4)?;
        let odd = read_all(&*journal)?.into_iter().filter(|stored| stored.entry % 2 == 1);
        journal.replace_payloads(&mut odd.map(blank).map(Ok))?;
        append(&*journal, 1)
    };
    for operation in 0.. {
        let disk = original.duplicate();
        disk.fail_operation(operation, Fault::ALL[operation as usize % 3]);
        let finished = erase(&disk).is_ok();
        disk.heal();
        disk.power_cut(operation);
        for stored in read_all(&*disk.open_journal().unwrap()).unwrap() {
            let is_erased = stored.entry % 2 == 1 && blank(stored.clone()).record == stored.record;
            assert!(is_erased || stored.record == record(stored.entry));
            assert!(is_erased || !finished || stored.entry % 2 == 0);
        }
        assert!(disk.files().keys().all(|name| name.ends_with(".journal")));
        if finished {
            break;
        }
    }
}

#[test]
fn a_locator_from_a_diverged_copy_is_refused() {
    let disk = MemoryDisk::default();
    append(&*disk.open_journal().unwrap(), 2).unwrap();
    let (ours, theirs) = (disk.duplicate().open_journal().unwrap(), disk.open_journal().unwrap());
    append(&*ours, 1).unwrap();
    assert!(ours.read(2, append(&*theirs, 1).unwrap()[0]).is_err());
}
