//! One receiver with many peers, busy or quiet. Each peer is a whole node, all in this process.

use std::cell::RefCell;

use anyhow::Result;
use futures_util::future::try_join_all;
use sealwire::{Node, Task};

use super::Case;
use crate::harness::load::WARM_UP;
use crate::harness::pair::{Pair, join};
use crate::harness::workload::WINDOW;
use crate::harness::{Bench, Report, usage};

pub const CASES: &[Case] = &[
    Case {
        name: "many-peers",
        about: "sends from 100 nodes into one, each with its share of 4,096 in flight",
        run: |bench| Box::pin(busy(bench)),
        roles: &[],
    },
    Case {
        name: "idle",
        about: "a node's processor time and memory with 100 quiet peers, and then a send from each",
        run: |bench| Box::pin(idle(bench)),
        roles: &[],
    },
];

const PEERS: usize = 100;

/// A task for each peer, in which it has sent one message.
async fn connect(bench: &Bench, pair: &Pair) -> Result<Vec<Task>> {
    let start = async |number| {
        let name = format!("peer-{number}");
        join(bench, &Node::builder(bench.path(&name)).start().await?, &pair.receiver, &name)
    };
    let mut tasks = try_join_all((1..bench.sized(PEERS)).map(start)).await?;
    tasks.push(pair.task.clone());
    try_join_all(tasks.iter().map(|task| pair.send_in(task, 0))).await?;
    pair.receiver.has_handled(tasks.len() as u64).await?;
    Ok(tasks)
}

async fn busy(bench: &Bench) -> Result<Report> {
    let pair = Pair::start(bench).await?;
    let tasks = connect(bench, &pair).await?;
    // A slot takes back the sender that it has just put down, so each has a closed loop of its own.
    let free = RefCell::new(Vec::from_iter(tasks.iter().cycle().take(bench.sized(WINDOW))));
    let send = async |number| {
        let task = free.borrow_mut().pop().expect("there is one for each slot");
        pair.send_in(task, number).await?;
        free.borrow_mut().push(task);
        Ok(())
    };
    let measured = pair.measure(bench, WINDOW, send).await?;
    let in_turn = async |number| pair.send_in(&tasks[number as usize % tasks.len()], number).await;
    let in_turn = pair.measure(bench, WINDOW, in_turn).await?;
    Ok(Report::from(measured).beside("in_turn", in_turn).with("peers", tasks.len()))
}

async fn idle(bench: &Bench) -> Result<Report> {
    let pair = Pair::start(bench).await?;
    let (tasks, receiver) = (connect(bench, &pair).await?, pair.receiver.process.id());
    tokio::time::sleep(bench.duration().mul_f64(WARM_UP)).await;

    let cpu = usage::CpuMeter::start(receiver)?;
    // By default, a whole number of keep-alive intervals.
    tokio::time::sleep(2 * bench.duration()).await;
    let cpu_percent = cpu.percent()?;
    let memory_mib = usage::memory_mib(receiver)?;
    let private_memory_mib = usage::private_memory_mib(receiver)?;

    let send = async |number| pair.send_in(&tasks[number as usize], number).await;
    let woken = pair.load(1, send).await?.run_count(tasks.len()).await?;
    Ok(Report::from(woken)
        .with("peers", tasks.len())
        .with("cpu_percent", cpu_percent)
        .with("memory_mib", memory_mib)
        .with("private_memory_mib", private_memory_mib))
}
