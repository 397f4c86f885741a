//! A planner that is restarted at any point, any number of times, spends what one run would.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sealwire::testing::Swarm;
use sealwire::{Code, Handler, Node, Request, Task};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

const SEEDS: u64 = 16;

/// What a planner does in one task.
#[derive(Debug)]
struct Job {
    limit: Option<u64>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Loop(Loop),
    Keyed {
        key: &'static str,
        budget: u64,
    },
    /// A keyed call, whose handler runs the loop.
    Managed(Loop),
}

/// Issues equal grants to one worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Loop {
    times: u64,
    budget: u64,
}

impl Job {
    fn draw(random: &mut SmallRng) -> Self {
        let mut steps = Vec::new();
        for _ in 0..random.random_range(1..5) {
            let budget = random.random_range(1..3);
            let times = random.random_range(1..4);
            steps.push(match random.random_range(0..3) {
                0 => Step::Loop(Loop { times, budget }),
                1 => Step::Keyed { key: ["fees", "travel"][random.random_range(0..2)], budget },
                _ => Step::Managed(Loop { times, budget }),
            });
        }
        Self { limit: random.random_bool(0.3).then(|| random.random_range(2..8)), steps }
    }

    /// All that its grants allow.
    fn allowance(&self) -> u64 {
        let mut total = 0;
        let mut by_key = BTreeMap::new();
        for step in &self.steps {
            match *step {
                Step::Loop(it) | Step::Managed(it) => total += it.times * it.budget,
                Step::Keyed { key, budget } => {
                    let most = by_key.entry(key).or_insert(0);
                    *most = budget.max(*most);
                }
            }
        }
        total += by_key.values().sum::<u64>();
        total.min(self.limit.unwrap_or(u64::MAX))
    }
}

/// Pays a cent at a time, until the bank says that nothing is left.
async fn spend_all(task: Task, progress: Runs) -> sealwire::Result<()> {
    loop {
        progress.add();
        match task.call::<()>("bank", "pay", &json!({ "cents": 1 })).await {
            Err(error) if error.code() == Some(Code::Exhausted) => return Ok(()),
            paid => paid?,
        }
    }
}

struct Firm {
    swarm: Swarm,
    planner: Node,
    manager: Node,
    worker: Node,
    bank: Node,
    /// Counts each grant and each attempt to pay. A run can be cut at any of them.
    progress: Runs,
    /// Cents, by task.
    paid: Arc<Mutex<BTreeMap<sealwire::TaskId, u64>>>,
}

impl Firm {
    async fn start() -> Outcome<Self> {
        let swarm = swarm();
        let progress = Runs::default();
        let paid = Arc::<Mutex<BTreeMap<_, u64>>>::default();
        let planner = swarm.node().start().await?;

        let ledger = paid.clone();
        let pay = move |request: Request<Value>| {
            *ledger.lock().unwrap().entry(request.task_id()).or_default() += 1;
            async { Ok(()) }
        };
        let bank = swarm.node().trust(&planner, "pay").handle("pay", pay).start().await?;
        let staff = |pattern| swarm.node().trust(&planner, pattern).peer("bank", &bank);

        let counter = progress.clone();
        let work = move |request: Request<()>| {
            let spending = spend_all(request.task(), counter.clone());
            async { Ok(spending.await?) }
        };
        let worker = staff("work").handle("work", work).start().await?;

        let hired = worker.clone();
        let counter = progress.clone();
        let manage = Handler::new(move |request: Request<Loop>| {
            let worker = hired.clone();
            let progress = counter.clone();
            async move {
                for _ in 0..request.args.times {
                    let grant = request.task().grant(&worker).budget("cents", request.args.budget);
                    spend_all(worker.join(&grant.issue()?)?, progress.clone()).await?;
                }
                Ok(())
            }
        });
        let manager = staff("manage").handler("manage", manage.idempotent()).start().await?;
        Ok(Self { swarm, planner, manager, worker, bank, progress, paid })
    }

    /// The planner's program, from its first line.
    async fn plan(&self, name: &str, jobs: &[Job]) -> Outcome {
        for (number, job) in jobs.iter().enumerate() {
            let mut task = self.planner.task(&format!("{name}-{number}"));
            if let Some(limit) = job.limit {
                task = task.at(&self.bank).budget("cents", limit);
            }
            let task = task.open()?;
            for (place, step) in job.steps.iter().enumerate() {
                self.take_step(&task, place, *step).await?;
            }
        }
        Ok(())
    }

    async fn take_step(&self, task: &Task, place: usize, step: Step) -> Outcome {
        let grant = |holder: &Node| {
            self.progress.add();
            task.grant(holder).allow("pay").at(&self.bank)
        };
        let work = || task.call::<()>(&self.worker, "work", &());
        match step {
            Step::Loop(Loop { times, budget }) => {
                for _ in 0..times {
                    work().delegate(grant(&self.worker).budget("cents", budget).issue()?).await?;
                }
            }
            Step::Keyed { key, budget } => {
                let keyed = grant(&self.worker).budget("cents", budget).key(key);
                work().delegate(keyed.issue()?).await?;
            }
            Step::Managed(args) => {
                let call = task.call::<()>(&self.manager, "manage", &args).key(place.to_string());
                call.delegate(grant(&self.manager).depth(1).issue()?).await?;
            }
        }
        Ok(())
    }

    fn paid(&self, name: &str, jobs: &[Job]) -> Vec<u64> {
        let paid = self.paid.lock().unwrap();
        let of_job = |number| {
            let task =
                sealwire::TaskId::named(self.planner.identity(), &format!("{name}-{number}"));
            paid.get(&task).copied().unwrap_or(0)
        };
        (0..jobs.len()).map(of_job).collect()
    }
}

#[tokio::test]
async fn a_planner_that_is_restarted_spends_no_more_than_one_run() -> Outcome {
    let mut firm = Firm::start().await?;
    for seed in 0..SEEDS {
        let mut random = SmallRng::seed_from_u64(seed);
        let jobs: Vec<_> = (0..random.random_range(1..3)).map(|_| Job::draw(&mut random)).collect();
        let allowances: Vec<_> = jobs.iter().map(Job::allowance).collect();

        let whole = format!("whole-{seed}");
        let before = firm.progress.count();
        firm.plan(&whole, &jobs).await?;
        let length = firm.progress.count() - before;
        assert_eq!(firm.paid(&whole, &jobs), allowances, "seed {seed}: {jobs:?}");

        let cut = format!("cut-{seed}");
        for _ in 0..random.random_range(1..5) {
            let point = firm.progress.count() + random.random_range(1..=length);
            tokio::select! {
                ended = firm.plan(&cut, &jobs) => ended?,
                () = firm.progress.reach(point) => {}
            }
            if random.random_bool(0.5) {
                firm.manager = firm.swarm.restart(&firm.manager).await?;
            }
            firm.planner = firm.swarm.restart(&firm.planner).await?;
        }
        firm.plan(&cut, &jobs).await?;
        // Every count is spent by now, but an earlier run's payment may still wait for its handler.
        let admitted = count_verdicts(&firm.bank, Code::Admitted).await;
        let total = || firm.paid.lock().unwrap().values().sum::<u64>();
        eventually(async || total() >= admitted as u64).await;
        assert_eq!(firm.paid(&cut, &jobs), allowances, "seed {seed}: {jobs:?}");
    }
    Ok(())
}
