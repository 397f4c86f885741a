//! No signed byte can be changed.

use sealwire_proto::Code;
use sealwire_proto::history::Row;
use sealwire_proto::record::Entry;

use crate::cases::form::siblings;
use crate::forge::*;
use crate::node::Who::*;
use crate::node::{Frame, Node};

/// Each change of each byte is refused before step 3, and leaves the frame itself to be admitted.
fn assert_tamper_proof(frame: &Frame, changes: &[u8]) {
    let mut node = Node::new(Tools);
    let is_admitted = |node: &Node| {
        verdicts(&node.decide(Worker, frame)).iter().all(|verdict| verdict.code == Code::Admitted)
    };
    // This also fills the verifier's caches, which must not let a changed copy through.
    assert!(is_admitted(&node));
    for offset in 0..frame.burst.len() + frame.payloads.len() {
        for change in changes {
            let changed = frame.with(|it| {
                *it.burst.iter_mut().chain(&mut it.payloads).nth(offset).unwrap() ^= change;
            });
            let entry = Entry::new(node.now, node.decide(Worker, &changed));
            for verdict in verdicts(entry.event()) {
                let early = [Code::Malformed, Code::UnsupportedVersion, Code::BadSignature];
                assert!(early.contains(&verdict.code), "byte {offset} ^ {change}: {verdict:?}");
            }
            entry.rows(9, |row| assert!(matches!(row, Row::Posting(_)), "byte {offset}: {row:?}"));
            assert!(entry.payloads().is_empty());
            if offset % 16 == 0 {
                node.apply(&entry);
            }
        }
    }
    assert_eq!(node.ledger.open_requests(0).count(), 0);
    assert!(is_admitted(&node));
}

#[test]
fn no_bit_of_a_lone_request_can_change() {
    assert_tamper_proof(&Letter::plain().frame(), &[1, 2, 4, 8, 16, 32, 64, 128]);
}

#[test]
fn no_byte_of_a_burst_with_every_kind_of_grant_can_change() {
    let guarded = at_tools(|it| {
        it.arguments = conditions(&["amount <= 9"]);
        it.budget = budget("amount", 9);
        it.approvers = approvers(1, &[Bob]);
    });
    let rich =
        Letter::request(&chain(|it| it.principal = Some("ada".into()), guarded)).with(|it| {
            it.key = Some("step-1");
            it.approvals = vec![approval(Bob, it, keep)];
            it.delegated = vec![link(Worker, Tools, it.grant.as_ref(), keep)];
        });
    let grants = siblings();
    let opaque =
        Letter::request(&grants[4]).with(|it| it.payload = sealwire_proto::Payload::bytes("x"));
    let letters = [rich, Letter::request(&grants[1]).calling("notes.list"), opaque];
    assert_tamper_proof(&Frame::of(&together(&letters)), &[1, 0xff]);
}

#[test]
fn no_byte_of_a_revocation_can_change() {
    let onward = link(Worker, Bob, Some(&chain(keep, keep)), keep);
    let target = sealwire_proto::revocation::Target::Grant(onward.digest());
    assert_tamper_proof(&Letter::revocation(Worker, target, Some(&onward)).frame(), &[1, 0xff]);
}

#[test]
fn a_frame_cut_short_anywhere_is_malformed() {
    let node = Node::new(Tools);
    let frame = Letter::plain().frame();
    let bursts = (0..frame.burst.len()).map(|end| frame.with(|it| it.burst.truncate(end)));
    let payloads = (0..frame.payloads.len()).map(|end| frame.with(|it| it.payloads.truncate(end)));
    for cut in bursts.chain(payloads) {
        assert_eq!(verdicts(&node.decide(Worker, &cut))[0].code, Code::Malformed);
    }
}

#[test]
fn no_byte_of_a_grants_text_can_change() {
    let text = link(Worker, Bob, Some(&siblings()[2]), keep).to_string();
    assert!(text.parse::<sealwire_proto::grant::Grant>().is_ok());
    for offset in 0..text.len() {
        let mut changed = text.clone();
        changed
            .replace_range(offset..=offset, if &text[offset..=offset] == "0" { "1" } else { "0" });
        assert!(changed.parse::<sealwire_proto::grant::Grant>().is_err(), "character {offset}");
    }
}
