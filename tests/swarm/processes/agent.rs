//! Starting, killing and reading a `swarm-agent`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sealwire::internal::DirectoryExt;
use sealwire::log::{Direction, Row};
use sealwire::{Directory, Identity, Node, Peer};

use crate::support::{Outcome, assert_verifies, eventually, requests};

/// A program that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    fn spawn(words: &[impl AsRef<str>]) -> Outcome<Self> {
        let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(Self(command.spawn()?))
    }

    /// Returns once it has printed a line.
    pub fn start(words: &[impl AsRef<str> + std::fmt::Debug]) -> Outcome<(Self, String)> {
        let mut process = Self::spawn(words)?;
        let line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next();
        Ok((process, line.ok_or_else(|| anyhow::anyhow!("{words:?} did not start"))??))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub struct Agent {
    directory: Directory,
    pub identity: Identity,
    words: Vec<String>,
    process: Option<Process>,
}

impl Agent {
    pub fn new(path: PathBuf) -> Outcome<Self> {
        let directory = Directory::new(path);
        let identity = directory.init()?.identity();
        Ok(Self { directory, identity, words: Vec::new(), process: None })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// `within` is a command that runs another, or nothing. It keeps its port when it restarts.
    pub fn serve(&mut self, within: &[String], host: &str, root: Identity) -> Outcome<Peer> {
        self.directory.configure(|config| {
            config.trust.push((root, "work".parse()?));
            Ok(())
        })?;
        let peer = self.start(within, "serve", format!("{host}:0"))?;
        *self.words.last_mut().unwrap() = peer.addresses()[0].clone();
        Ok(peer)
    }

    pub fn work(&mut self, within: &[String], peer: &Peer) -> Outcome {
        self.start(within, "work", peer.to_string()).map(drop)
    }

    pub fn start(&mut self, within: &[String], role: &str, target: String) -> Outcome<Peer> {
        let program = env!("CARGO_BIN_EXE_swarm-agent");
        let path = self.path().display().to_string();
        self.words = [within, &[program.into(), path, role.into(), target]].concat();
        self.restart()
    }

    /// The same key, settings and notes in another directory, which has no log.
    pub fn twin(&self, path: PathBuf) -> Outcome<Self> {
        std::fs::create_dir(&path)?;
        for name in ["key.pem", "sealwire.toml", "notes"] {
            std::fs::hard_link(self.path().join(name), path.join(name))?;
        }
        let mut words = self.words.clone();
        words[1] = path.display().to_string();
        Ok(Self { words, ..Self::new(path)? })
    }

    /// Starts it as before, or on another address, and does not wait until it serves.
    pub fn stand_by(&mut self, address: Option<String>) -> Outcome {
        address.into_iter().for_each(|address| *self.words.last_mut().unwrap() = address);
        self.process = Some(Process::spawn(&self.words)?);
        Ok(())
    }

    pub fn takes_commands(&self) -> bool {
        std::os::unix::net::UnixStream::connect(self.path().join("control.sock")).is_ok()
    }

    pub fn signal(&self, signal: Signal) -> Outcome {
        Ok(kill_process(Pid::from_child(&self.process.as_ref().unwrap().0), signal)?)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.assert_alive();
        self.process = None;
    }

    /// Kills it if it runs, and starts it as before.
    pub fn restart(&mut self) -> Outcome<Peer> {
        self.kill();
        let (process, peer) = Process::start(&self.words)?;
        self.process = Some(process);
        Ok(peer.parse()?)
    }

    fn assert_alive(&mut self) {
        let status = self.process.as_mut().and_then(|process| process.0.try_wait().unwrap());
        assert_eq!(status, None, "{:?} ended by itself", self.words);
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = std::fs::read_to_string(self.path().join("notes")).unwrap();
        notes.lines().map(String::from).collect()
    }

    /// Waits until it has noted so many more steps.
    pub async fn progress(&mut self, steps: usize) {
        let goal = self.notes().len() + steps;
        eventually(async || {
            self.assert_alive();
            self.notes().len() >= goal
        })
        .await;
    }

    /// Lets it finish, verifies its log, and returns the requests in it.
    pub async fn finish(&mut self, direction: Direction) -> Outcome<Vec<Row>> {
        let mut process = self.process.take().unwrap();
        drop(process.0.stdin.take());
        eventually(async || process.0.try_wait().unwrap().is_some()).await;
        assert!(process.0.wait()?.success());
        assert_verifies(self.directory.storage()?);
        let node = Node::builder(self.path()).without_serving().start().await?;
        Ok(node.query(requests(direction)).await?)
    }
}
