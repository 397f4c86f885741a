use sealwire_log::internal::MemoryDiskExt;
use sealwire_log::{Backend, Finding, MemoryDisk, Problem, Record, Storage, verify};
use sealwire_proto::endings::{BurstEndings, Endings, Span};
use sealwire_proto::ledger::Saved;
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Outcome, Position};

use crate::node::{ALICE, Node, TOOLS, burst, key, payload_text};

fn findings(storage: Storage) -> Vec<(u64, Problem)> {
    let findings = verify(storage, |_, _| ()).findings.into_iter();
    findings.map(|Finding { entry, problem }| (entry, problem)).collect()
}

/// A copy of the journal with valid checksums, as someone who can write the files could make.
fn rewritten(disk: &MemoryDisk, change: impl FnOnce(&mut Vec<Record>)) -> Storage {
    let scan = disk.read_journal().unwrap().scan(0, None);
    let (mut records, copy) = (scan.map(|it| it.unwrap().record).collect(), MemoryDisk::default());
    change(&mut records);
    let journal = copy.open_journal().unwrap();
    journal.append(0, &records).unwrap();
    journal.keep_head(&disk.read_journal().unwrap().head().unwrap()).unwrap();
    Storage::memory(copy)
}

fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> bytes::Bytes {
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat().into()
}

#[test]
fn honest_logs_verify_and_are_left_as_they_were() {
    let disk = MemoryDisk::default();
    let mut tools = Node::open(TOOLS, &Storage::memory(disk.clone())).unwrap();
    let mut alice = Node::in_memory(ALICE);
    alice.link(&tools);
    for number in 0..20 {
        let receipted = alice.deliver(&mut tools, burst(number));
        alice.push(receipted);
    }
    tools.receive(&burst(3));
    tools.push(tools.decide(key(9).identity(), &burst(4)));
    alice.commit().unwrap();
    tools.commit().unwrap();
    alice.assert_sound();
    assert_eq!(verify(alice.storage, |_, _| ()).receipts, 20);

    let (before, mut last) = ((disk.files(), disk.pages().ids()), (0, 0));
    let report = verify(tools.storage.clone(), |done, total| last = (done, total));
    assert_eq!((report.is_sound(), report.envelopes, last), (true, 66, (25, 25)));
    assert_eq!(report.identity, Some(key(TOOLS).identity()));
    assert_eq!((disk.files(), disk.pages().ids()), before);
    assert_eq!(findings(Storage::memory(MemoryDisk::default())), [(0, Problem::NoLog)]);
}

#[test]
fn changed_bytes_are_located_with_or_without_valid_checksums() {
    let disk = MemoryDisk::default();
    Node::open(TOOLS, &Storage::memory(disk.clone())).unwrap().receive_all(0..6);
    let payload = rewritten(&disk, |records| {
        let (old, new) = (payload_text(4), payload_text(99));
        records[4].payloads = replace(&records[4].payloads, old.as_bytes(), new.as_bytes());
    });
    assert_eq!(findings(payload), [(4, Problem::NotAuthentic)]);
    let header = rewritten(&disk, |records| {
        records[5].encoding = replace(&records[5].encoding, b"notes.add", b"notes.del");
    });
    assert_eq!(findings(header), [(5, Problem::NotAuthentic)]);
    let reordered = rewritten(&disk, |records| records.swap(4, 5));
    assert_eq!(findings(reordered)[0], (5, Problem::VerdictDiffers(Position(5000))));
    let untrusted = rewritten(&disk, |records| drop(records.remove(1)));
    assert_eq!(findings(untrusted)[0], (2, Problem::VerdictDiffers(Position(2000))));

    let (name, file) = disk.files().pop_first().unwrap();
    let text = payload_text(7);
    let offset = file.windows(text.len()).position(|bytes| bytes == text.as_bytes()).unwrap();
    disk.flip_bit(&name, 8 * offset);
    assert!(matches!(findings(Storage::memory(disk))[..], [(5, Problem::Damaged(_))]));
}

#[test]
fn a_verdict_that_does_not_follow_is_found() {
    let mut tools = Node::in_memory(TOOLS);
    let Event::Received(mut received) = tools.decide(key(ALICE).identity(), &burst(0)) else {
        panic!()
    };
    received.judgement.verdicts[2] = Code::NotGranted.into();
    tools.push(Event::Received(received));
    let foreign = tools.send(burst(1));
    tools.commit().unwrap();
    let expected =
        [(3, Problem::VerdictDiffers(Position(3002))), (foreign, Problem::WrongIdentity)];
    assert_eq!(findings(tools.storage), expected);
}

#[test]
fn false_receipts_and_heads_are_found() {
    for problem in
        [Problem::BadReceipt, Problem::HeadDoesNotExtend, Problem::WrongBurst, Problem::BadHead]
    {
        let (mut alice, mut tools) = (Node::in_memory(ALICE), Node::in_memory(TOOLS));
        alice.link(&tools);
        let other = alice.send(burst(7));
        let Event::Receipted { mut receipt, mut settles } = alice.deliver(&mut tools, burst(0))
        else {
            panic!()
        };
        match problem {
            Problem::BadReceipt => receipt.bursts[0].leaf.verdicts[0] = Code::Expired.into(),
            Problem::HeadDoesNotExtend => receipt.consistency[0].0[0] ^= 1,
            Problem::WrongBurst => settles[0] = other,
            _ => receipt.head.size += 1,
        }
        let entry = alice.push(match problem {
            Problem::BadHead => Event::Linked { head: Box::new(receipt.head) },
            _ => Event::Receipted { receipt, settles },
        });
        alice.commit().unwrap();
        assert_eq!(findings(alice.storage), [(entry, problem)]);
    }
}

#[test]
fn endings_are_held_to_their_signature_and_their_burst() {
    let mut alice = Node::in_memory(ALICE);
    alice.send(burst(0));
    let sent = alice.log.size() - 1;
    let done = Span { first: 0, count: 2, ending: Outcome::Done.into() };
    let said = vec![BurstEndings { root: burst(0).seal().root, spans: vec![done] }];
    let good = Endings::sign(&key(TOOLS), said.clone());
    let failed = Span { ending: Outcome::Failed.into(), ..done };
    let mut expected = Vec::new();
    for (endings, settled, problem) in [
        (good.clone(), (sent, done), None),
        (Endings { signature: [1; 64], ..good.clone() }, (sent, done), Some(Problem::BadReceipt)),
        (Endings::sign(&key(9), said), (sent, done), Some(Problem::WrongBurst)),
        (good.clone(), (sent, failed), Some(Problem::WrongBurst)),
        (good.clone(), (sent, Span { count: 3, ..done }), Some(Problem::WrongBurst)),
        (good, (u64::MAX, done), Some(Problem::WrongBurst)),
    ] {
        expected.extend(problem.map(|problem| (alice.log.size(), problem)));
        alice.push(Event::Ended { endings: endings.into(), settles: vec![settled] });
    }
    alice.commit().unwrap();
    assert_eq!(findings(alice.storage), expected);
}

#[test]
fn only_what_was_forgotten_is_recalled() {
    let mut tools = Node::in_memory(TOOLS);
    let mut alice = Node::in_memory(ALICE);
    alice.link(&tools);
    let saved = |node: &Node| Saved { peers: node.ledger.save_peers(|_| true), tellings: vec![] };
    let earlier = saved(&alice);
    let receipted = alice.deliver(&mut tools, burst(0));
    alice.push(receipted);
    alice.push(Event::Forgotten(saved(&alice).into()));
    let recalled = alice.ledger.decide_recall_peer(&key(TOOLS).identity(), &alice.log);
    alice.push(recalled.unwrap().unwrap());
    alice.push(Event::Forgotten(saved(&alice).into()));
    let number = alice.log.size();
    alice.push(Event::Recalled(earlier.into()));
    alice.commit().unwrap();
    let problem = Problem::VerdictDiffers(Position::new(number, 0));
    assert_eq!(findings(alice.storage), [(number, problem)]);
}
