//! What Sealwire is meant to reach.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Round;

/// A figure is named `CASE.FIGURE`. A row without a bound is only reported.
#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target::ratio("send / jetstream", "send.per_second", "jetstream.per_second").at_least(2.0),
    Target::ratio("send / jetstream-signed", "send.per_second", "jetstream-signed.per_second"),
    Target::ratio("call / send", "call.per_second", "send.per_second").at_least(0.4),
    Target::ratio("send-64 / send", "send-64.per_second", "send.per_second").at_least(0.25),
    Target::ratio("call-64 / call", "call-64.per_second", "call.per_second").at_least(0.25),
    Target::ratio("lone-call p50 / floor", "lone-call.p50_us", "floor.p50_us").at_most(1.5),
    Target::ratio("lone-call p99 / p50", "lone-call.p99_us", "lone-call.p50_us").at_most(3.0),
    Target::ratio("keyed / call", "keyed.per_second", "call.per_second").at_least(0.7),
    Target::ratio("scoped / send", "scoped.per_second", "send.per_second").at_least(0.5),
    Target::ratio("many-tasks / send", "many-tasks.per_second", "send.per_second").at_least(0.7),
    Target::ratio("many-peers / send", "many-peers.per_second", "send.per_second").at_least(0.5),
    Target::ratio("many-peers, in turn / send", "many-peers.in_turn_per_second", "send.per_second").at_least(0.5),
    Target::ratio("large / bare quinn", "large.per_second", "large.baseline_per_second").at_least(0.4),
    Target::ratio("stream / send", "stream.per_second", "send.per_second").at_least(0.7),
    Target::ratio("slow-disk / send", "slow-disk.per_second", "send.per_second").at_least(0.6),
    Target::ratio("postgres / send", "postgres.per_second", "send.per_second").at_least(0.5),
    Target::ratio("postgres, receiver only / send", "postgres.receiver_only_per_second", "send.per_second"),
    Target::figure("postgres: failover after a kill, ms", "postgres.failover_after_kill_ms"),
    Target::figure("postgres: failover after a pause, ms", "postgres.failover_after_pause_ms"),
    Target::ratio("scale: last / first million", "scale.per_second", "scale.baseline_per_second").at_least(0.9),
    Target::ratio("scale: restart at 10 / at 1 million", "scale.restart_ms", "scale.baseline_restart_ms").at_most(2.0),
    Target::figure("scale: peak memory, MiB", "scale.peak_memory_mib").at_most(256.0),
    Target::figure("scale: bytes on disk beyond a payload", "scale.overhead_bytes").at_most(500.0),
    Target::ratio("churn: planner's memory at 100,000 / at 10,000", "churn.planner_private_memory_mib", "churn.baseline_planner_private_memory_mib").at_most(2.0),
    Target::ratio("churn: planner's idle CPU at 100,000 / at 10,000", "churn.planner_cpu_percent", "churn.baseline_planner_cpu_percent").at_most(2.0),
    Target::ratio("churn: planner's restart at 100,000 / at 10,000", "churn.planner_restart_ms", "churn.baseline_planner_restart_ms").at_most(2.0),
    Target::ratio("churn: planner's journal, archived / before", "churn.planner_archived_journal_mib", "churn.planner_journal_mib").at_most(0.5),
    Target::ratio("churn: service's memory at 100,000 / at 10,000", "churn.service_private_memory_mib", "churn.baseline_service_private_memory_mib").at_most(2.0),
    Target::ratio("churn: service's idle CPU at 100,000 / at 10,000", "churn.service_cpu_percent", "churn.baseline_service_cpu_percent").at_most(2.0),
    Target::ratio("churn: service's restart at 100,000 / at 10,000", "churn.service_restart_ms", "churn.baseline_service_restart_ms").at_most(2.0),
    Target::ratio("churn: service's journal, archived / before", "churn.service_archived_journal_mib", "churn.service_journal_mib").at_most(0.5),
    Target::figure("churn: datagrams a second to the dead", "churn.planner_dials_per_second"),
    Target::figure("absent: peak memory, MiB", "absent.peak_memory_mib").at_most(256.0),
    Target::ratio("audit: task query at 10 / at 1 million", "audit.task_p50_us", "audit.baseline_task_p50_us").at_most(2.0),
    Target::ratio("audit: grant query at 10 / at 1 million", "audit.grant_p50_us", "audit.baseline_grant_p50_us").at_most(2.0),
    Target::ratio("audit: principal query at 10 / at 1 million", "audit.principal_p50_us", "audit.baseline_principal_p50_us").at_most(2.0),
    Target::ratio("audit: capability query at 10 / at 1 million", "audit.capability_p50_us", "audit.baseline_capability_p50_us").at_most(2.0),
    Target::ratio("audit: --where / log verify", "audit.where_per_second", "audit.verify_per_second").at_least(0.5),
    Target::ratio("audit: log verify / send", "audit.verify_per_second", "audit.send_per_second").at_least(3.0),
    Target::ratio("audit: verify memory at 10 / at 1 million", "audit.verify_memory_mib", "audit.baseline_verify_memory_mib"),
    Target::ratio("audit-live: beside queries / a busy thread", "audit-live.per_second", "audit-live.baseline_per_second").at_least(0.9),
    Target::ratio("audit-live: beside verify / two busy threads", "audit-live.beside_verify_per_second", "audit-live.beside_two_busy_per_second").at_least(0.9),
    Target::ratio("collect: catching up / what 20 nodes log", "collect.catch_up_per_second", "collect.nodes_per_second").at_least(1.0),
    Target::figure("collect: p99 lag, µs", "collect.p99_us").at_most(3e6),
    Target::ratio("commands: median at 10 million / on a new log", "commands.p50_us", "commands.baseline_p50_us"),
    Target::figure("idle: percent of a core", "idle.cpu_percent").at_most(1.0),
    Target::figure("idle: memory, MiB", "idle.memory_mib").at_most(32.0),
    Target::figure("idle: memory without program text, MiB", "idle.private_memory_mib"),
    Target::ratio("authorize: new chain, known keys / Tenuo", "authorize.per_second", "authorize.baseline_per_second").at_least(1.5),
    Target::ratio("authorize: new chain, new keys / Tenuo", "authorize.new_keys_per_second", "authorize.baseline_per_second").at_least(1.5),
    Target::ratio("authorize: in bursts / Tenuo", "authorize.in_bursts_per_second", "authorize.baseline_per_second").at_least(50.0),
    Target::ratio("isolation: p99 beside stuck / alone", "isolation.beside_stuck_p99_us", "isolation.baseline_p99_us"),
    Target::ratio("isolation: p99 beside large / alone", "isolation.beside_large_p99_us", "isolation.baseline_p99_us"),
    Target::ratio("flood: calls / alone", "flood.per_second", "flood.baseline_per_second").at_least(0.5),
    Target::figure("flood: peak memory, MiB", "flood.flood_only_peak_memory_mib"),
    Target::figure("flood: disk growth, MiB", "flood.flood_only_disk_growth_mib"),
    Target::ratio("members: calls in a local member / in the holder", "members.per_second", "members.baseline_per_second").at_least(0.5),
    Target::figure("members: added to a lone call, µs", "members.lone_added_us").at_most(200.0),
    Target::figure("members: the least busy of 1,000 / the mean", "members.remote_least_share").at_least(0.75),
    Target::figure("members: the busiest of 1,000 / the mean", "members.remote_greatest_share").at_most(1.25),
    Target::ratio("members-python: two members / one", "members-python.per_second", "members-python.baseline_per_second").at_least(1.7),
    Target::ratio("members-python: the same in one task", "members-python.one_task_per_second", "members-python.baseline_per_second").at_least(1.7),
    Target::ratio("relay: send / direct", "relay.per_second", "relay.baseline_per_second").at_least(0.4),
    Target::ratio("relay: added to a lone call / (2 TCP round trips + 200 µs)", "relay.lone_added_us", "relay.allowed_added_us").at_most(1.0),
    Target::figure("relay: memory with 5,000 idle nodes, MiB", "relay.idle_memory_mib").at_most(256.0),
    Target::ratio("python: calls / a2a-sdk", "python.per_second", "python.baseline_per_second").at_least(20.0),
    Target::ratio("python: lone p50 / a2a-sdk", "python.p50_us", "python.baseline_p50_us").at_most(0.5),
    Target::ratio("mcp: added / (lone-call + half of mcp-proxy's)", "mcp.added_us", "mcp.allowed_added_us").at_most(1.0),
    Target::ratio("mcp: calls / mcp-proxy", "mcp.per_second", "mcp.baseline_per_second").at_least(1.0),
    Target::ratio("mcp-http: added / (lone-call + half of mcp-proxy's)", "mcp-http.added_us", "mcp-http.allowed_added_us").at_most(1.0),
    Target::ratio("mcp-http: calls / mcp-proxy", "mcp-http.per_second", "mcp-http.baseline_per_second").at_least(1.0),
    Target::ratio("delay: call / round trip", "delay.p50_us", "delay.baseline_p50_us").at_most(1.25),
];

pub struct Target {
    pub name: &'static str,
    figure: &'static str,
    divisor: Option<&'static str>,
    pub bound: Option<Bound>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub const fn figure(name: &'static str, figure: &'static str) -> Self {
        Self { name, figure, divisor: None, bound: None }
    }

    pub const fn ratio(name: &'static str, figure: &'static str, divisor: &'static str) -> Self {
        Self { divisor: Some(divisor), ..Self::figure(name, figure) }
    }

    pub const fn at_least(self, bound: f64) -> Self {
        Self { bound: Some(Bound::AtLeast(bound)), ..self }
    }

    pub const fn at_most(self, bound: f64) -> Self {
        Self { bound: Some(Bound::AtMost(bound)), ..self }
    }

    /// `None` if the round lacks a case that it needs.
    pub fn value(&self, round: &Round) -> Result<Option<f64>> {
        let find = |name: &str| {
            let (case, figure) = name.split_once('.').expect("a figure is named CASE.FIGURE");
            let found = round.get(case).map(|report| report[figure].as_f64());
            found.map(|found| found.with_context(|| format!("{case} has no {figure}"))).transpose()
        };
        let (figure, divisor) = (find(self.figure)?, self.divisor.map_or(Ok(Some(1.0)), find)?);
        Ok(figure.zip(divisor).map(|(figure, divisor)| figure / divisor))
    }
}

impl Bound {
    /// How many times better than the bound `value` is. Below 1 it is missed.
    pub fn margin(self, value: f64) -> f64 {
        match self {
            Self::AtLeast(bound) => value / bound,
            Self::AtMost(bound) => bound / value,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
            Self::AtMost(bound) => write!(f, "at most {bound}"),
        }
    }
}
