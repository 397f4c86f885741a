//! The first failure is the verdict.

use sealwire_proto::grant::Terms;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::revocation::Target;
use sealwire_proto::{Code, Payload};

use crate::forge::*;
use crate::node::Who::{self, *};
use crate::node::{Frame, Node, START};
use crate::vectors::{Suite, in_words};

/// All that can be wrong with one request.
struct Faulty {
    carrier: Who,
    root: Who,
    first: Terms,
    second: Terms,
    letter: Letter,
    damage: Vec<fn(&mut Frame)>,
}

type Fault = fn(&mut Faulty);

/// In the order of `docs/protocol.md`. The node has admitted number 0 with the key `taken`, has
/// revoked Carol, and has been recovered.
const FAULTS: &[(&str, Fault)] = &[
    ("unsupported_version", |it| it.damage.push(|frame| frame.burst[2] = 2)),
    ("malformed", |it| it.damage.push(|frame| frame.payloads.push(0))),
    ("bad_signature", |it| it.damage.push(|frame| frame.payloads[6] ^= 1)),
    ("wrong_receiver", |it| it.letter.receiver = Bob),
    ("replay", |it| it.carrier = Mallory),
    ("conflict sequence", |it| it.letter.sequence = 0),
    ("untrusted_root @0", |it| it.root = Mallory),
    ("broken_chain @1 depth", |it| it.second.depth = 9),
    ("wrong_holder @1", |it| it.second.holder = Bob.id()),
    ("wrong_task @1", |it| it.letter.task = other_task()),
    ("revoked @0", |it| (it.first.holder, it.second.issuer) = (Carol.id(), Carol.id())),
    ("wrong_holder grants", |it| it.letter.delegated = vec![link(Alice, Tools, None, keep)]),
    ("expired @0", |it| it.first.expires = START),
    ("not_yet_valid @0", |it| it.first.not_before = at(HOUR)),
    ("expired @1", |it| it.second.expires = START),
    ("expired deadline", |it| it.letter.deadline = START),
    ("not_yet_valid time", |it| it.letter.time = at(HOUR)),
    ("deadline_too_far deadline", |it| it.letter.deadline = at(99 * DAY)),
    ("not_granted @0", |it| it.first.rules[0].pattern = "notes.*".parse().unwrap()),
    ("wrong_audience @0", |it| it.first.rules[0].audience = Some(Bob.id())),
    ("constraint_failed @0 payload", |it| it.first.rules[0].payload = Some(Default::default())),
    ("constraint_failed @0 to", |it| it.first.rules[0].arguments = conditions(&["to = bob"])),
    ("not_granted @1", |it| it.second.rules[0].pattern = "notes.*".parse().unwrap()),
    ("conflict key", |it| it.letter.key = Some("taken")),
    ("approval_required @1", |it| it.second.rules[0].approvers = approvers(1, &[Bob])),
    ("exhausted @0 uses", |it| it.first.rules[0].uses = Some(0)),
    ("exhausted @0 amount", |it| it.first.rules[0].budget = budget("amount", 1)),
    ("log_reset @0", |it| it.first.rules[0].uses = Some(9)),
    ("exhausted @1 uses", |it| it.second.rules[0].uses = Some(0)),
    ("no_handler", keep),
];

/// A request with all these faults.
fn faulty(faults: &[(&str, Fault)]) -> (Who, Frame) {
    let everything = || at_tools(|it| it.pattern = "*".parse().unwrap());
    let grant = chain(everything(), everything());
    let mut all = Faulty {
        carrier: Worker,
        root: Alice,
        first: grant.chain().parent().unwrap().terms().clone(),
        second: grant.terms().clone(),
        letter: Letter::plain().calling("work.export").numbered(100 - faults.len() as u64),
        damage: Vec::new(),
    };
    faults.iter().rev().for_each(|(_, fault)| fault(&mut all));
    let Faulty { carrier, root, first, second, mut letter, damage } = all;
    let parent = link(root, Planner, None, |it| *it = Terms { issuer: it.issuer, ..first });
    let issuer = if second.issuer == Carol.id() { Carol } else { Planner };
    let child =
        link(issuer, Worker, Some(&parent), |it| *it = Terms { parent: it.parent, ..second });
    letter.grant = Some(child);
    let mut frame = letter.frame();
    damage.iter().for_each(|damage| damage(&mut frame));
    (carrier, frame)
}

#[test]
fn each_fault_hides_all_later_ones() {
    let mut suite = Suite::version_1();
    suite.case("a request with every fault, mended one at a time", |case| {
        case.post(&Letter::plain().with(|it| it.key = Some("taken")), "admitted");
        case.revoke(Target::Identity(Carol.id()));
        case.recover();
        for (index, (expected, _)) in FAULTS.iter().enumerate() {
            let (carrier, frame) = faulty(&FAULTS[index..]);
            case.receive(carrier, &frame, &[expected]);
        }
    });
    suite.publish("precedence");
}

/// These are too large to be vectors.
#[test]
fn sizes_are_judged_first_and_at_their_limits() {
    let node = Node::new(Tools);
    let judge = |frame: &Frame| {
        verdicts(&node.decide(Worker, frame)).iter().map(in_words).collect::<Vec<_>>()
    };
    let zeros = |burst, payloads| Frame { burst: vec![0; burst], payloads: vec![0; payloads] };
    assert_eq!(judge(&zeros(4 << 20, 0)), ["malformed"]);
    assert_eq!(judge(&zeros((4 << 20) + 1, 0)), ["too_large"]);
    assert_eq!(judge(&zeros(1, (66 << 20) + 1)), ["too_large"]);

    let sized = |bytes| Letter::plain().with(|it| it.payload = Payload::bytes(vec![0; bytes]));
    assert_eq!(judge(&sized(64 << 20).frame()), ["admitted"]);
    assert_eq!(judge(&sized((64 << 20) + 1).frame()), ["too_large"]);

    let many = |count| Frame::of(&together(&vec![Letter::plain(); count]));
    assert_eq!(judge(&many(1000)), ["admitted"; 1000]);
    assert_eq!(judge(&many(1001)), ["malformed"]);
}

#[test]
fn the_specification_gives_every_code_its_number() {
    let page = include_str!("../../../../../docs/protocol.md");
    for code in Code::ALL {
        let number = crate::vectors::hex(code);
        let number = u8::from_str_radix(&number[number.len() - 2..], 16).unwrap();
        assert!(page.contains(&format!("| {number} | `{code}` |")), "{code}");
    }
}
