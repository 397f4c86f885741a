use std::time::Duration;

use sealwire_log::{Direction, EnvelopeKind, Filter, MemoryDisk, Row, Storage};
use sealwire_proto::record::Event;
use sealwire_proto::{Code, Digest, Outcome, Position, TaskId};

use crate::node::{ALICE, Node, START, TOOLS, key, requests, scope};

/// Alice's log and the tools' log, with refusals, outcomes, garbage and a clock that steps back.
fn conversation() -> [Node; 2] {
    let (mut alice, mut tools) = (Node::in_memory(ALICE), Node::in_memory(TOOLS));
    alice.link(&tools);
    for number in 0..40 {
        let capability = ["notes.add", "notes.read", "pay.send"][number as usize % 3];
        let first = 2 * number + 1;
        let burst =
            requests(&scope(&format!("task-{}", number % 4), capability), first, first..first + 2);
        let (entry, receipted) = (tools.log.size(), alice.deliver(&mut tools, burst));
        if number < 39 {
            alice.push(receipted);
        }
        if capability != "pay.send" {
            let ending = Outcome::ALL[number as usize % 4].into();
            tools.push(Event::Finished { requests: vec![(Position::new(entry, 1), ending)] });
        }
        if number == 20 {
            let (carrier, verdict) = (key(9).identity(), Code::Malformed.into());
            tools.push(Event::Garbled { carrier, verdict, digest: Digest::default() });
            let from = std::mem::replace(&mut tools.now, START + Duration::from_secs(10));
            tools.push(Event::ClockStepped { from });
        }
        alice.commit().unwrap();
        tools.commit().unwrap();
    }
    [alice, tools]
}

#[test]
fn rows_join_verdicts_from_receipts_and_outcomes_from_later_entries() {
    let [alice, tools] = conversation();
    let (sent, received) = (alice.rows(&Filter::default()), tools.rows(&Filter::default()));
    assert_eq!((sent.len(), received.len()), (80, 81));
    let verdicts = |rows: &[Row]| rows.iter().map(|row| row.verdict.unwrap()).collect::<Vec<_>>();
    assert_eq!(verdicts(&sent[3..5]), [Code::Admitted, Code::UntrustedRoot]);
    assert_eq!(verdicts(&sent[..40]), verdicts(&received[..40]));
    assert_eq!((sent[79].verdict, sent[79].direction), (None, Direction::Out));

    let (alice, tools, scope) =
        (key(ALICE).identity(), key(TOOLS).identity(), scope("task-0", "notes.add"));
    let json = serde_json::to_value(&received[1]).unwrap();
    let expected = serde_json::json!({
        "position": 3001, "time": "2027-01-15T08:00:03.000000Z", "direction": "in", "kind": "request",
        "sender": alice, "receiver": tools, "originator": alice, "task": scope.task.uuid,
        "capability": "notes.add", "sequence": 2, "root": alice, "grant": scope.chain_digest(),
        "cause": null, "verdict": "admitted", "outcome": "done", "principal": "user of task-0",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(json.get(field), Some(value), "{field}");
    }
    assert_eq!(serde_json::from_value::<Row>(json).unwrap(), received[1]);
}

#[test]
fn each_filter_answers_as_a_pass_over_all_rows_does() {
    type Case = (Filter, Box<dyn Fn(&Row) -> bool>);
    macro_rules! same {
        ($($field:ident: $value:expr),+) => {{
            let filter = Filter { $($field: Some($value),)+ ..Filter::default() };
            let wanted = filter.clone();
            let case: Case = (filter, Box::new(move |row| $(row.$field == wanted.$field)&&+));
            case
        }};
    }
    let none = Filter::default;
    let (alice, task) = (key(ALICE).identity(), TaskId::uuid_of("task-3"));
    let mut cases = vec![
        same!(task: task),
        same!(task: task, verdict: Code::Admitted),
        same!(grant: scope("task-1", "notes.add").chain_digest().unwrap()),
        same!(originator: alice, sender: alice, kind: EnvelopeKind::Request),
        same!(receiver: key(TOOLS).identity()),
        same!(principal: "user of task-2".to_string()),
        same!(verdict: Code::Malformed),
        same!(verdict: Code::UntrustedRoot),
        same!(outcome: Outcome::Failed),
        same!(carrier: key(9).identity()),
        same!(principal: "user of task-1".to_string(), outcome: Outcome::Failed, sender: alice),
        (
            Filter { refused: true, ..none() },
            Box::new(|row| row.verdict.is_some_and(|code| code != Code::Admitted)),
        ),
        (
            Filter { capability: "notes.read".parse().ok(), task: Some(task), ..none() },
            Box::new(move |row| {
                row.task == Some(task) && row.capability == "notes.read".parse().ok()
            }),
        ),
        same!(outcome: Outcome::Interrupted),
        (
            Filter { direction: Some(Direction::In), ..none() },
            Box::new(|row| row.carrier.is_some()),
        ),
        (
            Filter { capability: "notes.*".parse().ok(), ..none() },
            Box::new(|row| row.capability.as_ref().is_some_and(|it| it.as_str() != "pay.send")),
        ),
    ];
    for seconds in (4..60).step_by(5) {
        let time = START + Duration::from_secs(seconds);
        cases.push((Filter { since: Some(time), ..none() }, Box::new(move |row| row.time >= time)));
        cases.push((Filter { until: Some(time), ..none() }, Box::new(move |row| row.time < time)));
    }
    let nodes = conversation();
    for (filter, allows) in cases {
        let mut answers = 0;
        for node in &nodes {
            let expected: Vec<_> = node.rows(&none()).into_iter().filter(&allows).collect();
            assert_eq!(node.rows(&filter), expected, "{filter:?}");
            let (mut paged, mut page) = (Vec::new(), Filter { limit: Some(7), ..filter.clone() });
            while let rows @ [.., last] = &node.rows(&page)[..] {
                assert!(rows.len() <= 7);
                page.after = Some(last.position);
                paged.extend_from_slice(rows);
            }
            assert_eq!(paged, expected, "{filter:?}");
            answers += expected.len();
        }
        assert!(answers > 0, "{filter:?}");
    }
    let misses = [
        same!(sender: key(9).identity()),
        same!(originator: key(9).identity()),
        same!(receiver: alice),
        same!(kind: EnvelopeKind::Reply),
    ];
    assert!(misses.iter().all(|(filter, _)| nodes[1].rows(filter).is_empty()));
}

#[test]
fn a_task_in_more_entries_than_one_batch_of_postings_is_whole() {
    let (mut alice, scope) = (Node::in_memory(ALICE), scope("long", "notes.add"));
    (1..=1100).for_each(|sequence| _ = alice.send(requests(&scope, sequence, 0..1)));
    alice.commit().unwrap();
    let rows = alice.rows(&Filter { task: Some(scope.task.uuid), ..Filter::default() });
    assert!(rows.iter().map(|row| row.sequence.unwrap()).eq(1..=1100));
}

#[test]
fn a_party_in_too_many_entries_to_be_rare_is_whole() {
    let (mut alice, scope) = (Node::in_memory(ALICE), scope("long", "notes.add"));
    (1..=4100).for_each(|sequence| _ = alice.send(requests(&scope, sequence, 0..1)));
    alice.commit().unwrap();
    let rows = alice.rows(&Filter { receiver: Some(key(TOOLS).identity()), ..Filter::default() });
    assert!(rows.iter().map(|row| row.sequence.unwrap()).eq(1..=4100));
}

#[test]
fn only_a_query_for_payloads_reads_the_journal() {
    let (disk, scope) = (MemoryDisk::default(), scope("refused", "pay.send"));
    let mut tools = Node::open(TOOLS, &Storage::memory(disk.clone())).unwrap();
    (1..3).for_each(|step| _ = tools.receive(&requests(&scope, step, step..step + 1)));
    tools.commit().unwrap();
    // Damage shows whether an entry is read.
    let its_key = |file: &[u8]| file.windows(6).position(|bytes| bytes == b"step-2");
    let found = disk.files().into_iter().find_map(|(name, file)| Some((name, its_key(&file)?)));
    let (name, offset) = found.unwrap();
    disk.flip_bit(&name, 8 * offset);

    let refused = Filter { verdict: Some(Code::UntrustedRoot), ..Filter::default() };
    assert_eq!(tools.rows(&refused)[1].key.as_deref(), Some("step-2"));
    assert!(
        tools.log.reader().query(&Filter { payloads: true, ..refused }).any(|row| row.is_err())
    );
}
