//! A dropped request that runs after all takes back its key and its counts.

use sealwire_proto::history::History;
use sealwire_proto::record::Event;
use sealwire_proto::revocation::Target;
use sealwire_proto::{Code, Ending, Outcome, Position, StopCause};

use super::counts::needing;
use crate::forge::*;
use crate::node::Node;
use crate::node::Who::*;
use crate::vectors::{Case, Suite};

pub fn decide(node: &Node, request: Position) -> Result<Event, Code> {
    let logged = node.history.logged(request).unwrap();
    let decided = node.ledger.decide_revival(&logged, &node.history, node.now).unwrap();
    decided.map(|counts| Event::Revived { request, counts }).map_err(|verdict| verdict.code)
}

fn uncharged(request: Position) -> Event {
    Event::Revived { request, counts: Vec::new() }
}

/// The request is admitted, and its deadline passes in the queue.
fn dropped(case: &mut Case, letter: &Letter) -> Position {
    let request = case.post(letter, "admitted");
    case.finish(request, Ending::dropped(StopCause::Deadline));
    request
}

#[test]
fn revivals() {
    let mut suite = Suite::version_2();
    let plain = Letter::plain();
    let once = Letter::request(&chain(keep, uses(1)));
    let keyed = plain.with(|it| it.key = Some("step-1"));
    suite.case("a revived request is charged again", |case| {
        let request = dropped(case, &once);
        case.refund(&[1]);
        case.false_entry(uncharged(request));
        case.log_entry(decide(&case.node, request).unwrap());
        case.post(&once.numbered(1), "exhausted @1 uses");
    });
    suite.case("it has its key again", |case| {
        let request = dropped(case, &keyed);
        case.log_entry(uncharged(request));
        case.post(&keyed.numbered(1), "retry");
        case.false_entry(uncharged(request));
    });
    suite.case("its grant may have expired", |case| {
        let request = dropped(case, &plain);
        case.wait_until(at(DAY));
        case.log_entry(uncharged(request));
    });
    suite.case("but not its approval", |case| {
        let letter = Letter::request(&chain(needing(1, &[Bob]), keep));
        let request = dropped(case, &letter.approved(&[&approval(Bob, &letter, keep)]));
        case.refund(&[1]);
        let in_time = decide(&case.node, request).unwrap();
        case.wait_until(at(DAY));
        assert_eq!(decide(&case.node, request).unwrap_err(), Code::Expired);
        case.false_entry(in_time);
    });
    suite.case("another request has spent its use", |case| {
        let request = dropped(case, &once);
        case.refund(&[1]);
        let in_time = decide(&case.node, request).unwrap();
        case.post(&once.numbered(1), "admitted");
        assert_eq!(decide(&case.node, request).unwrap_err(), Code::Exhausted);
        case.false_entry(in_time);
    });
    suite.case("another request has taken its key", |case| {
        let request = dropped(case, &keyed);
        case.post(&keyed.numbered(1), "admitted");
        assert_eq!(decide(&case.node, request).unwrap_err(), Code::Conflict);
        case.false_entry(uncharged(request));
    });
    suite.case("its sender is revoked", |case| {
        let request = dropped(case, &plain);
        case.revoke(Target::Identity(Worker.id()));
        case.false_entry(uncharged(request));
    });
    suite.case("only an admitted request that was dropped is revived", |case| {
        let refused = case.post(&plain.calling("work.export"), "not_granted @0");
        case.finish(refused, Ending::dropped(StopCause::Deadline));
        case.false_entry(uncharged(refused));
        let stopped = Ending { safe_to_retry: false, ..Ending::dropped(StopCause::Deadline) };
        let cancelled = Ending::dropped(StopCause::Cancel);
        let endings = [Outcome::Done.into(), Ending::failed(true), stopped, cancelled];
        for (sequence, ending) in (1..).zip(endings) {
            let request = case.post(&plain.numbered(sequence), "admitted");
            case.false_entry(uncharged(request));
            case.finish(request, ending);
            case.false_entry(uncharged(request));
        }
        case.false_entry(uncharged(Position::new(99, 0)));
    });
    suite.publish("revival");
}

#[test]
fn a_repeat_that_wants_no_reply_joins_only_under_the_rules_of_version_2() {
    let post = Letter::plain().with(|it| it.key = Some("step-1"));
    let post =
        post.with(|it| it.kind = sealwire_proto::envelope::Kind::Request { wants_reply: false });
    for (version, open) in [(1, 1), (2, 2)] {
        let mut node = Node::new(Tools);
        node.record(Event::Rules { version });
        node.receive(Worker, &post.frame());
        node.receive(Worker, &post.numbered(1).frame());
        assert_eq!(node.ledger.open_requests(0).count(), open);
    }
}
