//! Arguments and names in the answers of `log query`, `log show` and their `audit` forms.

use serde_json::json;

use crate::support::World;

#[test]
fn arguments_are_chosen_and_shown_alike_by_each_command() {
    let (world, tools) = World::with_tools(&[], "--exec notes.echo=cat");
    for (task, cents) in [("ticket-1", 900), ("ticket-2", 15_000)] {
        world.ok(&format!(
            r#"-d alice call tools notes.echo '{{"cents":{cents},"to":"=x"}}' --task {task}"#
        ));
    }
    world.fails("-d alice call tools absent.thing", 3, "refused");
    let large = "--where 'cents > 10000' --kind request";
    let check = || {
        let own = world.json(&format!("-d tools log query {large} --payloads --json"));
        assert_eq!(own.len(), 1);
        assert_eq!(own[0]["payload"], json!({ "cents": 15_000, "to": "=x" }));
        assert!(own[0]["task_name"].is_null());
        let all = world.json(&format!("audit query alice tools/log {large} --direction in --json"));
        assert_eq!((&all[0]["task_name"], all[0].get("payload")), (&json!("ticket-2"), None));
        assert_eq!(world.ok(&format!("-d tools log query {large} --count")), "1");
        assert_eq!(world.ok("audit query tools tools --refused --carrier alice --count"), "1");

        let position = &own[0]["position"];
        let mut shown = world.json(&format!("-d tools log show {position} --json")).remove(0);
        assert_eq!(shown["replies"][0]["payload"], own[0]["payload"]);
        assert_eq!((&shown["payload"], &shown["warnings"]), (&own[0]["payload"], &json!([])));
        let mut across = world.json(&format!("audit show tools:{position} alice tools --json"));
        assert_eq!(across[0]["task_name"], "ticket-2");
        assert_eq!(across[0]["summary"].take(), shown["summary"].take());
    };
    check();
    drop(tools.signal(rustix::process::Signal::TERM).finish());
    check();

    let table = world.ok(&format!("audit query alice tools/log {large} --payloads"));
    let row = table.lines().last().unwrap();
    assert!(
        row.starts_with("tools ") && row.contains(r#"ticket-2  {"to":"=x","cents":15000}"#),
        "{table}"
    );
    let csv = world.ok(&format!("-d alice log query {large} --payloads --csv"));
    assert!(csv.contains(r#",ticket-2,"{""cents"":15000,""to"":""=x""}",,"#), "{csv}");
    assert!(world.ok("-d alice log query --count-by task").contains("ticket-1"));
    world.fails("-d tools log query --where 'cents >> 5'", 2, "cannot read the condition");
    world.fails("-d tools log show 1", 1, "no envelope at position 1");
    world.fails("audit show 4000 alice tools", 2, "whose position");

    world.ok("-d tools log erase --task ticket-2");
    for command in ["-d tools log query", "audit query tools"] {
        let ran = world.run(&format!("{command} {large} --count"));
        assert!(ran.stderr.contains("may be missing from this answer: 1."), "{ran:?}");
    }
}

#[test]
fn a_task_that_is_named_only_in_a_grant_has_its_name_until_it_is_erased() {
    let (world, _tools) = World::with_tools(&[], "--exec notes.echo=cat");
    let alice = world.ok("-d alice id");
    let grant = format!("-d alice grant --to {alice} --task report --ttl 1h --allow notes.echo");
    world.save("own.grant", &grant);
    world.ok("-d alice call tools notes.echo 1 --grant own.grant");
    let name = || world.json("-d alice log query --json")[0]["task_name"].clone();
    assert_eq!(name(), "report");
    world.ok(&grant);
    world.ok("-d alice log erase --task report");
    world.ok("-d alice call tools notes.echo 1");
    assert!(name().is_null());
}
