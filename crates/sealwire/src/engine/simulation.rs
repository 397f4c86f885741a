//! Real writers, ledgers and logs under a seeded schedule of faults, checked against a naive model.
//!
//! `SEALWIRE_SEEDS=0..100000 cargo test --release -p sealwire simulation` runs more seeds, and a
//! range of one replays a failure.

mod crew;
mod grants;
mod holding;
mod member;
mod model;
mod network;
mod revoking;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sealwire_log::Fault;
use sealwire_proto::{Identity, Time};

use grants::Authority;
use member::Member;
use model::Model;
use network::Network;
use revoking::Delegations;
use work::Work;

use crate::model::limits::ROOM_INTERVAL;

const QUICK_SEEDS: &str = "0..300";
const STEPS_PER_MEMBER: usize = 90;
const DISK_BYTES: u64 = 4 << 20;
const START: Time = Time(1_800_000_000_000_000);

/// Each seed works under one of these sets, so that its few calls meet on the same counts and chains.
const MIXES: [&[Authority]; 5] = {
    use Authority::*;
    [
        &[Plain, Plain, Plain, Shared, Shared, Brief, Rogue, Revocable, Revocable],
        &[Shared, Keyed, Keyed, Looped(0), Looped(0), Looped(1)],
        &[Approved(1), Approved(1), Approved(2)],
        &[Revocable],
        &[Revocable, Revocable, Plain],
    ]
};

struct World {
    random: SmallRng,
    members: Vec<Member>,
    network: Network,
    authorities: &'static [Authority],
    work: Work,
    delegations: Delegations,
    model: Model,
    faults: Faults,
}

/// Each seed draws its own mix, since a fault that is always on hides what lies behind it.
#[derive(Clone, Copy)]
struct Faults {
    network: bool,
    crashes: bool,
    /// Graceful ones, whose grace may run out.
    stops: bool,
    /// Of disk or descriptors.
    shortages: bool,
    clock_steps: bool,
    /// Other processes serve and call as each node, and are killed, paused, cut off and stopped.
    crews: bool,
    /// Lost disks and jumps of a year, after which some promises are weaker.
    disasters: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut draw = |chance| random.random_bool(chance);
        let faults = Faults {
            network: draw(0.7),
            crashes: draw(0.7),
            stops: draw(0.6),
            shortages: draw(0.5),
            clock_steps: draw(0.3),
            disasters: draw(0.15),
            crews: draw(0.5),
        };
        let authorities = MIXES[random.random_range(0..MIXES.len())];
        // A revocation needs room to branch and meet again.
        let size =
            if authorities[0] == Authority::Revocable { random.random_range(4..=5) } else { 3 };
        let mut members: Vec<_> =
            (0..size).map(|index| Member::new(index, random.random_range(1..4))).collect();
        let root = members[0].identity();
        members.iter_mut().for_each(|member| member.start(root));
        Self {
            random,
            members,
            network: Network::default(),
            authorities,
            work: Work::default(),
            delegations: Delegations::new(),
            model: Model::default(),
            faults,
        }
    }

    fn run(&mut self) {
        if self.delegates() {
            (0..self.pick(6)).for_each(|_| self.delegate(false));
        }
        (0..STEPS_PER_MEMBER * self.members.len()).for_each(|_| self.step());
        self.settle();
    }

    fn delegates(&self) -> bool {
        self.authorities.contains(&Authority::Revocable)
    }

    fn index(&self, identity: &Identity) -> usize {
        self.members
            .iter()
            .position(|member| member.identity() == *identity)
            .expect("it is a member")
    }

    fn pick(&mut self, count: usize) -> usize {
        self.random.random_range(0..count)
    }

    fn pick_other(&mut self, member: usize) -> usize {
        let count = self.members.len();
        (member + 1 + self.pick(count - 1)) % count
    }

    fn step(&mut self) {
        let member = self.pick(self.members.len());
        let faults = self.faults;
        if faults.crews && self.pick(3) > 0 {
            self.step_hand(member);
        }
        match self.pick(240) {
            0..18 => self.submit(),
            18..20 => self.cancel(),
            20 if self.delegates() => self.revoke(),
            21..24 if faults.network => self.break_session(),
            24..27 if faults.network => self.duplicate(),
            27 if faults.network => self.toggle_partition(member),
            28 if faults.crashes => self.crash(member),
            29 if faults.crashes => self.members[member].kill(),
            30 if faults.crashes => {
                let fault = Fault::ALL[self.pick(3)];
                self.members[member].disk.fail_append(0, fault);
            }
            31 if faults.clock_steps => {
                let to = self.members[member].wall() + Duration::from_secs(self.pick(200) as u64);
                self.members[member].step_clock(
                    (to - Duration::from_secs(100)).max(START + Duration::from_secs(1)),
                );
            }
            32 if faults.disasters && self.pick(2) == 0 => {
                let to = self.members[member].wall() + Duration::from_hours(24 * 365);
                self.members[member].step_clock(to);
            }
            32 if faults.disasters => {
                self.model.forget_log(self.members[member].identity());
                self.members[member].lose_disk();
            }
            33 => {
                let span = Duration::from_secs(self.pick(40) as u64);
                self.pass(span);
            }
            34..55 => drop(self.advance_handler(member)),
            55..130 => drop(self.carry()),
            130..142 => self.approve(),
            142..145 if self.delegates() => self.delegate(false),
            145..148 if self.delegates() => self.delegate(true),
            148..154 => self.log_issued(member),
            154..170 => drop(self.advance_revocation(member)),
            170..173 if faults.stops => self.members[member].drain(),
            173..183 => self.members[member].close_if_draining(),
            183..186 if faults.shortages => self.take_room(member),
            186..192 if faults.shortages => self.members[member].make_room(),
            _ => self.turn(member),
        }
        self.pass(Duration::from_millis(3));
    }

    fn pass(&mut self, span: Duration) {
        self.members.iter().for_each(|member| member.pass(span));
    }

    fn take_room(&mut self, member: usize) {
        let kind = self.pick(4);
        let disk = &self.members[member].disk;
        disk.set_capacity(DISK_BYTES);
        match kind {
            0 => disk.leave_free(0),
            1 => disk.leave_free(self.random.random_range(0..DISK_BYTES / 8)),
            2 => disk.set_full(true),
            _ => disk.set_lacks_descriptors(true),
        }
        self.pass(ROOM_INTERVAL);
    }

    fn crash(&mut self, member: usize) {
        self.members[member].disk.power_cut(self.random.random());
        self.members[member].kill();
    }

    /// Lets a member take all that is waiting for it, or start again.
    fn turn(&mut self, index: usize) {
        let root = self.members[0].identity();
        let prefers_heir = self.pick(4) > 0;
        let member = &mut self.members[index];
        if member.process.is_none() {
            let is_able = |hand: &crew::Hand| hand.member.grant.is_none() && !hand.is_paused;
            let heir = member.hands.iter().position(is_able).filter(|_| prefers_heir);
            if heir.is_some_and(|heir| !member.hands[heir].handlers.handling.is_empty()) {
                self.model.count("member took the log with work");
            }
            member.start_as(root, heir);
        } else if !member.turn() && self.random.random_bool(0.5) {
            self.crash(index);
        }
        let process = self.members[index].process.as_ref();
        if process.is_some_and(|process| process.engine.outbound.held_until() != Time::NEVER) {
            self.model.count("held");
        }
        // A search that had no room begins again.
        if self.members[index].process.as_ref().is_some_and(|it| !it.searches.is_empty()) {
            self.log_issued(index);
        }
        if let Some(engine) = self.members[index].process.as_ref().map(|it| &it.engine) {
            if engine.is_stuck() {
                self.model.count("commit with no room");
            } else if engine.core.room.is_short() {
                self.model.count("short of room");
            }
        }
        self.watch_revocations();
        if let Some(process) = &self.members[index].process {
            self.start_handlers(index, process.handlers.service.id);
        }
        self.collect_reports();
    }

    /// With the faults over, everything must come to rest.
    fn settle(&mut self) {
        self.network.heal();
        let latest = self
            .members
            .iter()
            .map(Member::wall)
            .filter(|wall| wall.since(START).as_secs() < 86_400)
            .max();
        for member in &self.members {
            member.disk.heal();
            member.step_clock(latest.unwrap_or(START + Duration::from_hours(1)));
        }
        self.pass(ROOM_INTERVAL);
        for round in 0..400 {
            let mut is_busy = false;
            for member in 0..self.members.len() {
                self.members[member].close_if_draining();
                self.turn(member);
                self.log_issued(member);
                is_busy |= self.settle_hands(member);
                while self.advance_handler(member) || self.advance_revocation(member) {
                    is_busy = true;
                }
            }
            while self.carry() {
                is_busy = true;
            }
            if is_busy || self.members.iter().any(Member::has_inputs) {
                continue;
            }
            // Endings wait a moment for a commit and for each other, and room is looked for at intervals.
            if self.members.iter().any(Member::has_pending_step) {
                self.pass(ROOM_INTERVAL);
                continue;
            }
            if !self.faults.disasters {
                self.assert_revocations_complete();
            }
            match self.unsettled() {
                // What was forgotten comes back when its peer does.
                None if self.reconnect() => {}
                None => return,
                // A clock that stepped may have put deadlines anywhere. Otherwise no wait is needed.
                Some(_) if self.faults.clock_steps || self.faults.disasters => {
                    self.pass(Duration::from_secs(1 << (round / 4).min(26)));
                }
                Some(what) => assert!(self.reconnect(), "stuck with {what}"),
            }
        }
        panic!("it never settled: {:?}", self.unsettled());
    }

    fn unsettled(&self) -> Option<String> {
        let open = self.members.iter().enumerate().find_map(|(index, member)| {
            let ledger = &member.process.as_ref()?.engine.core.ledger;
            let unreceipted: usize = ledger.peers().map(|(_, peer)| peer.unreceipted.len()).sum();
            let requests = ledger.open_requests(0).count();
            let unended: usize = ledger.unended_counts().map(|(_, count)| count).sum();
            let calls = ledger.calls().count() + unended;
            let what = format!(
                "{unreceipted} bursts, {requests} requests and {calls} calls at member {index}"
            );
            (unreceipted + requests + calls > 0).then_some(what)
        });
        open.or_else(|| self.work.has_waiters().then(|| "a waiting caller".into()))
    }
}

#[test]
fn promises_hold_under_faults() {
    let seeds = std::env::var("SEALWIRE_SEEDS").unwrap_or(QUICK_SEEDS.into());
    let (first, end) = seeds.split_once("..").expect("SEALWIRE_SEEDS is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let mut seen = BTreeMap::new();
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.run();
            world.check_logs(seed % 8 == 0)
        });
        let tally =
            run.unwrap_or_else(|_| panic!("replay with SEALWIRE_SEEDS={seed}..{}", seed + 1));
        tally.into_iter().for_each(|(what, count)| *seen.entry(what).or_insert(0) += count);
    }
    println!("{seeds:?}: {seen:?}");
    if seeds.count() >= 300 {
        for what in model::WORTH_REACHING {
            assert!(seen.contains_key(what), "no seed reached {what}");
        }
    }
}
