//! Member grants, and the entries that name members.

use bytes::Bytes;
use sealwire_proto::Position;
use sealwire_proto::grant::Terms;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::member::{Loan, Member, MemberId, Membership, Offer, Role};
use sealwire_proto::record::{Entry, Event};
use serde_json::json;

use super::endings::format;
use crate::forge::*;
use crate::invalid::unhex;
use crate::node::Who::*;
use crate::vectors::{Suite, publish};

fn as_member(terms: &mut Terms) {
    terms.member = Some(Membership { begins_tasks: true });
}

#[test]
fn a_member_grant_allows_no_request() {
    let mut suite = Suite::version_2();
    let under = |chain| Letter::request(&chain);
    suite.letter("as the last link", under(chain(keep, as_member)), "broken_chain @1 member");
    suite.letter("as a parent", under(chain(as_member, keep)), "broken_chain @0 member");
    suite.publish("members");
}

#[test]
fn formats_of_members() {
    let entry = |event| hex::encode(Entry::new(at(0), event).bytes());
    let (id, pattern) = (MemberId([7; 8]), rule("work.*").pattern);
    let member = Member {
        id,
        role: Role::Remote,
        process: "worker-1:4242".into(),
        handlers: vec![Offer { pattern: pattern.clone(), idempotent: true, serial: false }],
        roots: Vec::new(),
        grant: Some(LoneChain(link(Tools, Worker, None, as_member).chain().clone())),
        unknown: Default::default(),
    };
    let local = Member { role: Role::Local, grant: None, ..member.clone() };
    let requests = vec![Position(4000), Position(4001)];
    let grant = link(Tools, Worker, None, keep).digest();
    let loan = Loan { grant, expires: at(60), member: id, requests: requests.clone() };
    let valid = [
        entry(Event::Joined(local.clone().into())),
        entry(Event::Left { member: id }),
        entry(Event::Assigned { member: local.name(), requests: requests.clone() }),
        entry(Event::Called { member: member.name(), requests }),
        entry(Event::Joined(member.into())),
        entry(Event::Serves { handlers: vec![pattern] }),
        entry(Event::Lent { loans: vec![loan] }),
    ];
    let invalid = [
        ("an unknown role", valid[0].replace("070701", "070704")),
        ("a member's id of 7 bytes", valid[1].replace("4807", "47")),
        (
            "assigned, with no place for a key",
            valid[2].replace("8248", "8148").replace("07f6", "07"),
        ),
    ];
    let reads = |text: &str| Entry::decode(unhex(text), Bytes::new()).is_ok();
    publish("v2/members", &json!({"entries": format(reads, &valid, &invalid)}));
}
