//! Calls to a peer that is not there.

use std::net::UdpSocket;

use crate::support::{Running, World, eventually};

const WARNING: &str = "cannot reach a peer";

#[test]
fn a_call_to_an_absent_peer_warns_once_with_the_cause() {
    let callers = ["alone", "served", "blind", "left"];
    let world = World::new(&[&callers[..], &["tools", "absent"]].concat());
    world.ok("-d tools trust add left '*'");
    let mut tools = world.start("-d tools serve --exec job=cat");
    let address = tools.address();
    world.introduce("tools", &format!("{}@{address}", world.ok("-d tools id")));
    let _nodes = ["served", "left"].map(|name| world.serve(name, ""));
    world.ok("-d left call tools job");
    drop(tools);
    let _held = UdpSocket::bind(address).unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let absent = format!("{}@{}", world.ok("-d absent id"), silent.local_addr().unwrap());

    let cases = [
        ("alone", format!("{absent} job"), "nothing answers on UDP"),
        ("served", format!("{absent} job --no-reply"), "nothing answers on UDP"),
        ("blind", "absent job".into(), "it has no address here"),
        ("left", "tools job".into(), "nothing answers on UDP"),
    ];
    let start = |(caller, words, _): &(&str, String, &str)| {
        let said = std::fs::File::create(world.path(&format!("{caller}.said"))).unwrap();
        Running::start(
            world.command(&format!("-d {caller} call {words} --timeout 5m")).stderr(said),
        )
    };
    let _calls: Vec<_> = cases.iter().map(start).collect();
    let said = |caller: &str| world.read(&format!("{caller}.said"));
    eventually(|| callers.iter().all(|caller| said(caller).contains(WARNING)));
    // The one with no address has by now looked again.
    std::thread::sleep(std::time::Duration::from_secs(2));
    for (caller, _, cause) in cases {
        let said = said(caller);
        assert!(said.contains(cause) && said.lines().count() == 1, "{caller}: {said}");
    }
}
