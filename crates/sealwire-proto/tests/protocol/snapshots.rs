//! A snapshot restores the whole ledger. The cases of admission also each go on from one.

use sealwire_proto::cbor::Wire;
use sealwire_proto::ledger::Ledger;

use crate::encodings::long_log;
use crate::forge::*;
use crate::node::Who::Tools;

/// All that a ledger shows, without going through its snapshot.
fn described(ledger: &Ledger) -> Vec<String> {
    let policy = ledger.policy();
    let revoked = crate::node::Who::ALL.map(|who| policy.has_revoked(&who.id()));
    let mut lines = vec![
        format!("{:?}", (ledger.identity(), ledger.log(), ledger.size(), ledger.time())),
        format!("{:?}", (policy.roots(), policy.handlers(), revoked, ledger.rolled_back())),
        format!("{:?}", (ledger.onward_calls(), ledger.decide_overdue(at(99 * DAY)))),
    ];
    let revocations = ledger.tellings().iter();
    lines.extend(revocations.map(|(number, own)| format!("{number} {:?}", own.encode())));
    lines.extend(
        ledger.open_requests(0).map(|(at, it, open)| format!("{at} {} {open:?}", it.digest())),
    );
    lines.extend(ledger.calls().map(|call| format!("{call:?}")));
    for (identity, peer) in ledger.peers() {
        let bursts = peer.unreceipted.iter().map(|(at, it)| (at, it.offered, it.last_deadline));
        lines.push(format!("{:?}", (identity, peer.head, &peer.addresses, Vec::from_iter(bursts))));
    }
    lines.sort();
    lines
}

#[test]
fn a_snapshot_at_any_entry_and_the_tail_after_it_give_the_same_ledger() {
    let node = long_log();
    let entries = &node.history.entries;
    let mut replayed = Ledger::new(&entries[0]).unwrap();
    let mut followers = Vec::new();
    for entry in &entries[1..] {
        followers.push(Ledger::restore(&replayed.snapshot().into(), &node.history).unwrap());
        assert_eq!(described(followers.last().unwrap()), described(&replayed));
        replayed.replay(entry);
        for follower in &mut followers {
            follower.replay(entry);
            assert_eq!(described(follower), described(&replayed));
            assert_eq!(follower.snapshot(), replayed.snapshot());
        }
    }
    assert_eq!(described(&replayed), described(&node.ledger));
}

#[test]
fn a_snapshot_that_is_cut_short_or_names_a_missing_entry_is_an_error() {
    let mut node = crate::node::Node::new(Tools);
    node.receive(Letter::plain().sender, &Letter::plain().frame());
    let snapshot = bytes::Bytes::from(node.ledger.snapshot());
    assert!(Ledger::restore(&snapshot, &node.history).is_ok());
    for end in 0..snapshot.len() {
        assert!(Ledger::restore(&snapshot.slice(..end), &node.history).is_err());
    }
    node.history.entries.pop();
    assert!(Ledger::restore(&snapshot, &node.history).is_err());
}
