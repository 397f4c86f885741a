//! Hosts and the links between them, in network namespaces of the test's own. A user namespace
//! makes that possible without root, and keeps the machine's network out of reach.

use std::process::Command;

use anyhow::{Context, ensure};

use super::agent::Process;
use crate::support::Outcome;

const NEEDS: &str = "this test needs util-linux, iproute2, nftables and unprivileged user \
    namespaces (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)";

/// Its namespaces last as long as the process that holds them.
pub struct Host(Process);

impl Host {
    /// One with no link, in a new user namespace.
    pub fn first() -> Outcome<Self> {
        Self::hold(&["unshare", "--user", "--map-root-user"])
    }

    /// One with no link, which can be joined to this one.
    pub fn another(&self) -> Outcome<Self> {
        Self::hold(&Vec::from_iter(self.within().iter().map(String::as_str).chain(["unshare"])))
    }

    fn hold(unshare: &[&str]) -> Outcome<Self> {
        let words = [unshare, &["--net", "--mount", "sh", "-c", "echo && exec cat"]].concat();
        Process::start(&words).map(|(process, _)| Self(process)).context(NEEDS)
    }

    /// Makes this host, at `.1` of a subnet such as `10.9.0`, the router of `other` at `.2`.
    pub fn join(&self, device: &str, other: &Self, others_device: &str, subnet: &str) -> Outcome {
        let up = |device, last| {
            format!("ip address add {subnet}.{last}/24 dev {device} && ip link set {device} up")
        };
        let link =
            format!("ip link add {device} type veth peer {others_device} netns {}", other.0.0.id());
        self.run(&format!("{link} && {}", up(device, 1)))?;
        other
            .run(&format!("{} && ip route add default via {subnet}.1", up(others_device, 2)))
            .map(drop)
    }

    /// Two hosts, at 10.9.0.1 and 10.9.0.2.
    pub fn pair() -> Outcome<[Self; 2]> {
        let first = Self::first()?;
        let second = first.another()?;
        first.join("wire", &second, "wire", "10.9.0")?;
        Ok([first, second])
    }

    /// The start of a command that runs another on this host.
    pub fn within(&self) -> Vec<String> {
        let target = self.0.0.id().to_string();
        ["nsenter", "--target", &target, "--user", "--net", "--mount", "--preserve-credentials"]
            .map(String::from)
            .into()
    }

    /// From now on, drops this share of the packets that arrive.
    pub fn lose(&self, percent: u8) -> Outcome {
        let rule = format!(
            "meta l4proto udp numgen random mod 1000 <= {} counter drop",
            10 * u32::from(percent) - 1
        );
        let table = format!(
            "table ip loss {{ chain in_ {{ type filter hook input priority 0; {rule}; }}; }}"
        );
        self.run(&format!("nft 'flush ruleset; {table}'")).map(drop)
    }

    /// Packets dropped since the last `lose`.
    pub fn lost(&self) -> Outcome<u64> {
        let rules = self.run("nft list ruleset")?;
        let mut words = rules.split_whitespace().skip_while(|word| *word != "packets");
        Ok(words.nth(1).context("no counter")?.parse()?)
    }

    pub fn run(&self, script: &str) -> Outcome<String> {
        let within = self.within();
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let mut command = Command::new(&within[0]);
        let output =
            command.args(&within[1..]).args(["sh", "-c", &script]).output().context(NEEDS)?;
        ensure!(
            output.status.success(),
            "{script}: {}{NEEDS}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
