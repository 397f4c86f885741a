//! What comes back when a request ends safe to retry.

use sealwire_proto::grant::Terms;
use sealwire_proto::history::Fact;
use sealwire_proto::record::Event;
use sealwire_proto::{Ending, Outcome, Position};

use super::counts::{named_approval, named_budget, needing};
use crate::forge::*;
use crate::node::Who::*;
use crate::node::{Frame, Node};
use crate::vectors::Suite;

fn limits(uses: u64, limit: u64) -> impl FnOnce(&mut Terms) {
    at_tools(move |it| (it.uses, it.budget) = (Some(uses), budget("amount", limit)))
}

fn next(position: Position) -> Position {
    Position::new(position.entry(), position.index() + 1)
}

#[test]
fn refunds() {
    let mut suite = Suite::version_2();
    let once = Letter::request(&chain(uses(1), uses(1)));
    let paying = Letter::request(&chain(keep, limits(9, 12)));
    suite.case("a use comes back to every link, each time", |case| {
        for round in 0..2 {
            let position = case.post(&once.numbered(2 * round), "admitted");
            case.post(&once.numbered(2 * round + 1), "exhausted @0 uses");
            case.fail_safely(position);
            case.refund(&[round + 1; 2]);
        }
        case.post_all(&vec![once.numbered(4); 2], &["admitted", "exhausted @0 uses"]);
    });
    suite.case("an amount comes back, and no more", |case| {
        let first = case.post_all(&amounts(&paying, &["5.0", "3", "4"]), &["admitted"; 3]);
        case.fail_safely(next(first));
        case.fail_safely(first);
        case.refund(&[2, 8]);
        let letters = amounts(&paying.numbered(3), &["9", "8"]);
        case.post_all(&letters, &["exhausted @1 amount left=8", "admitted"]);
    });
    suite.case("a count that a chain names twice gets one refund", |case| {
        let own = link(Alice, Alice, None, named_budget("amount", 10));
        let letter = Letter::request(&link(Alice, Worker, Some(&own), named_budget("amount", 10)));
        let first = case.post_all(&vec![letter.clone(); 2], &["admitted"; 2]);
        case.fail_safely(first);
        case.refund(&[5]);
        case.post_all(&vec![letter.numbered(2); 2], &["admitted", "exhausted @0 amount left=0"]);
    });
    suite.case("a total does not wrap round, whatever came back", |case| {
        let letter = Letter::request(&chain(keep, named_budget("amount", u64::MAX)));
        let position = case.post_all(&amounts(&letter, &[&u64::MAX.to_string()]), &["admitted"]);
        case.fail_safely(position);
        case.refund(&[u64::MAX]);
        case.post(&letter.numbered(1), "exhausted @1 amount left=18446744073709551615");
    });
    suite.case("no other ending is refunded", |case| {
        let position = case.post(&once, "admitted");
        case.finish(position, Outcome::Failed.into());
        assert_eq!(case.due(), None);
        case.post(&once.numbered(1), "exhausted @0 uses");
    });
    suite.case("a joined request gets nothing back", |case| {
        let keyed = once.with(|it| it.key = Some("step-1"));
        let first = case.post_all(&vec![keyed; 2], &["admitted", "retry"]);
        case.fail_safely(next(first));
        assert_eq!(case.due(), None);
        case.post(&once.numbered(2), "exhausted @0 uses");
        case.fail_safely(first);
        let (_, totals) = case.due().unwrap();
        case.false_refund(&[next(first)], &totals);
        case.refund(&[1, 1]);
    });
    suite.case_from_version_1("only an ending after the rules is refunded", |case| {
        let first = case.post_all(&amounts(&paying, &["5", "7"]), &["admitted"; 2]);
        case.fail_safely(first);
        case.upgrade();
        assert_eq!(case.due(), None);
        case.fail_safely(next(first));
        let (_, totals) = case.due().unwrap();
        let for_the_first = totals.iter().map(|&(count, total)| (count, total.min(5)));
        case.false_refund(&[first], &Vec::from_iter(for_the_first));
        case.refund(&[1, 7]);
        let letters = amounts(&paying.numbered(2), &["8", "7"]);
        case.post_all(&letters, &["exhausted @1 amount left=7", "admitted"]);
    });
    suite.case("false refunds", |case| {
        let letters = amounts(&paying, &["5", "5", "5"]);
        let first =
            case.post_all(&letters, &["admitted", "admitted", "exhausted @1 amount left=2"]);
        case.fail_safely(first);
        let (_, totals) = case.due().unwrap();
        let times = |factor: u64| Vec::from_iter(totals.iter().map(|&(at, it)| (at, it * factor)));
        let open = next(first);
        let refused = next(next(first));
        case.false_refund(&[first], &times(2));
        case.false_refund(&[first], &times(0));
        case.false_refund(&[first], &totals[..1]);
        case.false_refund(&[first], &[totals[1], totals[0]]);
        case.false_refund(&[first], &[totals[0], totals[1], (Fact([0xff; 16]), 1)]);
        case.false_refund(&[first, first], &times(2));
        case.false_refund(&[first, open], &times(2));
        case.false_refund(&[refused], &totals);
        case.false_refund(&[Position::new(99, 0)], &totals);
        case.false_refund(&[], &totals);
        case.refund(&[1, 5]);
        case.false_refund(&[first], &times(2));
    });

    let one = Letter::request(&chain(needing(1, &[Bob, Carol]), keep));
    let bobs = approval(Bob, &one, keep);
    let carols = approval(Carol, &one, keep);
    let spent = "exhausted @0 approvals";
    suite.case("an approval comes back, and so does a spare one", |case| {
        let position = case.post(&one.approved(&[&bobs, &carols]), "admitted");
        case.fail_safely(position);
        case.refund(&[1, 1]);
        let letters = [&bobs, &carols, &bobs].map(|it| one.numbered(1).approved(&[it]));
        case.post_all(&letters, &["admitted", "admitted", spent]);
    });
    suite.case("two approvals of one request get one use back", |case| {
        let [bobs, carols] = [Bob, Carol].map(|who| named_approval(who, &one, 1, 1));
        let position = case.post(&one.approved(&[&bobs, &carols]), "admitted");
        case.fail_safely(position);
        case.refund(&[1]);
        let letters = [&carols, &bobs].map(|it| one.numbered(1).approved(&[it]));
        case.post_all(&letters, &["admitted", spent]);
    });
    suite.case("an approval that was spent before stays spent", |case| {
        case.post(&one.approved(&[&bobs]), "admitted");
        let position = case.post(&one.numbered(1).approved(&[&bobs, &carols]), "admitted");
        case.fail_safely(position);
        case.refund(&[1]);
        let letters = [&bobs, &carols].map(|it| one.numbered(2).approved(&[it]));
        case.post_all(&letters, &[spent, "admitted"]);
    });
    suite.case("also if that was in the same burst", |case| {
        let letters = [one.approved(&[&bobs]), one.approved(&[&bobs, &carols])];
        let first = case.post_all(&letters, &["admitted"; 2]);
        case.fail_safely(next(first));
        case.refund(&[1]);
        case.post(&one.numbered(2).approved(&[&bobs]), spent);
    });
    suite.case("a grant gets nothing back by posing as an approval", |case| {
        let counted = link(Alice, Worker, None, uses(1));
        let letters = [Letter::request(&counted), Letter::plain().approved(&[&counted])];
        let first = case.post_all(&letters, &["admitted"; 2]);
        case.fail_safely(next(first));
        case.refund(&[]);
        case.post(&letters[0].numbered(2), "exhausted @0 uses");
    });
    suite.publish("refunds");
}

#[test]
fn an_erased_payload_forfeits_only_its_own_amount() {
    let mut node = Node::new(Tools);
    node.record(Event::Rules { version: 2 });
    let paying = Letter::request(&chain(keep, limits(9, 12)));
    let first = Position::new(node.ledger.size(), 0);
    node.receive(Worker, &Frame::of(&together(&amounts(&paying, &["5", "3"]))));
    node.record(Event::Erased { payloads: vec![(first.entry(), vec![0])] });
    // Only a ledger that is read back lacks the payload.
    node.ledger = node.restored();
    let ending = Ending::failed(true);
    node.record(Event::Finished { requests: vec![(first, ending), (next(first), ending)] });

    let refund = node.ledger.decide_refund(&node.history).unwrap();
    let Some(Event::Refunded { totals, .. }) = refund else { panic!("no refund is due") };
    let mut totals: Vec<_> = totals.into_iter().map(|(_, total)| total).collect();
    totals.sort_unstable();
    assert_eq!(totals, [2, 3], "both uses, and the amount that is known");
}
