//! A snapshot restores the whole ledger. The cases of admission also each go on from one.

use sealwire_proto::burst::Arrival;
use sealwire_proto::cbor::Wire;
use sealwire_proto::ledger::Ledger;
use sealwire_proto::{Position, Verifier};

use crate::encodings::long_log;
use crate::forge::*;
use crate::node::Who::{Alice, Planner, Tools};
use crate::node::{Frame, NaiveHistory, Node};
use crate::version_2::encodings::upgraded_log;
use crate::version_2::endings::endings_log;

/// All that a ledger shows, without going through its snapshot.
fn described(ledger: &Ledger, history: &NaiveHistory) -> Vec<String> {
    let policy = ledger.policy();
    let revoked = crate::node::Who::ALL.map(|who| policy.has_revoked(&who.id(), history));
    let mut lines = vec![
        format!("{:?}", (ledger.identity(), ledger.log(), ledger.size(), ledger.time())),
        format!("{:?}", (policy.roots(), policy.handlers(), revoked, ledger.rolled_back())),
        format!("{:?}", (ledger.onward_calls(), ledger.decide_overdue(at(99 * DAY)))),
        format!("{:?}", (ledger.listed_roots(), ledger.trust_removals())),
        format!("{:?}", ledger.last_restore_refuses_grants()),
        format!("{:?}", (ledger.decide_silent(at(99 * DAY)), ledger.first_wanted(at(0)))),
    ];
    let revocations = ledger.tellings().iter();
    lines.extend(revocations.map(|(number, own)| format!("{number} {:?}", own.encode())));
    lines.extend(
        ledger.tellings().values().map(|telling| {
            format!("{:?}", ledger.telling(&telling.revoked).map(|(place, _)| place))
        }),
    );
    lines.extend(
        ledger.open_requests(0).map(|(at, it, open)| format!("{at} {} {open:?}", it.digest())),
    );
    lines.extend(ledger.calls().map(|call| format!("{call:?}")));
    for (identity, peer) in ledger.peers() {
        let sent =
            (0..ledger.size()).flat_map(|entry| (0..6).map(move |at| Position::new(entry, at)));
        let unended = Vec::from_iter(sent.filter(|at| ledger.is_unended(identity, *at)));
        lines.push(format!("{:?}", (identity, unended, ledger.unended_entries(identity))));
        let bursts = peer.unreceipted.iter();
        lines.push(format!("{:?}", (identity, peer.head, &peer.addresses, Vec::from_iter(bursts))));
    }
    lines.sort();
    lines
}

/// What it would log now: its refunds, and its verdicts on calls that show its rules, the keys from
/// before them, and the time of its last restore.
fn decided(ledger: &Ledger, history: &NaiveHistory) -> Vec<String> {
    let exact = chain(keep, at_tools(|it| it.payload = Some(Letter::plain().commitment())));
    let whole_float = Letter::request(&exact).carrying(r#"{"amount":5.0}"#);
    let planners = Letter::request(&link(Alice, Planner, None, keep));
    let mut lines = vec![format!("{:?}", ledger.decide_refund(history))];
    for letter in [whole_float, planners.with(|it| it.key = Some("step-1"))] {
        let Frame { burst, payloads } = letter.with(|it| it.run = 7).frame();
        let arrival = Arrival::open(&burst.into(), payloads.into(), &Verifier::default());
        let event = ledger.decide_arrival(letter.sender.id(), arrival, history, ledger.time());
        lines.push(format!("{:?}", verdicts(&event.unwrap())));
    }
    lines
}

fn assert_any_snapshot_will_do(node: &Node) {
    let entries = &node.history.entries;
    let history = &node.history;
    let mut replayed = Ledger::new(&entries[0]).unwrap();
    let mut followers = Vec::new();
    for entry in &entries[1..] {
        let restored = Ledger::restore(&replayed.snapshot().into(), history).unwrap();
        assert_eq!(described(&restored, history), described(&replayed, history));
        assert_eq!(decided(&restored, history), decided(&replayed, history));
        followers.push(restored);
        replayed.replay(entry);
        for follower in &mut followers {
            follower.replay(entry);
            assert_eq!(described(follower, history), described(&replayed, history));
            assert_eq!(follower.snapshot(), replayed.snapshot());
        }
    }
    assert_eq!(described(&replayed, history), described(&node.ledger, history));
}

#[test]
fn a_snapshot_at_any_entry_and_the_tail_after_it_give_the_same_ledger() {
    assert_any_snapshot_will_do(&long_log());
    assert_any_snapshot_will_do(&upgraded_log());
    assert_any_snapshot_will_do(&endings_log());
}

#[test]
fn a_snapshot_that_is_cut_short_or_names_a_missing_entry_is_an_error() {
    let mut node = Node::new(Tools);
    node.receive(Letter::plain().sender, &Letter::plain().frame());
    let snapshot = bytes::Bytes::from(node.ledger.snapshot());
    assert!(Ledger::restore(&snapshot, &node.history).is_ok());
    for end in 0..snapshot.len() {
        assert!(Ledger::restore(&snapshot.slice(..end), &node.history).is_err());
    }
    node.history.entries.pop();
    assert!(Ledger::restore(&snapshot, &node.history).is_err());
}
