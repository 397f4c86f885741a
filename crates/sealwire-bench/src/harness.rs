//! What all cases share: options, inputs, the load generator, child processes and the report.

pub mod bare_quic;
pub mod child;
pub mod load;
pub mod pair;
pub mod receiver;
mod report;
pub mod slow_disk;
pub mod usage;
pub mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use sealwire::{Digest, Keypair};
use tempfile::TempDir;

pub use report::{Report, rounded};

/// What `statfs` calls tmpfs and ramfs, where a sync costs nothing.
const FILE_SYSTEMS_IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

#[derive(Clone, clap::Args, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// How long each measurement lasts, after a warm-up of a quarter of that
    #[arg(long, default_value_t = 3.0, value_parser = positive::<86_400>)]
    pub seconds: f64,
    /// The source of all payloads, names and issuers' keys
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Where the run makes a directory for its logs, which it removes again. Must be on a disk
    #[arg(long, default_value = "/var/tmp")]
    pub dir: PathBuf,
    /// Shrinks windows, counts and large payloads to this fraction. Targets hold only at 1
    #[arg(long, default_value_t = 1.0, value_parser = positive::<1>)]
    pub size: f64,
    /// Where `audit` keeps the logs that it fills, so that a later run need not fill them again
    #[arg(long)]
    pub logs: Option<PathBuf>,
}

fn positive<const MOST: u32>(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| *number > 0.0 && *number <= f64::from(MOST));
    number.ok_or_else(|| format!("give a number above 0 and at most {MOST}"))
}

/// The `sealwire` that was built beside this program.
pub fn sealwire_command() -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name("sealwire");
    let build = "cargo build --release -p sealwire-cli";
    ensure!(path.exists(), "this case needs {}; make it with `{build}`", path.display());
    Ok(path)
}

/// One run of one case.
pub struct Bench {
    options: Options,
    scratch: TempDir,
}

impl Bench {
    pub fn new(options: &Options) -> Result<Self> {
        let dir = options.dir.display();
        let unusable = || format!("cannot keep data in {dir}; choose a directory with --dir");
        let file_system = rustix::fs::statfs(&options.dir).with_context(unusable)?.f_type as u32;
        ensure!(
            !FILE_SYSTEMS_IN_MEMORY.contains(&file_system),
            "{dir} is in memory, where a sync costs nothing; choose a real disk with --dir"
        );
        let scratch = TempDir::with_prefix_in("sealwire-bench-", &options.dir);
        Ok(Self { options: options.clone(), scratch: scratch.with_context(unusable)? })
    }

    /// The same run with a new, empty directory.
    pub fn again(&self) -> Result<Self> {
        Self::new(&self.options)
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.options.seconds)
    }

    /// A place on the disk that lasts as long as the run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Like [`path`](Self::path), or under `--logs`, which outlasts the run.
    pub fn kept_path(&self, name: &str) -> PathBuf {
        self.options.logs.as_ref().map_or_else(|| self.path(name), |logs| logs.join(name))
    }

    /// A count or length, shrunk by `--size`.
    pub fn sized(&self, full: usize) -> usize {
        (full as f64 * self.options.size).ceil() as usize
    }

    /// The same numbers for the same seed and purpose.
    pub fn random(&self, purpose: &str) -> StdRng {
        StdRng::from_seed(self.derive(purpose))
    }

    pub fn key(&self, name: &str) -> Keypair {
        Keypair::from_seed(&self.derive(name))
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        Digest::of(&[&self.options.seed.to_be_bytes(), purpose.as_bytes()]).0
    }
}
