//! The cases of version 1 under the rules of version 2.

use std::sync::Arc;

use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Position, Verdict};
use serde_json::{Value, json};

use crate::forge::verdicts;
use crate::invalid::unhex;
use crate::node::{Frame, Node, Who};
use crate::vectors::{in_words, publish};

/// A case, one of its entries, and its verdicts. All other verdicts stay as they are.
const CHANGED: [(&str, u64, &[&str]); 9] = [
    ("a key belongs to one sender and one task", 4, &["retry"]),
    ("a request with every fault, mended one at a time", 30, &["exhausted @0 uses"]),
    (
        "an amount is an unsigned integer",
        3,
        &[NO_AMOUNT, NO_AMOUNT, "admitted", NO_AMOUNT, NO_AMOUNT, NO_AMOUNT],
    ),
    ("a request with every fault, mended one at a time", 32, &["exhausted @0 amount left=1"]),
    (TO_THE_LAST_UNIT, 3, &["admitted", "exhausted @0 amount left=4"]),
    (TO_THE_LAST_UNIT, 4, &["admitted", "exhausted @0 amount left=0", "admitted"]),
    (
        "a sum does not wrap round",
        3,
        &["admitted", "exhausted @1 amount left=18446744073709551613"],
    ),
    ("another payload", 3, &["admitted"]),
    ("a step back revives nothing that the clock ran through", 6, &["admitted"]),
];
const TO_THE_LAST_UNIT: &str = "a budget can be spent to the last unit";
const NO_AMOUNT: &str = "constraint_failed @1 amount";

fn all_in_words(verdicts: &[Verdict]) -> Vec<String> {
    verdicts.iter().map(in_words).collect()
}

/// Takes a case's `steps`, which made `entries`, on a node whose `rules` entry comes before them.
pub fn run_again(name: &str, entries: &[Arc<Entry>], steps: &[Value]) {
    let mut node = Node::new(Who::Tools);
    node.record(Event::Rules { version: 2 });
    for step in steps {
        let number = step["entry"].as_u64().unwrap();
        let old = &entries[number as usize];
        node.now = old.time();
        match old.event() {
            Event::Received(_) | Event::Garbled { .. } => {
                let new = receive(&mut node, step);
                let (old, new) = (verdicts(old.event()), verdicts(new.event()));
                match CHANGED.iter().find(|(case, entry, _)| (*case, *entry) == (name, number)) {
                    Some((_, _, expected)) => assert_eq!(all_in_words(new), *expected),
                    None => assert_eq!(new, old, "entry {number} under version 2"),
                }
            }
            Event::Finished { requests } => {
                let later = |at: Position| Position::new(at.entry() + 1, at.index());
                let requests = requests.iter().map(|&(at, ending)| (later(at), ending)).collect();
                node.record(Event::Finished { requests });
            }
            Event::Erased { payloads } => {
                let payloads = payloads.iter().map(|(at, which)| (at + 1, which.clone())).collect();
                node.record(Event::Erased { payloads });
            }
            _ => drop(node.apply(old)),
        }
    }
}

fn receive(node: &mut Node, step: &Value) -> Arc<Entry> {
    let bytes = |field: &str| unhex(step[field].as_str().unwrap()).to_vec();
    let carrier = Who::ALL.into_iter().find(|who| json!(who.id()) == step["carrier"]).unwrap();
    node.receive(carrier, &Frame { burst: bytes("burst"), payloads: bytes("payloads") })
}

fn words_in_json(words: &str) -> Value {
    let mut words = words.split(' ');
    let mut verdict = json!({"code": words.next()});
    for word in words {
        if let Some(link) = word.strip_prefix('@') {
            verdict["link"] = link.parse::<u8>().unwrap().into();
        } else if let Some(left) = word.strip_prefix("left=") {
            verdict["left"] = left.parse::<u64>().unwrap().into();
        } else {
            verdict["field"] = word.into();
        }
    }
    verdict
}

#[test]
fn the_verdicts_that_change() {
    let changed = CHANGED.map(|(case, entry, verdicts)| {
        let verdicts: Vec<_> = verdicts.iter().copied().map(words_in_json).collect();
        json!({"case": case, "entry": entry, "verdicts": verdicts})
    });
    publish("v2/changed", &json!(changed));
}
