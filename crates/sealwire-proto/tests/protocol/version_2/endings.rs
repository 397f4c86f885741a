//! How a sender hears the end of a request that wants no reply, and peers that leave memory.

use bytes::Bytes;
use sealwire_proto::burst::Burst;
use sealwire_proto::cbor::Wire;
use sealwire_proto::endings::{BurstEndings, Endings, Place, Span};
use sealwire_proto::envelope::Kind;
use sealwire_proto::grant::Grant;
use sealwire_proto::internal::HeadExt;
use sealwire_proto::ledger::{Recheck, Saved};
use sealwire_proto::receipt::{Inclusion, Leaf, Receipt};
use sealwire_proto::record::{Entry, Event, Loss, Part, Sent};
use sealwire_proto::revocation::{Duty, Recipient, Revoked, Target};
use sealwire_proto::session::{Answer, Question};
use sealwire_proto::{Code, Digest, Ending, Head, LogId, Outcome, Position, StopCause};
use serde_json::{Value, json};

use crate::encodings::log_vectors;
use crate::forge::field::ENVELOPES;
use crate::forge::*;
use crate::invalid::{refused, unhex};
use crate::node::Node;
use crate::node::Who::{self, *};
use crate::vectors::{Case, Suite, hex, publish};

const UNKNOWN: &str = "unknown_request";

fn tools_grant() -> Grant {
    link(Alice, Tools, None, keep)
}

/// The tools' call to the worker.
fn call() -> Letter {
    Letter::request(&tools_grant()).with(|it| it.receiver = Worker)
}

fn post() -> Letter {
    call().with(|it| it.kind = Kind::Request { wants_reply: false })
}

fn place(burst: &Burst, index: u16) -> Place {
    Place { root: burst.seal().root, index }
}

/// The reply that carries the failure of a request that was sent alone.
fn failure(request: &Letter) -> Letter {
    let reply = request.reply(0, Some(Ending::failed(false))).carrying(r#""it broke""#);
    Letter { answers: Some(place(&request.burst(), 0)), ..reply }
}

fn span(first: u16, count: u16, ending: impl Into<Ending>) -> Span {
    Span { first, count, ending: ending.into() }
}

fn signed(signer: Who, burst: &Burst, spans: &[Span]) -> Endings {
    Endings::sign(signer.key(), vec![BurstEndings { root: burst.seal().root, spans: spans.into() }])
}

/// What the node would log for them.
fn hear(node: &Node, endings: Endings) -> Option<Event> {
    let signer = endings.receiver;
    let endings = endings.verify(&signer, &node.verifier).unwrap();
    node.ledger.decide_endings(endings, &node.history).unwrap()
}

fn send(node: &mut Node, letters: &[Letter]) -> u64 {
    let about = vec![None; letters.len()];
    node.record(Event::Sent(Sent { burst: together(letters), offered: true, about }.into()));
    node.ledger.size() - 1
}

/// A receipt for the entry `sent`, from a worker's log that holds nothing else.
fn receipted(node: &Node, sent: u64, codes: &[Code]) -> Event {
    let verdicts = codes.iter().map(|&code| code.into()).collect();
    let leaf = Leaf { verdicts, ..node.history.entries[sent as usize].leaf() };
    let head = Head::sign(Worker.key(), LogId([3; 16]), 1, leaf.hash());
    let bursts = vec![Inclusion { entry: 0, leaf, path: Vec::new() }];
    let receipt = Receipt { head, consistency: Vec::new(), bursts }.into();
    Event::Receipted { receipt, settles: vec![sent] }
}

/// Sends a post, and has its receipt.
fn settle(case: &mut Case, code: Code) -> Position {
    case.send(&post());
    let sent = case.node.ledger.size() - 1;
    case.log_entry(receipted(&case.node, sent, &[code]));
    Position::new(sent, 0)
}

fn the_worker(node: &Node) -> Box<Saved> {
    Saved { peers: node.ledger.save_peers(|peer| *peer == Worker.id()), tellings: vec![] }.into()
}

fn recall(node: &Node) -> Event {
    node.ledger.decide_recall_peer(&Worker.id(), &node.history).unwrap().unwrap()
}

#[test]
fn lone_replies() {
    let mut suite = Suite::version_2();
    let reply = failure(&post());
    let numbered = |sequence, change: fn(&mut Letter)| reply.numbered(sequence).with(change);
    suite.case("a lone reply is accepted once", |case| {
        settle(case, Code::Admitted);
        case.post(&reply, "admitted");
        case.post(&reply.numbered(1), UNKNOWN);
        let done = signed(Worker, &post().burst(), &[span(0, 1, Outcome::Done)]);
        assert!(hear(&case.node, done).is_none(), "an ending after it is no news");
    });
    suite.case("also before its request's receipt", |case| {
        case.send(&post());
        let sent = case.node.ledger.size() - 1;
        case.post_all(&vec![reply.clone(); 2], &["admitted", "conflict part"]);
        case.log_entry(receipted(&case.node, sent, &[Code::Admitted]));
        case.post(&reply.numbered(2), UNKNOWN);
    });
    suite.case("it must name its request's peer, place, digest and scope", |case| {
        settle(case, Code::Admitted);
        case.post(&numbered(0, |it| it.sender = Mallory), UNKNOWN);
        case.post(&numbered(0, |it| it.answers = None), UNKNOWN);
        case.post(&numbered(1, |it| it.answers.as_mut().unwrap().root.0[0] ^= 1), UNKNOWN);
        case.post(&numbered(2, |it| it.answers.as_mut().unwrap().index = 1), UNKNOWN);
        let other = failure(&post().carrying("1"));
        case.post(&Letter { answers: reply.answers, ..other.numbered(3) }, UNKNOWN);
        case.post(&numbered(4, |it| it.task = other_task()), "wrong_task task");
        case.post(&numbered(5, |it| it.capability = "notes.list"), "wrong_task task");
        let second = post().reply(1, Some(Ending::failed(false)));
        case.post(&Letter { answers: reply.answers, ..second.numbered(6) }, "conflict part");
        case.post(&reply.numbered(7), "admitted");
    });
    suite.case("an index does not reach into the next entry", |case| {
        let next = post().numbered(1);
        case.send(&post());
        case.send(&next);
        let answers = Some(place(&post().burst(), 1000));
        case.post(&Letter { answers, ..failure(&next) }, UNKNOWN);
    });
    suite.case("a call gets no lone reply", |case| {
        case.send(&call());
        case.post(&failure(&call()), UNKNOWN);
    });
    suite.case("none comes after an ending", |case| {
        settle(case, Code::Admitted);
        let done = signed(Worker, &post().burst(), &[span(0, 1, Outcome::Done)]);
        case.log_entry(hear(&case.node, done).unwrap());
        case.post(&reply, UNKNOWN);
    });
    suite.case("nor after a refusal", |case| {
        settle(case, Code::Expired);
        case.post(&reply, UNKNOWN);
    });
    suite.case("nor after the wait was given up", |case| {
        settle(case, Code::Admitted);
        assert!(case.node.ledger.decide_silent(at(7 * DAY)).is_empty());
        case.wait_until(at(8 * DAY));
        case.log_entry(case.node.ledger.decide_silent(case.node.now).remove(0));
        case.post(&reply, UNKNOWN);
    });
    suite.case("nor after its burst was", |case| {
        case.send(&post());
        let bursts = vec![(case.node.ledger.size() - 1, Loss::Unknown)];
        case.log_entry(Event::Abandoned { peer: Worker.id(), bursts, calls: Vec::new() });
        case.post(&reply, UNKNOWN);
    });
    suite.case("nor after a recovery", |case| {
        settle(case, Code::Admitted);
        case.recover();
        case.post(&reply, UNKNOWN);
    });
    suite.case_from_version_1("nor for a request with a receipt from before the rules", |case| {
        settle(case, Code::Admitted);
        case.upgrade();
        case.post(&reply, UNKNOWN);
    });

    let onward = Letter::plain().with(|it| (it.cause, it.started) = (Some(SOME), Some(false)));
    suite.letter("a call that a handler started", onward.clone(), "admitted");
    for (name, letter) in [
        ("started, with no cause", onward.with(|it| it.cause = None)),
        ("started, and wanting no reply", onward.with(|it| it.kind = post().kind)),
        ("a place on a request", Letter::plain().with(|it| it.answers = reply.answers)),
        ("a place on a part", Letter { answers: reply.answers, ..post().reply(0, None) }),
        ("started, as a number", Letter::plain().with(|it| it.unknown = extensions([8]))),
        (
            "a place that is a number",
            call().reply(0, None).with(|it| it.unknown = extensions([10])),
        ),
    ] {
        suite.letter(name, letter, "malformed");
    }
    let stopped = call().reply(0, Some(Ending::dropped(StopCause::Deadline)));
    suite.case("a last reply says what stopped its request", |case| {
        case.send(&call());
        let failed = stopped.frame().set(&[ENVELOPES, 0, 1, 0, 3, 0], 1);
        case.receive(Worker, &failed, &["malformed"]);
        case.post(&stopped, "admitted");
    });
    suite.publish("lone-replies");
}

const SOME: Digest = Digest([7; 32]);

#[test]
fn forgotten_peers() {
    let mut suite = Suite::version_2();
    let call = call().numbered(1);
    suite.case("a recalled peer's requests are open again", |case| {
        settle(case, Code::Admitted);
        case.send(&call);
        case.post(&call.reply(0, None), "admitted");
        case.log_entry(Event::Forgotten(the_worker(&case.node)));
        case.post(&call.reply(1, None), UNKNOWN);
        case.log_entry(recall(&case.node));
        case.post(&call.reply(1, None).numbered(2), "admitted");
        case.post(&failure(&post()).numbered(3), "admitted");
    });
    suite.case("but not after a recovery", |case| {
        settle(case, Code::Admitted);
        let saved = the_worker(&case.node);
        case.log_entry(Event::Forgotten(saved.clone()));
        case.recover();
        case.false_entry(Event::Recalled(saved));
        case.log_entry(recall(&case.node));
        case.post(&failure(&post()), UNKNOWN);
    });
    suite.case("a request that has ended cannot be brought back", |case| {
        case.send(&call);
        let open = the_worker(&case.node);
        case.false_entry(Event::Recalled(open.clone()));
        case.post(&call.reply(0, Some(Outcome::Done.into())), "admitted");
        case.false_entry(Event::Forgotten(open.clone()));
        case.log_entry(Event::Forgotten(the_worker(&case.node)));
        case.false_entry(Event::Recalled(open));
    });
    suite.publish("forgetting");
}

fn upgraded() -> Node {
    let mut node = Node::new(Tools);
    node.record(Event::Rules { version: 2 });
    node
}

#[test]
fn only_endings_that_are_news_are_logged() {
    let mut node = upgraded();
    let letters = [post(), post(), call(), post()];
    let sent = send(&mut node, &letters);
    let burst = together(&letters);
    let all = [span(0, 1000, Outcome::Done)];
    assert!(hear(&node, signed(Mallory, &burst, &all)).is_none(), "they are another peer's");
    assert!(hear(&node, signed(Worker, &post().burst(), &all)).is_none(), "it was never sent");
    node.record(hear(&node, signed(Worker, &burst, &[span(0, 1, Outcome::Failed)])).unwrap());

    let said = signed(Worker, &burst, &all).bursts.remove(0);
    let twice = Endings::sign(Worker.key(), vec![said; 2]);
    let event = hear(&node, twice.clone()).unwrap();
    let Event::Ended { settles, .. } = &event else { panic!("{event:?}") };
    assert_eq!(*settles, [1, 3].map(|index| (sent, span(index, 1, Outcome::Done))));
    node.record(event);
    assert!(hear(&node, twice).is_none());
}

/// The tools' log, with each entry about endings, forgotten peers and dropped requests.
pub fn endings_log() -> Node {
    let mut node = upgraded();
    let letters = [post(), post(), post(), post(), call(), post()];
    let burst = together(&letters);
    node.record(Event::Addressed { peer: Worker.id(), addresses: vec!["localhost:7401".into()] });
    let sent = send(&mut node, &letters);
    node.record(hear(&node, signed(Worker, &burst, &[span(0, 1, Outcome::Done)])).unwrap());
    let mut codes = [Code::Admitted; 6];
    codes[5] = Code::Expired;
    let event = receipted(&node, sent, &codes);
    let Event::Receipted { receipt, .. } = &event else { unreachable!() };
    node.record(Event::Linked { head: receipt.head.into() });
    node.record(event);
    send(&mut node, &[post().numbered(6), call()]);

    let revoked = Revoked { target: Target::Task(other_task()), signer: Tools.id() };
    let hearer =
        |peer: Who, until| Recipient { peer: peer.id(), duty: Duty::Hear, standing: None, until };
    let recipients = vec![hearer(Bob, at(HOUR)), hearer(Carol, at(0))];
    node.record(Event::Telling { revoked, recipients });
    let tellings = Vec::from_iter(node.ledger.tellings().clone());
    node.record(Event::Forgotten(Saved { tellings, ..*the_worker(&node) }.into()));
    node.record(recall(&node));
    let tellings = Vec::from_iter(node.ledger.forgotten_telling(&revoked, &node.history).unwrap());
    node.record(Event::Recalled(Saved { peers: Vec::new(), tellings }.into()));

    let spans = [span(0, 1, Outcome::Done), span(1, 1, Ending::dropped(StopCause::Expiry))];
    node.record(hear(&node, signed(Worker, &burst, &spans)).unwrap());
    let third = failure(&post().numbered(2));
    node.receive(Worker, &Letter { answers: Some(place(&burst, 2)), ..third }.frame());

    let once = Letter::request(&chain(keep, uses(1))).with(|it| it.key = Some("step-1"));
    let request = Position::new(node.ledger.size(), 0);
    node.receive(Worker, &once.with(|it| it.kind = post().kind).frame());
    node.record(Event::Claimed { requests: vec![request] });
    node.record(Event::Released { requests: vec![request] });
    node.now = at(8 * DAY);
    node.record(Event::Finished {
        requests: vec![(request, Ending::dropped(StopCause::Deadline))],
    });
    node.record(node.ledger.decide_refund(&node.history).unwrap().unwrap());
    node.record(super::revival::decide(&node, request).unwrap());
    node.record(Event::Finished { requests: vec![(request, Outcome::Done.into())] });
    node.record(node.ledger.decide_silent(node.now).remove(0));
    node
}

#[test]
fn a_log_with_each_entry_about_endings() {
    publish("v2/endings-log", &log_vectors(&endings_log()));
}

/// Or a part that version 1 summarized would get another digest.
#[test]
fn a_summary_has_neither_the_one_way_nor_the_only_parts_fact() {
    let mut node = Node::new(Tools);
    let posted = send(&mut node, &[post()]);
    send(&mut node, &[call().numbered(1)]);
    node.receive(Worker, &call().numbered(1).reply(0, None).frame());
    for (number, facts) in [(posted, 0), (posted + 2, 1)] {
        let entry = &node.history.entries[number as usize];
        let summary = entry.summarize(number, Part { first: 0, end: 9 });
        let Event::Summary(summary) = summary.event() else { unreachable!() };
        assert_eq!(summary.latest.len(), facts, "only a lane's is left");
    }
}

#[test]
fn a_forged_entry_may_name_any_number() {
    let mut node = upgraded();
    send(&mut node, &[post()]);
    let done = span(999, 1, Outcome::Done);
    let endings = signed(Worker, &post().burst(), &[done]).into();
    let bursts = vec![(u64::MAX, Loss::Unknown)];
    node.record(Event::Ended { endings, settles: vec![(u64::MAX, done)] });
    node.record(Event::Abandoned { peer: Worker.id(), bursts, calls: Vec::new() });
    let revived = Event::Revived { request: Position(u64::MAX), counts: Vec::new() };
    let recheck = node.ledger.recheck(&Entry::new(node.now, revived), &node.history);
    assert_eq!(recheck.unwrap(), Recheck::Differs(0));

    // A call that has had all the parts that there can be.
    send(&mut node, &[call().numbered(1)]);
    let saved = hex(&*the_worker(&node));
    let deadline = hex(&call().deadline);
    let forged =
        saved.replace(&format!("{deadline}00f6f6"), &format!("{deadline}1b{:x}f6f6", u64::MAX));
    node.record(Event::Recalled(Saved::decode(&unhex(&forged)).unwrap().into()));
    let last = call().numbered(1).reply(u64::MAX, None).numbered(0);
    assert_eq!(verdicts(node.receive(Worker, &last.frame()).event())[0].code, Code::Admitted);
}

/// Like [`refused`], with more that are valid than the first.
pub fn format(reads: impl Fn(&str) -> bool, valid: &[String], invalid: &[(&str, String)]) -> Value {
    assert!(valid.iter().all(|text| reads(text)));
    let mut vectors = refused(reads, &valid[0], invalid);
    vectors["others"] = valid[1..].into();
    vectors
}

fn endings() -> Value {
    let causes = [StopCause::Cancel, StopCause::Revocation, StopCause::Deadline, StopCause::Expiry];
    let mut valid = Vec::from(causes.map(|cause| hex(&Ending::dropped(cause))));
    valid.extend(["8202f5", "8302f400"].map(String::from));
    let invalid = [
        ("an unknown cause", "8302f504"),
        ("a cause that is null", "8302f5f6"),
        ("a cause of a request that is done", "8300f400"),
        ("a cause of a failure", "8301f500"),
        ("a cause of an interruption", "8303f400"),
        ("a field after the cause", "8402f50000"),
    ];
    let invalid = invalid.map(|(name, input)| (name, input.into()));
    format(|text| Ending::decode(&unhex(text)).is_ok(), &valid, &invalid)
}

fn answers() -> Value {
    let burst = post().burst();
    let answer = |endings: Endings| hex(&Answer::Endings(endings.into()));
    let done = |first, count| span(first, count, Outcome::Done);
    let of = |spans: &[Span]| answer(signed(Worker, &burst, spans));
    let good = signed(Worker, &burst, &[done(0, 1)]);
    let many = |count| answer(Endings::sign(Worker.key(), vec![good.bursts[0].clone(); count]));
    let failed = signed(Worker, &burst, &[span(0, 1, Outcome::Failed)]);
    let mallorys = signed(Mallory, &burst, &[done(0, 1)]);
    let valid = [of(&[done(0, 1)]), of(&[done(0, 1), done(1, 999)]), many(0), many(256)];
    let invalid = [
        ("no spans", of(&[])),
        ("an empty span", of(&[done(0, 0)])),
        ("a span past the last envelope of any burst", of(&[done(1, 1000)])),
        ("spans that overlap", of(&[done(0, 2), done(1, 1)])),
        ("spans out of order", of(&[done(1, 1), done(0, 1)])),
        ("257 bursts", many(257)),
        ("an ending that was not signed", answer(Endings { signature: good.signature, ..failed })),
        ("another signer", answer(Endings { receiver: Worker.id(), ..mallorys.clone() })),
        ("another receiver's", answer(mallorys)),
    ];
    let reads = |text: &str| match Answer::decode(&unhex(text)) {
        Ok(Answer::Endings(it)) => it.verify(&Worker.id(), &Default::default()).is_some(),
        _ => false,
    };
    format(reads, &valid, &invalid)
}

fn questions() -> Value {
    let head = Head::sign(Tools.key(), LogId([4; 16]), 1, SOME);
    let valid = [Question::Endings(17), Question::Offer(head.into())].map(|it| hex(&it));
    let invalid = [
        ("a bare head", hex(&head)),
        ("an offer of a number", "820011".into()),
        ("no entry", "01".into()),
        ("the number after the last", "820211".into()),
    ];
    format(|text| Question::decode(&unhex(text)).is_ok(), &valid, &invalid)
}

fn entries() -> Value {
    let entry = |event| hex::encode(Entry::new(at(0), event).bytes());
    let ended = |settled| {
        let endings = signed(Worker, &post().burst(), &[span(0, 1, Outcome::Done)]).into();
        entry(Event::Ended { endings, settles: vec![(4, settled)] })
    };
    let mut node = upgraded();
    send(&mut node, &[post()]);
    let forgotten = entry(Event::Forgotten(the_worker(&node)));
    let deadline = hex(&post().deadline);
    let counted =
        |count| forgotten.replace(&format!("{deadline}01"), &format!("{deadline}{count}"));
    let released = entry(Event::Released { requests: vec![Position(4000)] });
    let valid = [ended(span(0, 1, Outcome::Done)), counted("1903e8"), released.clone()];
    let invalid = [
        ("it settles an empty span", ended(span(0, 0, Outcome::Done))),
        ("it settles a span past any burst", ended(span(1000, 1, Outcome::Done))),
        ("a forgotten burst of 1,001 envelopes", counted("1903e9")),
        ("unheard, without its peer", released.replace("821821", "821820")),
        ("revived, without its counts", released.replace("82182181", "821824")),
    ];
    format(|text| Entry::decode(unhex(text), Bytes::new()).is_ok(), &valid, &invalid)
}

#[test]
fn formats_of_endings() {
    let example = signed(Worker, &post().burst(), &[span(0, 1, Outcome::Done)]);
    let digest = Digest::of(&[&example.bursts.encode()]);
    let bytes = [&b"sealwire endings 1\0"[..], &digest.0].concat();
    assert_eq!(example.signature, Worker.sign(&bytes));
    let vectors = json!({
        "signed": {"receiver": Worker.id(), "endings": hex(&example), "bytes": hex::encode(bytes)},
        "endings": endings(),
        "answers": answers(),
        "questions": questions(),
        "entries": entries(),
    });
    publish("v2/endings", &vectors);
}
