//! Requests that wait for the receipt of a congested peer, and each way in which that wait ends.

use std::time::Duration;

use sealwire_proto::Digest;
use sealwire_proto::envelope::Stream;
use sealwire_proto::history::History;
use sealwire_proto::revocation::{Revoked, Target};

use super::{START, World};
use crate::engine::Command;
use crate::engine::plan::Plan;
use crate::model::limits::{BURST_WORTHWHILE, GATHER_MAX};

impl World {
    /// Member 0 has logged three requests for member 1, the last without a receipt, and holds one.
    fn holding() -> Self {
        let mut world = Self::new(0);
        for delay in [Duration::ZERO, Duration::from_millis(30)] {
            world.send_small(0, 1);
            world.turn(0);
            world.pass(delay);
            world.deliver_all();
        }
        for _ in 0..2 {
            world.send_small(0, 1);
            world.turn(0);
        }
        assert_eq!(world.durable_bursts(), [1, 1, 1], "only the fourth waits");
        world
    }

    fn deliver_all(&mut self) {
        while self.carry() || self.members.iter().any(|member| member.has_inputs()) {
            (0..self.members.len()).for_each(|member| self.turn(member));
        }
    }

    /// The size of each burst of requests in member 0's log.
    fn durable_bursts(&self) -> Vec<usize> {
        let log = &self.members[0].process.as_ref().unwrap().engine.core.log;
        let size = |number| {
            let entry = log.entry(number).unwrap();
            let burst = entry.burst()?;
            (burst.route.lane.stream == Stream::Requests).then(|| burst.count())
        };
        (0..log.durable_size()).filter_map(size).collect()
    }
}

#[test]
fn held_requests_leave_together_with_the_receipt() {
    let mut world = World::holding();
    world.send_small(0, 1);
    world.turn(0);
    world.deliver_all();
    assert_eq!(world.durable_bursts(), [1, 1, 1, 2]);
    world.settle();
}

#[test]
fn held_requests_leave_once_they_are_worth_a_burst() {
    let mut world = World::holding();
    for _ in 1..BURST_WORTHWHILE {
        world.send_small(0, 1);
        world.turn(0);
    }
    assert_eq!(world.durable_bursts(), [1, 1, 1, BURST_WORTHWHILE]);
}

#[test]
fn the_writer_wakes_for_a_held_request_if_no_receipt_comes() {
    let mut world = World::holding();
    let timeout = world.members[0].process.as_ref().unwrap().engine.timeout();
    assert_eq!(timeout, Some(GATHER_MAX));
    world.pass(GATHER_MAX);
    world.turn(0);
    assert_eq!(world.durable_bursts(), [1; 4]);
}

#[test]
fn a_held_request_leaves_when_the_clock_steps_back() {
    let mut world = World::holding();
    world.members[0].step_clock(START - Duration::from_hours(1));
    world.pass(GATHER_MAX);
    world.turn(0);
    assert_eq!(world.durable_bursts(), [1; 4]);
}

#[test]
fn a_held_request_is_logged_when_its_session_ends() {
    let mut world = World::holding();
    world.members[1].kill();
    world.carry();
    world.turn(0);
    assert_eq!(world.durable_bursts(), [1; 4]);
}

#[test]
fn a_held_request_stays_behind_no_revocation() {
    let mut world = World::holding();
    let signer = world.members[0].identity();
    let revoked = Revoked { target: Target::Grant(Digest::of(&[b"another grant"])), signer };
    let plan = Plan::new(revoked, signer, world.members[0].wall());
    world.members[0].command(Command::Tell { plan, searched: 0, notified: Vec::new() });
    world.turn(0);
    assert_eq!(world.durable_bursts(), [1; 4]);
}

#[test]
fn a_held_request_outlasts_a_close() {
    let mut world = World::holding();
    world.members[0].process.take().unwrap().engine.close().unwrap();
    world.turn(0);
    assert_eq!(world.durable_bursts(), [1; 4]);
}
