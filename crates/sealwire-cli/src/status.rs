//! `sealwire status`

use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use sealwire::internal::control::{self, Seen, ShowStatus};
use sealwire::internal::text::{printable, span};
use sealwire::{
    Aliases, Backlog, DiskStatus, Head, MemberStatus, PeerStatus, RelayStatus, StandingGrant, State,
};
use serde_json::json;

use crate::{Setting, output};

/// Show the node's state, head and backlog, and its peers with their clock differences
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d tools status --json")]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let status = match control::ask(&setting.directory()?, ShowStatus).await? {
            Seen::Here(status) => status,
            Seen::Elsewhere(note) => return self.elsewhere(Head::from_note(&note)?),
        };
        if self.json {
            return output::json([status]);
        }
        let remedy = match status.state {
            State::RolledBack => "; make sure that no other copy runs, then run `log recover`",
            State::Copied => "; run `log recover --moved` if it was moved, or else `log recover`",
            _ => "",
        };
        let names = setting.explainer()?.names;
        let awaited: Vec<_> = status.awaited_witnesses.iter().map(|it| names.name(it)).collect();
        let fields = [
            ("identity", Some(status.identity.to_string())),
            ("state", Some(format!("{}{remedy}", status.state))),
            ("cause", status.shortage.clone()),
            ("waits for", (!awaited.is_empty()).then(|| awaited.join(", "))),
            ("listens", status.address.map(|address| address.to_string())),
            ("monitor", status.monitor.map(|address| format!("http://{address}/metrics"))),
            ("log", Some(format!("{}, {} entries", status.log, status.entries))),
            ("head", status.head_root.map(|root| format!("{root}, {} entries", status.head_size))),
            ("disk", status.disk.as_ref().map(disk)),
            ("backlog", Some(backlog(&status.backlog))),
        ];
        output::lines(
            fields.into_iter().filter_map(|(name, it)| Some(format!("{name:10}{}", it?))),
        )?;
        output::lines(status.relays.iter().map(relay))?;
        output::lines(status.standing_grants.iter().map(|grant| standing(grant, &names)))?;
        if status.members.len() > 1 {
            output::line("")?;
            let heading = ["MEMBER", "ROLE", "STATE", "PROCESS", "RUNNING", "HANDLED", "SERVES"];
            output::table(heading, status.members.iter().map(|it| member(it, &names)))?;
        }
        output::lines(status.peers.first().map(|_| ""))?;
        let heading =
            ["PEER", "PATH", "CONNECTED", "ROUND TRIP", "CLOCK", "HEAD", "BACKLOG", "TROUBLE"];
        output::table(heading, status.peers.iter().map(row))
    }

    /// Only the active node knows its backlog and its peers.
    fn elsewhere(&self, Head { owner, log, size, root, .. }: Head) -> Result<()> {
        const STATE: &str = "active_elsewhere";
        match self.json {
            true => output::json([json!({
                "identity": owner, "state": STATE, "log": log, "head_size": size, "head_root": root,
            })]),
            false => output::lines([
                format!("identity  {owner}"),
                format!("state     {STATE}; ask that node for its backlog and peers"),
                format!("log       {log}"),
                format!("head      {root}, {size} entries"),
            ]),
        }
    }
}

fn relay(relay: &RelayStatus) -> String {
    let state = match &relay.trouble {
        _ if relay.is_connected => "connected".into(),
        Some(trouble) => format!("not connected: {}", printable(trouble)),
        None => "connecting".into(),
    };
    format!("relay     {}, {state}", relay.url)
}

fn standing(grant: &StandingGrant, names: &Aliases) -> String {
    let patterns: Vec<_> = grant.patterns.iter().map(|pattern| pattern.as_str()).collect();
    let left = match Duration::try_from_secs_f64(grant.seconds_left) {
        Ok(left) => format!("in {}", span(left)),
        Err(_) => "expired".into(),
    };
    format!(
        "standing  {} from {}, until {:.0} ({left}){}",
        patterns.join(", "),
        names.name(&grant.issuer),
        grant.expires,
        if grant.needs_renewal { "; ask for a new one" } else { "" }
    )
}

fn member(member: &MemberStatus, names: &Aliases) -> [String; 7] {
    let role = member.key.map(|key| format!("{} {}", member.role, names.name(&key)));
    let patterns: Vec<_> = member.handlers.iter().map(|pattern| pattern.as_str()).collect();
    [
        member.id.to_string(),
        role.unwrap_or(member.role.to_string()),
        member.state.to_string(),
        printable(&member.process),
        member.running.to_string(),
        member.handled.to_string(),
        if patterns.is_empty() { "-".into() } else { patterns.join(", ") },
    ]
}

fn row(peer: &PeerStatus) -> [String; 8] {
    let cells = [
        peer.name.clone().or(Some(peer.identity.to_string())),
        peer.path.map(|path| path.to_string()),
        peer.relay.clone().or(peer.connected.map(|address| address.to_string())),
        peer.round_trip_seconds.map(|seconds| format!("{:.1}ms", seconds * 1e3)),
        peer.clock_ahead_seconds.map(|seconds| format!("{seconds:+.3}s")),
        peer.head_size.map(|size| size.to_string()),
        Some(backlog(&peer.backlog)),
        peer.trouble.as_deref().map(printable),
    ];
    cells.map(|cell| cell.unwrap_or("-".into()))
}

fn disk(disk: &DiskStatus) -> String {
    let warning = if disk.is_low { "; nearly full" } else { "" };
    let mut text =
        format!("{} free of {}", HumanBytes(disk.free_bytes), HumanBytes(disk.capacity_bytes));
    if let Some((used, limit)) = disk.log_bytes.zip(disk.max_log_bytes) {
        text += &format!("; the log takes {} of its {}", HumanBytes(used), HumanBytes(limit));
    }
    text + warning
}

fn backlog(backlog: &Backlog) -> String {
    let counts = [
        (backlog.queued, "queued"),
        (backlog.running, "running"),
        (backlog.unreceipted, "unreceipted"),
        (backlog.calls, "awaiting a reply"),
        (backlog.unended, "awaiting an ending"),
        (backlog.revocations, "awaiting revocation"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(count, what)| format!("{count} {what}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}
