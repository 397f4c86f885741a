//! The one load generator, for Sealwire and for every baseline.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Bench;

/// The warm-up, as a share of the measurement.
pub const WARM_UP: f64 = 0.25;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub per_second: f64,
    pub p50_us: f64,
    pub p99_us: f64,
}

impl Measured {
    pub fn figures(self) -> [(&'static str, f64); 3] {
        [("per_second", self.per_second), ("p50_us", self.p50_us), ("p99_us", self.p99_us)]
    }
}

/// How long each of many operations took, to three digits.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are supported"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.0.record(latency.as_nanos() as u64).expect("the histogram grows");
    }

    pub fn over(&self, elapsed: Duration) -> Measured {
        let micros = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        let per_second = self.0.len() as f64 / elapsed.as_secs_f64();
        Measured { per_second, p50_us: micros(0.5), p99_us: micros(0.99) }
    }
}

/// Times `work` on this thread, again and again for `duration`, after a warm-up.
pub fn repeat(duration: Duration, mut work: impl FnMut() -> Result<()>) -> Result<Measured> {
    repeat_prepared(duration, || Ok(()), |()| work())
}

/// Like [`repeat`], with an input for each time that is made while the clock is stopped.
pub fn repeat_prepared<T>(
    duration: Duration,
    mut prepare: impl FnMut() -> Result<T>,
    mut work: impl FnMut(&T) -> Result<()>,
) -> Result<Measured> {
    let mut run = |duration| {
        let (mut latencies, mut worked, start) =
            (Latencies::default(), Duration::ZERO, Instant::now());
        loop {
            let (input, began) = (prepare()?, Instant::now());
            work(&input)?;
            let latency = began.elapsed();
            latencies.record(latency);
            worked += latency;
            if start.elapsed() >= duration {
                return Ok(latencies.over(worked));
            }
        }
    };
    run(duration.mul_f64(WARM_UP))?;
    run(duration)
}

/// For an operation that leaves nothing to wait for when it returns.
pub async fn nothing_left(_started: u64) -> Result<()> {
    Ok(())
}

/// A closed loop: each of `window` slots starts its next operation when its last has ended.
pub struct Load<Operate, Settle> {
    window: usize,
    operate: Operate,
    settle: Settle,
    started: Cell<u64>,
}

impl<Operate, Settle> Load<Operate, Settle>
where
    Operate: AsyncFn(u64) -> Result<()>,
    Settle: AsyncFn(u64) -> Result<()>,
{
    /// `operate` is given a number that never repeats. `settle` is given how many were started in
    /// all, and waits until the other side has finished that many. The clock runs until it returns.
    pub fn new(window: usize, operate: Operate, settle: Settle) -> Self {
        Self { window, operate, settle, started: Cell::new(0) }
    }

    /// Warms up, and then measures for the run's duration.
    pub async fn measure(&self, bench: &Bench) -> Result<Measured> {
        self.measure_for(bench.duration()).await
    }

    pub async fn measure_for(&self, duration: Duration) -> Result<Measured> {
        self.run_for(duration.mul_f64(WARM_UP)).await?;
        self.run_for(duration).await
    }

    async fn run_for(&self, duration: Duration) -> Result<Measured> {
        self.run_until(|elapsed, _| elapsed >= duration).await
    }

    /// Runs `count` more operations, and at most a window beyond that.
    pub async fn run_count(&self, count: usize) -> Result<Measured> {
        let last = self.started.get() + count as u64;
        self.run_until(|_, started| started >= last).await
    }

    /// `is_over` is given the time so far and how many were started in all.
    async fn run_until(&self, is_over: impl Fn(Duration, u64) -> bool) -> Result<Measured> {
        let (latencies, start) = (RefCell::new(Latencies::default()), Instant::now());
        let slot = async || -> Result<()> {
            let mut began = Instant::now();
            loop {
                (self.operate)(self.started.replace(self.started.get() + 1)).await?;
                let now = Instant::now();
                latencies.borrow_mut().record(now - std::mem::replace(&mut began, now));
                if is_over(now - start, self.started.get()) {
                    return Ok(());
                }
            }
        };
        let slots: FuturesUnordered<_> = (0..self.window).map(|_| slot()).collect();
        // Once tokio's budget was spent, every ready slot would be polled in vain.
        tokio::task::coop::unconstrained(slots.try_collect::<()>()).await?;
        (self.settle)(self.started.get()).await?;
        Ok(latencies.borrow().over(start.elapsed()))
    }
}

/// Asks `count` until it is `expected`. More is an error: something then ran twice.
pub async fn wait_for_count(expected: u64, count: impl AsyncFn() -> Result<u64>) -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(30);
    let (mut last, mut progressed) = (0, Instant::now());
    loop {
        let count = count().await?;
        if count == expected {
            return Ok(());
        }
        if std::mem::replace(&mut last, count) != count {
            progressed = Instant::now();
        }
        anyhow::ensure!(
            count < expected && progressed.elapsed() < TIMEOUT,
            "{expected} messages were sent, but {count} were handled"
        );
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Sorts `values`. Of an even number, it is the mean of the middle two.
pub fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
