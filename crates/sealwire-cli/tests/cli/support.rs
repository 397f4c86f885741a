//! Directories and processes for the tests.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_sealwire");

/// A scratch folder in which commands run.
pub struct World(tempfile::TempDir);

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// A process that is killed when this is dropped.
pub struct Running(Option<Child>);

impl World {
    /// With a node's directory for each name, in which all the others have their names.
    pub fn new(names: &[&str]) -> Self {
        let world = Self(tempfile::tempdir().unwrap());
        let identities: Vec<_> =
            names.iter().map(|name| world.ok(&format!("-d {name} init"))).collect();
        let peers = names.iter().zip(identities).map(|(name, id)| format!("{name} = {id:?}\n"));
        let settings = "[peers]\n".to_owned() + &peers.collect::<String>();
        names.iter().for_each(|name| world.write(&format!("{name}/sealwire.toml"), &settings));
        world
    }

    /// `alice`, and `tools` serving with these options and trusting her for everything.
    pub fn with_tools(others: &[&str], options: &str) -> (Self, Running) {
        let world = Self::new(&[&["alice", "tools"], others].concat());
        world.ok("-d tools trust add alice '*'");
        let tools = world.serve("tools", options);
        (world, tools)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs here, and finds the binary as `sealwire`.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let folder = Path::new(BINARY).parent().unwrap().display();
        command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        command.current_dir(self.0.path()).env_remove("SEALWIRE_DIR").env_remove("SEALWIRE_KEY");
        command.env_remove("SEALWIRE_POSTGRES").env_remove("PGPASSWORD");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `words` are split as a shell would.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(words).unwrap());
        command
    }

    pub fn start(&self, words: &str) -> Running {
        Running::start(&mut self.command(words))
    }

    pub fn run(&self, words: &str) -> Ran {
        self.start(words).finish()
    }

    pub fn shell(&self, script: &str) -> Ran {
        Running::start(self.program("sh").args(["-ec", script])).finish()
    }

    /// Its output, without the last line's end.
    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.run(words).ok()
    }

    #[track_caller]
    pub fn save(&self, name: &str, words: &str) {
        self.write(name, self.ok(words) + "\n");
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Vec<Value> {
        self.ok(words).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts the exit status and something that it says, and returns all of stderr.
    #[track_caller]
    pub fn fails(&self, words: &str, status: i32, says: &str) -> String {
        self.run(words).fails(status, says)
    }

    /// Starts a node, and tells every directory where it listens.
    pub fn serve(&self, name: &str, options: &str) -> Running {
        let mut node = self.start(&format!("-d {name} serve {options}"));
        let address = node.address();
        self.introduce(name, &format!("{}@{address}", self.ok(&format!("-d {name} id"))));
        node
    }

    pub fn introduce(&self, name: &str, peer: &str) {
        for other in std::fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path()) {
            if other.join("key.pem").exists() {
                self.ok(&format!("-d {} peer add {name} {peer}", other.display()));
            }
        }
    }

    /// The requests that a node received.
    pub fn requests(&self, name: &str, conditions: &str) -> Vec<Value> {
        self.json(&format!("-d {name} log query --direction in --kind request --json {conditions}"))
    }

    pub fn await_file(&self, name: &str) -> String {
        eventually(|| self.read(name).ends_with('\n'));
        self.read(name)
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn feed(mut self, input: impl AsRef<[u8]>) -> Ran {
        self.child().stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        self.finish()
    }

    /// Waits until it says where it listens.
    pub fn address(&mut self) -> String {
        let mut line = String::new();
        BufReader::new(self.child().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        match line.trim().strip_prefix("listening on ") {
            Some(address) => address.into(),
            None => panic!("it does not listen: {:?}", Self(self.0.take()).finish()),
        }
    }

    pub fn signal(mut self, signal: Signal) -> Self {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
        self
    }

    pub fn finish(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Ran { status: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

impl Ran {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end_matches('\n').into()
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{}\n{}", self.text(), self.stderr);
        self.text()
    }

    #[track_caller]
    pub fn fails(self, status: i32, says: &str) -> String {
        assert!(
            self.status == Some(status) && self.stderr.contains(says),
            "{:?}: {}",
            self.status,
            self.stderr
        );
        self.stderr
    }
}

/// Waits for a condition. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(90), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The whole answer to an HTTP request. Each of `headers` ends its line.
pub fn get(address: &str, path: &str, headers: &str) -> String {
    let (mut socket, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.0\r\nHost: {address}\r\n{headers}\r\n").unwrap();
    std::io::Read::read_to_string(&mut socket, &mut answer).unwrap();
    answer
}

/// Everything under `folder`, and itself.
pub fn walk(folder: &Path) -> Vec<PathBuf> {
    let below = std::fs::read_dir(folder).into_iter().flatten();
    let mut all: Vec<_> = below.flat_map(|entry| walk(&entry.unwrap().path())).collect();
    all.push(folder.into());
    all.sort();
    all
}

/// The code blocks of one language in a page of the docs.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect()
}
