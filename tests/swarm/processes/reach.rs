//! Reaching a peer through real NATs, firewalls and a proxy, and losing paths on the way.
//!
//! With `--nocapture` each test prints how long things took.
//!
//! ```text
//! caller 192.168.1.2 -- gateway 198.18.1.2 -- relay 198.18.0.1 -- gateway 198.18.2.2 -- host 192.168.2.2
//! ```

use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use sealwire::{Directory, Identity};

use super::agent::Process;
use super::namespaces::Host;
use crate::support::{Outcome, TIMEOUT, assert_says};

const RELAY: &str = "https://198.18.0.1";
const LARGE_BYTES: usize = 64 << 20;
const CALLER: usize = 0;
const HOST: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Nat {
    /// Anyone can send to a port that it has mapped.
    FullCone,
    /// Only those can that the port has sent to.
    Restricted,
    /// Each destination sees another port.
    Symmetric,
}

struct Internet {
    scratch: tempfile::TempDir,
    core: Host,
    gateways: [Host; 2],
    homes: [Host; 2],
    identities: [Identity; 2],
    relay: Option<Process>,
}

impl Internet {
    fn new(nats: [Nat; 2]) -> Outcome<Self> {
        let core = Host::first()?;
        let gateways = [core.another()?, core.another()?];
        let homes = [core.another()?, core.another()?];
        let forward = "echo 1 > /proc/sys/net/ipv4/ip_forward";
        core.run(&format!(
            "ip link set lo up && ip address add 198.18.0.1/32 dev lo && {forward}"
        ))?;
        for (side, nat) in nats.into_iter().enumerate() {
            let (gateway, home, number) = (&gateways[side], &homes[side], side + 1);
            core.join(&format!("side{number}"), gateway, "wan", &format!("198.18.{number}"))?;
            gateway.join("lan", home, "wire", &format!("192.168.{number}"))?;
            let (inbound, flags) = match nat {
                Nat::FullCone => {
                    (format!("iifname wan meta l4proto udp dnat to 192.168.{number}.2;"), "")
                }
                Nat::Restricted => (String::new(), ""),
                Nat::Symmetric => (String::new(), "fully-random"),
            };
            gateway.run(&format!(
                "{forward} && nft 'table ip nat {{
                    chain pre {{ type nat hook prerouting priority -100; {inbound} }}
                    chain post {{ type nat hook postrouting priority 100; oifname wan masquerade {flags}; }}
                    chain in_ {{ type filter hook input priority 0; iifname wan ct state new drop; }}
                }}'"
            ))?;
        }

        let scratch = tempfile::tempdir()?;
        let identities = ["caller", "host"]
            .map(|name| Directory::new(scratch.path().join(name)).init().unwrap().identity());
        let mut root = rcgen::CertificateParams::new([])?;
        root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        root.distinguished_name.push(rcgen::DnType::CommonName, "the company's root");
        let root = rcgen::CertifiedIssuer::self_signed(root, rcgen::KeyPair::generate()?)?;
        let key = rcgen::KeyPair::generate()?;
        let names = rcgen::CertificateParams::new(["198.18.0.1".into(), "relay.test".into()])?;
        let mut internet = Self { scratch, core, gateways, homes, identities, relay: None };
        internet.write("root.pem", root.pem())?;
        internet.write("relay.pem", names.signed_by(&key, &root)?.pem())?;
        internet.write("relay.key", key.serialize_pem())?;
        internet.start_relay()?;
        Ok(internet)
    }

    fn path(&self, name: &str) -> String {
        self.scratch.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: String) -> Outcome {
        Ok(std::fs::write(self.path(name), text)?)
    }

    /// It has no variable of this process's, and so no proxy but one of `variables`.
    fn start(&self, on: &Host, variables: &[String], words: &[&str]) -> Outcome<Process> {
        let mut all = on.within();
        all.extend(["env".into(), "-i".into()].into_iter().chain(variables.iter().cloned()));
        all.push(env!("CARGO_BIN_EXE_swarm-traveller").into());
        all.extend(words.iter().map(|word| word.to_string()));
        Ok(Process::start(&all)?.0)
    }

    fn start_relay(&mut self) -> Outcome {
        let (allowed, tls) =
            (self.identities[HOST].to_string(), ["relay.pem", "relay.key"].map(|it| self.path(it)));
        let words = ["relay", "198.18.0.1:443", &allowed, &tls[0], &tls[1]];
        self.relay = Some(self.start(&self.core, &[], &words)?);
        Ok(())
    }

    fn roots(&self) -> String {
        format!("SSL_CERT_FILE={}", self.path("root.pem"))
    }

    fn start_host(&self, settings: &str, variables: &[String]) -> Outcome<Process> {
        self.write("host/sealwire.toml", settings.into())?;
        let words = ["host", &self.path("host"), &self.identities[CALLER].to_string()];
        self.start(&self.homes[HOST], variables, &words)
    }

    fn start_caller(&self, addresses: &str, variables: &[String]) -> Outcome<Caller> {
        let words =
            ["caller", &self.path("caller"), &format!("{}@{addresses}", self.identities[HOST])];
        Ok(Caller(self.start(&self.homes[CALLER], variables, &words)?))
    }

    fn start_both(&self) -> Outcome<(Caller, Process)> {
        let host = self.start_host(&format!("relay = {RELAY:?}"), &[self.roots()])?;
        Ok((self.start_caller(RELAY, &[self.roots()])?, host))
    }

    /// From now on, the caller's gateway passes on no packet that `kind` matches.
    fn drop_only(&self, kind: Option<&str>) -> Outcome {
        let rule = kind.map_or(String::new(), |kind| format!("{kind} drop;"));
        let table = format!(
            "table ip cut {{ chain on {{ type filter hook forward priority 0; {rule} }}; }}"
        );
        self.gateways[CALLER]
            .run(&format!("nft 'table ip cut; delete table ip cut; {table}'"))
            .map(drop)
    }

    /// Gives a node another address, and takes its old one away.
    fn renumber(&self, side: usize, last: u8) -> Outcome {
        let subnet = format!("192.168.{}", side + 1);
        let script = format!(
            "ip address flush dev wire && ip address add {subnet}.{last}/24 dev wire && \
             ip route replace default via {subnet}.1"
        );
        self.homes[side].run(&script).map(drop)
    }
}

struct Caller(Process);

impl Caller {
    fn ask(&mut self, command: &str) -> String {
        let child = &mut self.0.0;
        writeln!(child.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut answer = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        answer.trim().into()
    }

    #[track_caller]
    fn tell(&mut self, command: &str) {
        assert_eq!(self.ask(command), "done", "{command}");
    }

    #[track_caller]
    fn until(&mut self, what: &str, command: &str, holds: impl Fn(&str) -> bool) {
        let start = Instant::now();
        loop {
            let answer = self.ask(command);
            if holds(&answer) {
                return println!("{what}: {:.2?}", start.elapsed());
            }
            assert!(start.elapsed() < TIMEOUT / 2, "{what}: {answer}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn await_path(&mut self, what: &str, path: &str) {
        self.until(&format!("{what}, until the path is {path}"), "path", |now| now == path);
    }

    /// Waits for more parts than can have been on their way.
    #[track_caller]
    fn await_parts(&mut self, what: &str) {
        let parts = |answer: &str| answer.parse::<u64>().unwrap_or_else(|_| panic!("{answer}"));
        let before = parts(&self.ask("parts"));
        self.until(&format!("{what}, until parts flow"), "parts", |now| parts(now) > before + 10);
    }

    /// A call, a stream and a payload, on this kind of path.
    #[track_caller]
    fn work(&mut self, what: &str, path: &str, bytes: usize) {
        self.tell("call");
        self.await_path(what, path);
        self.tell("stream");
        self.await_parts(what);
        self.until(&format!("{what}, {bytes} bytes"), &format!("send {bytes}"), |answer| {
            assert_eq!(answer, "done");
            true
        });
        self.tell("stop");
        self.tell("call");
        self.await_path(what, path);
    }
}

#[test]
fn calls_streams_and_large_payloads_pass_each_kind_of_nat() -> Outcome {
    use Nat::*;
    for (nats, path, bytes) in [
        ([FullCone, FullCone], "direct", LARGE_BYTES),
        ([Restricted, Restricted], "direct", LARGE_BYTES),
        ([Symmetric, Symmetric], "relay", LARGE_BYTES),
        ([Restricted, FullCone], "direct", 1 << 20),
        ([FullCone, Symmetric], "direct", 1 << 20),
        ([Symmetric, FullCone], "direct", 1 << 20),
        ([Symmetric, Restricted], "relay", 1 << 20),
    ] {
        let internet = Internet::new(nats)?;
        let (mut caller, _host) = internet.start_both()?;
        caller.work(&format!("{nats:?}"), path, bytes);
    }
    Ok(())
}

#[test]
fn nats_that_keep_their_ports_are_passed_even_if_the_relay_hears_no_udp() -> Outcome {
    let internet = Internet::new([Nat::Restricted; 2])?;
    internet.core.lose(100)?;
    let (mut caller, _host) = internet.start_both()?;
    caller.work("a relay with only TCP", "direct", 1 << 20);
    assert!(internet.core.lost()? > 0);
    Ok(())
}

#[test]
fn they_pass_with_all_udp_dropped_and_leave_the_relay_once_it_passes() -> Outcome {
    let internet = Internet::new([Nat::Restricted; 2])?;
    internet.drop_only(Some("meta l4proto udp"))?;
    let (mut caller, _host) = internet.start_both()?;
    caller.work("no UDP", "relay", LARGE_BYTES);
    internet.drop_only(None)?;
    caller.await_path("UDP again", "direct");
    Ok(())
}

#[test]
fn they_pass_a_connect_proxy_under_a_companys_own_root() -> Outcome {
    let internet = Internet::new([Nat::Restricted; 2])?;
    // Only the proxies have a way out, and only they know the relay's name.
    internet.write("hosts", "198.18.0.1 relay.test\n".into())?;
    internet.write(
        "proxy.conf",
        "Port 3128\nConnectPort 443\nBasicAuth ada secret\nLogLevel Info\n".into(),
    )?;
    let mut proxies = Vec::new();
    for gateway in &internet.gateways {
        gateway.run("command -v tinyproxy || { echo 'install tinyproxy; ' >&2; false; }")?;
        let names = internet.path("hosts");
        gateway.run(&format!(
            "echo 0 > /proc/sys/net/ipv4/ip_forward && mount --bind '{names}' /etc/hosts"
        ))?;
        let script =
            format!("echo && exec tinyproxy -d -c '{}' >/dev/null", internet.path("proxy.conf"));
        proxies.push(Process::start(
            &[gateway.within(), vec!["sh".into(), "-c".into(), script]].concat(),
        )?);
    }
    let proxy = |password, side: usize| {
        format!("HTTPS_PROXY=http://ada:{password}@192.168.{}.1:3128", side + 1)
    };
    let settings =
        format!("relay = 'https://relay.test'\nrelay_ca = {:?}", internet.path("root.pem"));
    let _host = internet.start_host(&settings, &[proxy("secret", HOST)])?;

    for (variables, words) in [
        (vec![proxy("wrong", CALLER), internet.roots()], "check the user and password"),
        (vec![proxy("secret", CALLER)], "from no root that is trusted here"),
    ] {
        let mut caller = internet.start_caller("https://relay.test", &variables)?;
        caller.until("an error", "reach", |answer| answer.contains(words));
        let error = caller.ask("reach");
        assert_says(&error, "the proxy 192.168.1.1:3128");
        assert!(!error.contains("secret") && !error.contains("wrong"), "{error}");
    }
    let variables = [proxy("secret", CALLER), internet.roots()];
    internet.start_caller("https://relay.test", &variables)?.work("proxy", "relay", LARGE_BYTES);
    Ok(())
}

#[test]
fn a_stream_loses_and_repeats_nothing_when_its_relay_dies_or_an_end_moves() -> Outcome {
    let mut internet = Internet::new([Nat::Symmetric; 2])?;
    let (mut caller, _host) = internet.start_both()?;
    caller.tell("stream");
    caller.await_parts("at first");
    for outage in [Duration::ZERO, Duration::from_secs(4)] {
        internet.relay = None;
        std::thread::sleep(outage);
        internet.start_relay()?;
        caller.await_parts(&format!("the relay was dead for {outage:?}"));
        caller.tell("call");
    }
    for side in [CALLER, HOST] {
        internet.renumber(side, 3)?;
        caller.await_parts(&format!("side {side} has moved"));
        caller.tell("call");
    }
    internet.drop_only(Some(""))?;
    std::thread::sleep(Duration::from_secs(4));
    internet.drop_only(None)?;
    caller.await_parts("nothing passed for 4s");
    caller.tell("call");
    caller.tell("stop");
    Ok(())
}

#[test]
fn a_stream_loses_and_repeats_nothing_when_its_direct_path_is_cut_or_an_end_moves() -> Outcome {
    let internet = Internet::new([Nat::Restricted; 2])?;
    let (mut caller, _host) = internet.start_both()?;
    caller.tell("stream");
    caller.await_path("at first", "direct");
    caller.await_parts("at first");
    internet.drop_only(Some("meta l4proto udp"))?;
    caller.await_parts("the direct path is cut");
    caller.await_path("the direct path is cut", "relay");
    caller.tell("call");
    internet.drop_only(None)?;
    caller.await_path("it is back", "direct");
    for side in [CALLER, HOST] {
        internet.renumber(side, 3)?;
        caller.await_parts(&format!("side {side} has moved"));
        caller.tell("call");
    }
    caller.tell("stop");
    Ok(())
}

#[test]
fn a_stream_falls_back_to_the_relay_when_the_peers_own_address_is_cut() -> Outcome {
    let internet = Internet::new([Nat::Symmetric, Nat::FullCone])?;
    let settings = format!("relay = {RELAY:?}\nrelay_only = true\nlisten = '0.0.0.0:7401'");
    let _host = internet.start_host(&settings, &[internet.roots()])?;
    let mut caller =
        internet.start_caller(&format!("198.18.2.2:7401,{RELAY}"), &[internet.roots()])?;
    caller.tell("stream");
    caller.await_path("at first", "direct");
    caller.await_parts("at first");
    internet.drop_only(Some("meta l4proto udp"))?;
    caller.await_parts("its address is cut");
    assert_eq!(caller.ask("path"), "relay");
    internet.drop_only(None)?;
    caller.await_path("it is back", "direct");
    caller.await_parts("it is back");
    caller.tell("call");
    caller.tell("stop");
    Ok(())
}
