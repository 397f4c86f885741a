use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealwire_log::internal::{MemoryDiskExt, ReaderExt};
use sealwire_log::{Fault, Filter, Log, LogError, MemoryDisk, PageStore, Storage, verify};
use sealwire_proto::record::Event;
use sealwire_proto::{Code, merkle};

use crate::node::{Node, TOOLS, burst, payload_text};

/// Birth, trust and start.
const PREAMBLE: u64 = 3;

fn open(disk: &MemoryDisk) -> Node {
    Node::open(TOOLS, &Storage::memory(disk.clone())).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(files) => files.flat_map(|file| files_under(&file.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn buffered_entries_are_history_to_the_writer_and_unseen_by_readers() {
    let disk = MemoryDisk::default();
    let mut node = open(&disk);
    let (reader, operations) = (node.log.reader(), disk.operations());
    (0..2).for_each(|number| _ = node.receive(&burst(number)));
    node.assert_remembers(2);
    assert_eq!((node.log.size(), node.log.durable_size(), reader.size()), (5, 3, 3));
    assert!(node.log.buffered_bytes() > 0 && reader.entry(3).is_err());
    assert_eq!(node.rows(&Filter::default()), []);

    node.commit().unwrap();
    node.commit().unwrap();
    assert_eq!(disk.operations() - operations, 2, "one write and one sync");
    assert_eq!((reader.size(), node.log.buffered_bytes()), (5, 0));
    node.close().unwrap();
    assert!(matches!(reader.entry(3), Err(LogError::Closed)));
}

#[test]
fn roots_and_proofs_hold_across_pages_restarts_and_the_buffer() {
    use sealwire_proto::history::History;

    let (disk, mut leaves, mut heads) = (MemoryDisk::default(), Vec::new(), Vec::new());
    for _ in 0..3 {
        let mut node = open(&disk);
        for round in 0..70 {
            let size = node.push(Event::StrangersDropped { bursts: round }) + 1;
            let unseen = leaves.len() as u64..size;
            leaves.extend(unseen.map(|entry| node.log.entry(entry).unwrap().leaf().hash()));
            let (head, entry) = (node.receipt(0, &[]).head, round * 7 % size);
            assert_eq!(head.root, merkle::root(&leaves));
            let path = node.log.prove_inclusion(entry, size).unwrap();
            assert!(head.includes(entry, leaves[entry as usize], &path));
            heads.push(head);
            let old = &heads[round as usize * 5 % heads.len()];
            assert_eq!(node.log.root(old.size).unwrap(), old.root);
            assert!(head.extends(old, &node.log.prove_consistency(old.size, size).unwrap()));
            if round % 3 == 0 {
                node.commit().unwrap();
            }
        }
        let size = node.log.size();
        assert!(node.log.root(size + 1).is_err() && node.log.prove_inclusion(size, size).is_err());
        assert!(node.log.prove_consistency(size, size - 1).is_err());
    }
}

#[test]
fn after_each_failed_operation_the_reopened_log_verifies() {
    let bursts: Vec<_> = (0..50).map(burst).collect();
    let work = |disk: &MemoryDisk, receipted: &mut u64| {
        let mut node = Node::open(TOOLS, &Storage::memory(disk.clone()))?;
        for pair in bursts.chunks(2) {
            pair.iter().for_each(|burst| _ = node.receive(burst));
            node.commit()
                .inspect_err(|_| assert!(matches!(node.commit(), Err(LogError::Stopped(_)))))?;
            *receipted += 2;
        }
        node.close()
    };
    let clean = MemoryDisk::default();
    work(&clean, &mut 0).unwrap();
    assert!(clean.files().len() > 1);
    for operation in 0..clean.operations() {
        for fault in Fault::ALL {
            let (disk, mut receipted) = (MemoryDisk::default(), 0);
            disk.fail_operation(operation, fault);
            work(&disk, &mut receipted).unwrap_err();
            disk.power_cut(operation);
            let node = open(&disk);
            let logged = node.log.size() - PREAMBLE;
            assert!([receipted, receipted + 2].contains(&logged), "{operation} {fault:?}");
            node.assert_sound();
            if let Some(last) = logged.checked_sub(1) {
                assert_eq!(node.verdicts(&bursts[last as usize]), [Code::Retry; 3]);
            }
        }
    }
}

#[test]
fn a_commit_that_had_no_room_is_written_later_or_lost_whole() {
    let disk = MemoryDisk::default();
    for spare in 0..20 {
        let mut node = open(&disk);
        let logged = node.log.size() - PREAMBLE;
        node.receive_all(logged..logged + spare % 5);
        disk.set_full(true);
        let error = (logged + spare % 5..).find_map(|number| {
            node.receive(&burst(number));
            node.commit().err()
        });
        assert!(matches!(error, Some(LogError::Full { .. })), "{error:?}");
        let durable = node.log.durable_size();
        disk.heal();
        let expected = if spare % 2 == 0 { durable } else { node.log.size() };
        if expected > durable {
            node.commit().unwrap();
        }
        drop(node);
        assert_eq!(open(&disk).log.size(), expected);
    }
    let node = open(&disk);
    node.assert_sound();
    node.assert_remembers(node.log.size() - PREAMBLE);
}

#[test]
fn an_index_with_no_room_answers_from_memory_and_is_written_later() {
    let disk = MemoryDisk::default();
    let mut node = open(&disk);
    node.receive_all(0..40);
    disk.pages().set_full(true);
    node.receive_all(40..200);
    node.assert_remembers(200);
    let pages = disk.pages().ids();
    open(&disk.duplicate()).assert_remembers(200);

    disk.heal();
    node.receive_all(200..240);
    assert!(disk.pages().ids().len() > 2 * pages.len());
    drop(node);
    let node = open(&disk);
    node.assert_sound();
    node.assert_remembers(240);
}

#[test]
fn an_erasure_with_no_room_leaves_the_log_working_and_is_finished_when_there_is() {
    let text = payload_text(1);
    let holds = |disk: &MemoryDisk| {
        let holds = |file: &Vec<u8>| file.windows(text.len()).any(|bytes| bytes == text.as_bytes());
        disk.files().values().any(holds)
    };
    let disk = MemoryDisk::default();
    disk.set_capacity(1 << 30);
    let mut node = open(&disk);
    node.receive_all(0..40);
    // Past several snapshots, so that a start does not replay it.
    node.push(Event::Erased { payloads: vec![(PREAMBLE, vec![0])] });
    for number in 40..100 {
        disk.leave_free(8 << 10);
        node.receive_all(number..number + 1);
    }
    assert!(node.log.has_unfinished_removals() && holds(&disk));
    assert!(!disk.files().contains_key("scratch"));

    let restarted = disk.duplicate();
    assert!(!open(&restarted).log.has_unfinished_removals() && !holds(&restarted));
    disk.heal();
    node.log.retry_removals().unwrap();
    assert!(!node.log.has_unfinished_removals() && !holds(&disk));
    node.assert_sound();
}

#[test]
fn losing_or_damaging_any_page_loses_nothing_at_the_start_or_while_running() {
    use sealwire_proto::history::History;

    let original = MemoryDisk::default();
    let mut node = open(&original);
    node.receive_all(0..66);
    let (snapshot, rows) = (node.ledger.snapshot(), node.rows(&Filter::default()));
    let root = node.log.root(40).unwrap();
    drop(node);
    let repeated: Vec<_> = (0..66).map(burst).collect();
    for (place, id) in original.pages().ids().into_iter().enumerate() {
        let disk = original.duplicate();
        let spoil = || match place % 2 {
            0 => disk.pages().remove(id).unwrap(),
            _ => disk.pages().put(id, b"rot".into()).unwrap(),
        };
        let running = (place % 4 < 2).then(|| open(&disk));
        spoil();
        let mut node = running.unwrap_or_else(|| open(&disk));
        assert_eq!(node.ledger.snapshot(), snapshot);
        for (row, message) in rows.iter().zip(repeated.iter().flat_map(|burst| burst.messages())) {
            let (sender, task) = (&message.burst.route.sender, &message.scope.task);
            let fact = sealwire_proto::history::Fact::received_key(
                sender,
                task,
                row.key.as_ref().unwrap(),
            );
            assert_eq!(node.log.latest(fact).unwrap(), Some(row.position.0));
        }
        assert_eq!(node.log.root(40).unwrap(), root);
        assert_eq!(node.rows(&Filter::default()), rows);
        // The indexer meets what no lookup did when it next merges.
        for _ in 0..90 {
            node.push(Event::StrangersDropped { bursts: 1 });
            node.commit().unwrap();
        }
        node.close().unwrap();
        assert_eq!(open(&disk).verdicts(&repeated[place % 66]), [Code::Retry; 3]);
    }
}

#[test]
fn a_start_reads_the_snapshot_and_the_tail_only() {
    let disk = MemoryDisk::default();
    let mut node = open(&disk);
    (0..400).for_each(|bursts| _ = node.push(Event::StrangersDropped { bursts }));
    node.commit().unwrap();
    // A repair while running must leave a snapshot too.
    disk.pages().clear();
    node.log.root(2).unwrap();
    node.close().unwrap();
    let first_file = disk.files().into_keys().next().unwrap();
    disk.flip_bit(&first_file, 8 * 500);
    assert_eq!(open(&disk).log.size(), 400 + PREAMBLE);
    disk.pages().clear();
    assert!(matches!(Log::open(Storage::memory(disk)), Err(LogError::Damaged(_))));
}

#[test]
fn an_index_from_another_time_or_history_is_not_believed() {
    let newer = MemoryDisk::default();
    open(&newer).receive_all(0..20);
    let older = newer.duplicate();
    open(&newer).receive_all(20..50);
    let diverged = older.duplicate();
    let mut node = open(&diverged);
    for bursts in 0..60 {
        node.push(Event::StrangersDropped { bursts });
        node.commit().unwrap();
    }
    drop(node);
    let cases = [
        (&older, &newer, 20),
        (&newer, &older, 50),
        (&diverged, &newer, 20),
        (&newer, &diverged, 50),
    ];
    for (journal, index, bursts) in cases {
        let disk = journal.duplicate();
        disk.pages().clear();
        for id in index.pages().ids() {
            disk.pages().put(id, index.pages().get(id).unwrap().unwrap()).unwrap();
        }
        let node = open(&disk);
        node.assert_remembers(bursts);
        node.assert_sound();
    }
}

#[test]
fn deleting_or_damaging_sled_loses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (storage, sled) = (Storage::directory(directory.path()), directory.path().join("sled"));
    assert!(!Log::exists(&storage));
    let mut node = Node::open(TOOLS, &storage).unwrap();
    assert!(Log::exists(&storage));
    assert!(matches!(Log::open(storage.clone()), Err(LogError::Locked)));
    node.receive_all(0..10);
    (0..300).for_each(|bursts| _ = node.push(Event::StrangersDropped { bursts }));
    node.close().unwrap();

    for file in files_under(directory.path()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }

    let edit_all = |edit: fn(&mut Vec<u8>)| {
        for file in files_under(&sled) {
            let mut bytes = fs::read(&file).unwrap();
            edit(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
    };
    for harm in 0..6 {
        match harm {
            0 => fs::remove_dir_all(&sled).unwrap(),
            1 => edit_all(|bytes| bytes.truncate(bytes.len() / 2)),
            2 => edit_all(|bytes| bytes.iter_mut().skip(100).step_by(3001).for_each(|it| *it ^= 4)),
            3 => edit_all(|bytes| bytes.fill(0xa5)),
            4 => fs::write(sled.join("snap.0000000000000001.generating"), "half").unwrap(),
            _ => fs::remove_file(sled.join("db")).unwrap(),
        }
        let node = Node::open(TOOLS, &storage).unwrap();
        node.assert_remembers(10);
        node.assert_sound();
        node.close().unwrap();
    }
}

#[test]
fn a_backup_of_a_running_log_is_whole_and_marked_until_cleared() {
    let directory = tempfile::tempdir().unwrap();
    let (live, copy) = (directory.path().join("live"), directory.path().join("copy"));
    assert!(matches!(Storage::directory(&live).backup(&copy), Err(LogError::NoLog(_))));
    let mut node = Node::open(TOOLS, &Storage::directory(&live)).unwrap();
    node.receive_all(0..5);
    assert_eq!(Storage::directory(&live).backup(&copy).unwrap(), 5 + PREAMBLE);
    assert!(matches!(Storage::directory(&live).backup(&copy), Err(LogError::AlreadyExists(_))));
    assert!(!node.log.is_backup());

    for is_marked in [true, false] {
        let mut restored = Node::open(TOOLS, &Storage::directory(&copy)).unwrap();
        assert_eq!(restored.log.is_backup(), is_marked);
        assert_eq!(restored.log.root(8).unwrap(), node.log.root(8).unwrap());
        restored.log.clear_backup_mark().unwrap();
    }
}

#[test]
fn an_erasure_that_was_logged_is_finished_whatever_fails() {
    use sealwire_proto::history::History;

    let original = MemoryDisk::default();
    open(&original).receive_all(0..40);
    let holds = |disk: &MemoryDisk, sequence| {
        let text = payload_text(sequence);
        let holds = |file: &Vec<u8>| file.windows(text.len()).any(|bytes| bytes == text.as_bytes());
        disk.files().values().any(holds)
    };
    for operation in 0.. {
        let disk = original.duplicate();
        let mut node = open(&disk);
        node.log.entry(PREAMBLE).unwrap();
        let erasure = node.push(Event::Erased {
            payloads: vec![(PREAMBLE + 39, vec![2]), (PREAMBLE, vec![0, 2])],
        });
        disk.fail_operation(operation, Fault::ALL[operation as usize % 3]);
        let finished = node.commit().is_ok();
        disk.heal();
        if !finished {
            disk.power_cut(operation);
            node = open(&disk);
        }
        let is_logged = node.log.size() > erasure;
        assert_eq!([1, 3, 120].map(|sequence| holds(&disk, sequence)), [!is_logged; 3]);
        assert!(holds(&disk, 2));
        let first = node.log.entry(PREAMBLE).unwrap();
        assert_eq!(first.burst().unwrap().message(0).unwrap().payload().is_none(), is_logged);
        if finished {
            node.assert_sound();
            assert_eq!(verify(node.storage, |_, _| ()).absent_payloads, 3);
            break;
        }
    }
}
