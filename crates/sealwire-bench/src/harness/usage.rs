//! What a process uses, as Linux accounts for it.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub const MIB: f64 = (1 << 20) as f64;

/// Resident now, the program's own pages included.
pub fn memory_mib(process: u32) -> Result<f64> {
    status_mib(process, "VmRSS:")
}

/// Without the program's own pages, which all its processes share.
pub fn private_memory_mib(process: u32) -> Result<f64> {
    status_mib(process, "RssAnon:")
}

pub fn peak_memory_mib(process: u32) -> Result<f64> {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: u32, field: &str) -> Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
    Ok(kib.with_context(|| format!("{path} has no {field}"))?.parse::<f64>()? / 1024.0)
}

/// Measures a process's processor time from now on, to the nanosecond.
pub struct CpuMeter {
    process: u32,
    start: Instant,
    before: HashMap<PathBuf, u64>,
}

impl CpuMeter {
    pub fn start(process: u32) -> Result<Self> {
        Ok(Self { process, start: Instant::now(), before: nanoseconds_by_thread(process)? })
    }

    /// Of one core. A thread that has ended meanwhile is not counted.
    pub fn percent(&self) -> Result<f64> {
        let since = |(thread, now): (PathBuf, u64)| now - self.before.get(&thread).unwrap_or(&0);
        let spent = nanoseconds_by_thread(self.process)?.into_iter().map(since).sum();
        Ok(100.0 * Duration::from_nanos(spent).div_duration_f64(self.start.elapsed()))
    }
}

fn nanoseconds_by_thread(process: u32) -> Result<HashMap<PathBuf, u64>> {
    let mut threads = HashMap::new();
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let path = thread?.path().join("schedstat");
        // A thread may end while the list is read.
        let Ok(times) = fs::read_to_string(&path) else { continue };
        threads.insert(path, times.split(' ').next().unwrap_or_default().parse()?);
    }
    ensure!(threads.values().any(|time| *time > 0), "this kernel shows no processor time in /proc");
    Ok(threads)
}

/// The blocks that all under `path` takes, as `du` counts them.
pub fn disk_bytes(path: &Path) -> Result<u64> {
    // A running node may remove a file while the list is read.
    let Ok(metadata) = path.symlink_metadata() else { return Ok(0) };
    let mut total = metadata.blocks() * 512;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            total += disk_bytes(&entry?.path())?;
        }
    }
    Ok(total)
}
