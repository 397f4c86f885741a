//! What a sender makes of heads and receipts. The proofs come from a second RFC 6962 library.

use ct_merkle::mem_backed_tree::MemoryBackedTree;
use sealwire_proto::cbor::Wire;
use sealwire_proto::internal::HeadExt;
use sealwire_proto::ledger::{Effect, News};
use sealwire_proto::receipt::{Inclusion, Receipt};
use sealwire_proto::record::{Event, Loss, Sent};
use sealwire_proto::seal::Statements;
use sealwire_proto::{Code, Digest, Head, LogId, Position, Verdict};
use serde_json::json;

use crate::forge::*;
use crate::node::Who::*;
use crate::node::{Node, seal_message};
use crate::vectors::{hex, publish};

fn digests(bytes: &[u8]) -> Vec<Digest> {
    bytes.as_chunks().0.iter().copied().map(Digest).collect()
}

/// The receipt of the tools' whole log for `entries`, to a peer that holds a head of size `held`.
pub fn receipt(node: &Node, held: usize, entries: &[usize]) -> Receipt {
    let leaves: Vec<_> = node.history.entries.iter().map(|entry| entry.leaf()).collect();
    let mut tree = MemoryBackedTree::<sha2::Sha256, Vec<u8>>::new();
    leaves.iter().for_each(|leaf| tree.push(leaf.encode()));
    let include = |&entry: &usize| Inclusion {
        entry: entry as u64,
        leaf: leaves[entry].clone(),
        path: digests(tree.prove_inclusion(entry).as_bytes()),
    };
    Receipt {
        head: Head::sign(
            Tools.key(),
            node.ledger.log(),
            tree.len(),
            digests(tree.root().as_bytes())[0],
        ),
        consistency: match held {
            0 => Vec::new(),
            _ => digests(tree.prove_consistency(leaves.len() - held).as_bytes()),
        },
        bursts: entries.iter().map(include).collect(),
    }
}

fn changed(receipt: &Receipt, change: impl FnOnce(&mut Receipt)) -> Receipt {
    let mut receipt = receipt.clone();
    change(&mut receipt);
    receipt
}

/// A call that is admitted, and one that is refused.
fn calls() -> [Letter; 2] {
    [Letter::plain(), Letter::plain().calling("work.export").numbered(1)]
}

/// The tools, after receiving these.
fn tools(letters: &[Letter]) -> Node {
    let mut node = Node::new(Tools);
    letters.iter().for_each(|letter| drop(node.receive(letter.sender, &letter.frame())));
    node
}

/// The worker, which holds `held` and has sent the calls as entries 4 and 5.
pub fn worker(held: Head) -> Node {
    let mut node = Node::new(Worker);
    node.record(Event::Linked { head: held.into() });
    for call in calls() {
        node.record(Event::Sent(
            Sent { burst: call.burst(), offered: true, about: vec![None] }.into(),
        ));
    }
    node
}

/// The entries for a receipt, or `None` if it is false.
pub fn hear(worker: &Node, receipt: Receipt, is_first: bool) -> Option<Vec<Event>> {
    let receipt = receipt.verify(&Tools.id(), &worker.verifier)?;
    Some(match is_first {
        true => worker.ledger.decide_link(receipt),
        false => Vec::from_iter(worker.ledger.decide_receipt(receipt, |root| worker.sent(root))),
    })
}

#[test]
fn receipts_that_are_true_false_forked_or_for_other_bursts() {
    let [admitted, refused] = calls();
    let other = admitted.carrying("1");
    let early = [other.with(|it| it.run = 7), other.with(|it| it.run = 8)];
    let after = |letters: &[Letter]| tools(&[&early, letters].concat());
    let held = receipt(&after(&[]), 0, &[]).head;
    let honest = after(&calls());
    let good = receipt(&honest, 5, &[5, 6]);
    let bare = receipt(&honest, 5, &[]);
    let rewritten = tools(&[early[1].clone(), early[0].clone(), admitted.clone()]);
    let resigned = |change: fn(&mut Head)| {
        changed(&bare, |Receipt { head, .. }| {
            change(head);
            *head = Head::sign(Tools.key(), head.log, head.size, head.root);
        })
    };
    let mut recovered = after(&calls()[..1]);
    recovered.record(Event::Born { identity: Tools.id(), log: LogId([9; 16]), with_key: false });
    let as_seal = Tools.sign(&seal_message(Statements::Envelopes, 7, good.head.root));
    let by_mallory = Head::sign(Mallory.key(), held.log, 7, good.head.root);
    let mut miscounted = after(&[]);
    let mut event = miscounted.decide(Worker, &admitted.frame());
    if let Event::Received(received) = &mut event {
        received.judgement.verdicts.push(Verdict::ADMITTED);
    }
    miscounted
        .history
        .entries
        .push(sealwire_proto::record::Entry::new(miscounted.now, event).into());

    let first = [
        ("a head that extends the one held", bare.clone(), "linked"),
        ("the very head that is held", receipt(&after(&[]), 5, &[]), "linked"),
        ("the head of a new log", receipt(&recovered, 0, &[]), "new_log"),
        ("a shorter log", receipt(&tools(&early[..1]), 0, &[]), "forked"),
        ("another root at the same size", receipt(&tools(&calls()), 5, &[]), "forked"),
        ("a longer log with another past", receipt(&rewritten, 5, &[]), "forked"),
        ("no consistency proof", receipt(&honest, 0, &[]), "forked"),
        ("a size that no log has", resigned(|head| head.size = u64::MAX), "forked"),
        ("an empty log", resigned(|head| head.size = 0), "false"),
    ];
    let later = [
        ("both bursts", good.clone(), "settled 0 admitted, 1 not_granted"),
        ("one burst", receipt(&honest, 5, &[6]), "settled 1 not_granted"),
        ("one burst twice", receipt(&honest, 5, &[5, 5]), "settled 0 admitted"),
        (
            "a burst that came again",
            receipt(&after(&[admitted.clone(), admitted.clone()]), 5, &[6]),
            "settled 0 retry",
        ),
        (
            "another burst with the same number",
            receipt(&after(std::slice::from_ref(&other)), 5, &[5]),
            "nothing",
        ),
        (
            "another burst beside ours",
            receipt(&after(&[other, refused]), 5, &[5, 6]),
            "settled 1 not_granted",
        ),
        ("an entry that is no burst", receipt(&honest, 5, &[1]), "nothing"),
        ("a verdict too many", receipt(&miscounted, 5, &[5]), "nothing"),
        ("no bursts", bare.clone(), "nothing"),
        ("a true verdict in a rewritten log", receipt(&rewritten, 5, &[5]), "forked"),
        ("a new log in mid-session", receipt(&recovered, 5, &[5]), "forked"),
        (
            "a changed verdict",
            changed(&good, |it| it.bursts[1].leaf.verdicts[0] = Verdict::ADMITTED),
            "false",
        ),
        ("a changed entry number", changed(&good, |it| it.bursts[0].entry = 4), "false"),
        ("an entry beyond the head", changed(&good, |it| it.bursts[1].entry = 7), "false"),
        (
            "a path with a hash too many",
            changed(&good, |it| it.bursts[0].path.push(held.root)),
            "false",
        ),
        ("a changed size", changed(&bare, |it| it.head.size += 1), "false"),
        ("a changed log id", changed(&good, |it| it.head.log = LogId([9; 16])), "false"),
        ("another's head", changed(&good, |it| it.head = by_mallory), "false"),
        (
            "another's signature",
            changed(&good, |it| it.head.signature = by_mallory.signature),
            "false",
        ),
        (
            "a seal in place of the signature",
            changed(&good, |it| it.head.signature = as_seal),
            "false",
        ),
    ];

    let worker = worker(held);
    let mut vectors = Vec::new();
    let all = first.map(|case| (true, case)).into_iter().chain(later.map(|case| (false, case)));
    for (is_first, (name, receipt, expected)) in all {
        let mut settled = Vec::new();
        let result = match hear(&worker, receipt.clone(), is_first).as_deref() {
            None => "false",
            Some([]) => "nothing",
            Some([Event::Linked { .. }]) => "linked",
            Some([Event::Abandoned { .. }, Event::Linked { .. }]) => "new_log",
            Some([Event::Forked { .. }]) => "forked",
            Some([Event::Receipted { receipt, settles }]) => {
                let codes = receipt.bursts.iter().map(|burst| burst.leaf.verdicts[0].code);
                settled.extend(settles.iter().map(|entry| entry - 4).zip(codes));
                "settled"
            }
            Some(other) => panic!("{name}: {other:?}"),
        };
        let words: Vec<_> = settled.iter().map(|(burst, code)| format!("{burst} {code}")).collect();
        assert_eq!(format!("{result} {}", words.join(", ")).trim_end(), expected, "{name}");
        let settled = settled.iter().map(|(burst, code)| json!({"burst": burst, "codes": [code]}));
        vectors.push(json!({
            "name": name,
            "first": is_first,
            "receipt": hex(&receipt),
            "result": result,
            "settled": settled.collect::<Vec<_>>(),
        }));
    }
    let sent = calls().map(|call| hex(&call.burst()));
    publish(
        "receipts",
        &json!({"peer": Tools.id(), "held": hex(&held), "sent": sent, "cases": vectors}),
    );
}

#[test]
fn no_byte_of_a_receipt_can_change() {
    let worker = worker(receipt(&tools(&[]), 0, &[]).head);
    let bytes = receipt(&tools(&calls()), 3, &[3, 4]).encode();
    let settles = |bytes: Vec<u8>| {
        let events = Receipt::decode(&bytes.into()).ok().and_then(|it| hear(&worker, it, false));
        matches!(events.as_deref(), Some([Event::Receipted { .. }]))
    };
    assert!(settles(bytes.clone()));
    for offset in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[offset] ^= 1;
        assert!(!settles(changed), "byte {offset}");
    }
}

/// The news that the worker's callers get from these entries.
fn news(worker: &mut Node, events: Vec<Event>) -> Vec<(Position, News)> {
    worker.ledger.handle_durable(worker.ledger.size());
    while worker.ledger.poll_effect().is_some() {}
    events.into_iter().for_each(|event| drop(worker.record(event)));
    assert!(worker.ledger.poll_effect().is_none(), "an effect came before its entry was durable");
    worker.ledger.handle_durable(worker.ledger.size());
    let effects = std::iter::from_fn(|| worker.ledger.poll_effect());
    let news_of = |effect| match effect {
        Effect::Tell(at, news) => Some((at, news)),
        Effect::Lose { entry, count: 1, loss } => Some((Position::new(entry, 0), News::Lost(loss))),
        _ => None,
    };
    effects.filter_map(news_of).collect()
}

#[test]
fn a_receipt_ends_a_refused_call_and_leaves_an_admitted_one_open() {
    let mut worker = worker(receipt(&tools(&[]), 0, &[]).head);
    let events = hear(&worker, receipt(&tools(&calls()), 3, &[3, 4]), false).unwrap();
    let news = news(&mut worker, events);
    assert!(
        matches!(&news[..], [(Position(5000), News::Verdict(it))] if it.code == Code::NotGranted)
    );
    assert!(worker.ledger.peer(&Tools.id()).unwrap().unreceipted.is_empty());
    assert_eq!(
        Vec::from_iter(worker.ledger.calls().map(|(_, call)| call.position)),
        [Position(4000)]
    );
}

#[test]
fn what_may_be_in_an_old_log_is_never_sent_to_a_new_one() {
    let mut worker = worker(receipt(&tools(&[]), 0, &[]).head);
    let burst = Letter::plain().numbered(2).burst();
    worker.record(Event::Sent(Sent { burst, offered: false, about: vec![None] }.into()));
    let mut recovered = tools(&[]);
    recovered.record(Event::Born { identity: Tools.id(), log: LogId([9; 16]), with_key: false });
    let events = hear(&worker, receipt(&recovered, 0, &[]), true).unwrap();
    let unknown = news(&mut worker, events);
    assert!(matches!(
        unknown[..],
        [(Position(4000), News::Lost(Loss::Unknown)), (Position(5000), News::Lost(Loss::Unknown))]
    ));
    let unreceipted = &worker.ledger.peer(&Tools.id()).unwrap().unreceipted;
    assert_eq!(Vec::from_iter(unreceipted.iter().map(|burst| burst.entry)), [6]);
}

#[test]
fn a_burst_is_given_up_at_its_deadline_or_a_week_later_if_it_may_have_arrived() {
    let mut worker = worker(receipt(&tools(&[]), 0, &[]).head);
    let burst = Letter::plain().numbered(2).burst();
    worker.record(Event::Sent(Sent { burst, offered: false, about: vec![None] }.into()));
    let mut lost_at = |seconds| {
        let events = worker.ledger.decide_overdue(at(5 * MINUTE - 1 + seconds));
        let lost = |(at, news)| if let News::Lost(loss) = news { (at, loss) } else { panic!() };
        news(&mut worker, events).into_iter().map(lost).collect::<Vec<_>>()
    };
    assert_eq!(lost_at(0), []);
    assert_eq!(lost_at(1), [(Position(6000), Loss::Undelivered)]);
    assert_eq!(lost_at(7 * DAY), []);
    assert_eq!(lost_at(7 * DAY + 1), [4000, 5000].map(|at| (Position(at), Loss::Unknown)));
}

#[test]
fn a_note_with_other_keys_signatures_verifies() {
    let head = receipt(&crate::encodings::long_log(), 0, &[]).head;
    let note = head.note();
    let (checkpoint, own) = note.split_once("\n\n").unwrap();
    let with = |lines: &[&str]| Head::from_note(&format!("{checkpoint}\n\n{}", lines.concat()));
    let witness = format!("\u{2014} witness.example/w1 {}\n", "QUJD".repeat(26));
    let same_name = witness.replace("witness.example/w1", &head.origin());
    let same_id = own.replace(&head.origin(), "witness.example/w2");
    let forged = Head { signature: [1; 64], ..head }.note();
    let forged = forged.split_once("\n\n").unwrap().1;
    for other in [&witness, &same_name, &same_id, own, &witness.repeat(99)] {
        assert_eq!((with(&[own, other]), with(&[other, own])), (Ok(head), Ok(head)), "{other}");
    }
    for lines in [
        &[&witness, &same_name, &*same_id][..],
        &[own, forged],
        &[forged, own],
        &[own, "\u{2014} witness.example/w1\n"],
        &[own, "\u{2014} witness.example/w1 QUJD\n"],
        &[own, &witness.replace("w1", "w+1")],
        &[own, &witness.repeat(100)],
    ] {
        assert!(with(lines).is_err(), "{lines:?}");
    }
}
