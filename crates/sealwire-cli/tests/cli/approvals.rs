//! `sealwire approvals`, and what `serve` and `discover` say of handlers.

use serde_json::{Value, json};

use crate::support::{World, eventually};

const PAY: &str = "--exec 'pay.send=echo >> paid; cat'";
const SCHEMA: &str = r#"{"type": "object", "properties": {"cents": {"type": "integer"}}}"#;

fn waiting(world: &World, name: &str) -> Value {
    let mut all = Vec::new();
    eventually(|| {
        all = world.json(&format!("-d {name} approvals --json"));
        !all.is_empty()
    });
    all.remove(0)
}

#[test]
fn an_approver_with_no_node_or_address_answers_a_caller_that_waits() {
    let (world, _tools) = World::with_tools(&["bob", "carol"], PAY);
    world.ok("-d carol trust add alice sealwire.approve");
    let _bob = world.serve("bob", "");
    let limits = "--allow pay.send --approver carol --approve-when 'cents > 50' --principal ada";
    world.save("g", &format!("-d alice grant --task t --ttl 1h --to bob {limits}"));
    assert!(world.ok("inspect g").contains("unless cents <= 50"));
    let pay = |cents: u32| {
        let arguments = format!(r#"'{{"cents": {cents}, "note": "\u001b[2J"}}'"#);
        format!("-d bob call tools pay.send {arguments} --grant g --wait-for-approval 1h")
    };
    world.ok(&pay(50));

    let call = world.start(&pay(60));
    let item = waiting(&world, "carol");
    assert_eq!(item["arguments"], json!([r#""note": "\u001b[2J""#, r#""cents": 60"#]));
    assert_eq!(item["principal"], "ada");
    let listed = world.ok("-d carol approvals");
    assert!(listed.contains("bob (did:key:") && !listed.contains('\x1b'), "{listed}");
    world.fails("-d carol approvals allow 000000000000", 1, "nothing waits");
    let id = item["id"].as_str().unwrap().to_uppercase();
    assert!(world.ok(&format!("-d carol approvals allow {id}")).starts_with("approved"));
    assert!(call.finish().ok().contains("60"));

    let call = world.start(&pay(70));
    let id = waiting(&world, "carol")["id"].as_str().unwrap().to_owned();
    world.ok(&format!("-d carol approvals deny {id} --reason 'never paid'"));
    call.finish().fails(3, "carol denied it: never paid");
    assert_eq!(world.read("paid").lines().count(), 2);
}

#[test]
fn it_starts_no_node_where_a_program_serves() {
    let (world, tools) = World::with_tools(&[], PAY);
    drop(tools);
    let ran = world.run("-d tools approvals");
    assert!(format!("{ran:?}").contains("is not running"), "{ran:?}");
}

#[test]
fn a_command_is_described_checked_and_withheld_once_it_changes() {
    let described = |text: &str| {
        format!("{PAY} --describe 'pay.send={text}' --input-schema 'pay.send={SCHEMA}'")
    };
    let (world, tools) = World::with_tools(&[], &described("Pays."));
    let offer = || world.json("-d alice discover tools --describe --json").remove(0)[0].take();
    assert_eq!(offer()["description"]["description"], "Pays.");
    assert_eq!(
        offer()["description"]["inputSchema"].to_string().len(),
        SCHEMA.replace(' ', "").len()
    );
    world.fails(r#"-d alice call tools pay.send '{"cents": "5"}'"#, 1, "arguments/cents");
    assert!(!world.path("paid").exists());

    drop(tools);
    let _tools = world.serve("tools", &described("Pays more."));
    assert!(!world.ok("-d alice discover tools --describe").contains("more"));
    assert!(!offer().to_string().contains("more") && offer()["withheld"]["id"].is_string());
    let item = waiting(&world, "alice");
    assert!(item["diff"].as_str().unwrap().contains("+ description: \"Pays more.\""));
    world.ok(&format!("-d alice approvals allow {}", item["id"].as_str().unwrap()));
    assert_eq!(offer()["description"]["description"], "Pays more.");

    world.fails(&format!("-d alice serve {PAY} --describe pay.sned=Pays"), 2, "no --exec names it");
    let unfit = format!(r#"-d alice serve {PAY} --input-schema 'pay.send={{"type": 5}}'"#);
    world.fails(&unfit, 1, "a schema of pay.send");
}
