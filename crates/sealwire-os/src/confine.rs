//! Children that cannot reach some files, or can reach only some.
//!
//! Nothing safe can run between `fork` and `exec`. So the child is this same program, which calls
//! [`enter`] before all else, confines itself, and then starts the command.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod rules;
mod seatbelt;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::process::MARK_VARIABLE;
#[cfg(target_os = "linux")]
pub(crate) use rules::is_shut_out;

/// The first argument of a child that is to confine itself.
const FLAG: &str = "--confined";
/// Begins the names of the command's variables on their way to it. Under its own name, one such as
/// `LD_PRELOAD` would act before the confinement does.
const CARRIED: &str = "SEALWIRE_FOR_";
/// The status of a child that did not get as far as its command, as in a shell.
const NOT_STARTED: u8 = 127;

/// How the system confines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Linux: its own mounts, and its own table of processes.
    Namespaces,
    /// The same where `/proc` cannot be mounted anew. Others' command lines stay visible.
    Mounts,
    /// Linux without user namespaces. Others' command lines stay visible, and nothing can be made or
    /// removed directly in the folders above what is hidden.
    Landlock,
    /// macOS.
    Seatbelt,
}

/// Strongest first.
const METHODS: &[Method] = match cfg!(target_os = "linux") {
    true => &[Method::Namespaces, Method::Mounts, Method::Landlock],
    false => &[Method::Seatbelt],
};

/// What a command cannot do. All paths are absolute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// What it cannot open or replace. Each exists, and the first is a folder.
    pub hidden: Vec<PathBuf>,
    /// Whether it has only the system's programs and settings, and the two lists below.
    pub is_narrow: bool,
    /// Files and folders that it can change, if it is narrow.
    pub writable: Vec<PathBuf>,
    /// Those that it can only read and run.
    pub readable: Vec<PathBuf>,
    /// Whether it can open no socket. A narrow command can open none of this machine's own kind,
    /// since the services behind those would act for it.
    pub is_offline: bool,
}

/// A command, with its whole environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The program, and then its arguments.
    pub words: Vec<OsString>,
    /// Where it starts.
    pub folder: PathBuf,
    /// Its variables.
    pub environment: Vec<(OsString, OsString)>,
}

impl Program {
    /// One of its variables.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// With no confinement.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).current_dir(&self.folder);
        command.env_clear().envs(self.environment.iter().cloned());
        command
    }

    /// `launcher` starts this same program. A child that cannot confine itself says why on its
    /// standard error, and ends.
    pub fn confined(&self, launcher: &[OsString], method: Method, bounds: &Bounds) -> Command {
        if method == Method::Seatbelt {
            return seatbelt::command(self, bounds);
        }
        #[cfg(target_os = "linux")]
        if method == Method::Landlock {
            rules::guard_sockets();
        }
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).args([FLAG, &format!("{method:?}")]);
        let lists =
            [("hide", &bounds.hidden), ("write", &bounds.writable), ("read", &bounds.readable)];
        for (name, paths) in lists {
            command.args(paths.iter().flat_map(|path| [name.as_ref(), path.as_os_str()]));
        }
        command.args(bounds.is_narrow.then_some("narrow"));
        command.args(bounds.is_offline.then_some("offline"));
        command.arg("in").arg(&self.folder).args(&self.words);

        let is_launchers = |name: &OsStr| {
            ["PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE"]
                .iter()
                .any(|needed| name == *needed)
        };
        command.current_dir("/").env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| is_launchers(name)));
        for (name, value) in &self.environment {
            command.env(OsString::from_iter([CARRIED.as_ref(), name.as_os_str()]), value);
        }
        command
    }
}

/// The strongest method that is seen to keep a child from `file`, which lies in `folder`. The inner
/// error says why each one failed. It blocks.
pub fn probe(
    launcher: &[OsString],
    folder: &Path,
    file: &Path,
) -> io::Result<Result<Method, String>> {
    let bounds = Bounds { hidden: vec![folder.into()], ..Bounds::default() };
    let words = ["/bin/sh", "-c", "! true < \"$0\""].map(OsString::from);
    let words = words.into_iter().chain([file.into()]).collect();
    let program = Program { words, folder: "/".into(), environment: Vec::new() };
    let mut failures = Vec::new();
    for method in METHODS {
        match program.confined(launcher, *method, &bounds).stdin(Stdio::null()).output() {
            Ok(ran) if ran.status.success() => return Ok(Ok(*method)),
            Ok(ran) => failures.push(String::from_utf8_lossy(&ran.stderr).trim().to_owned()),
            Err(error)
                if *method == Method::Seatbelt && error.kind() == io::ErrorKind::NotFound =>
            {
                failures.push("it has no sandbox-exec".into())
            }
            // A shortage must not pass for a system that cannot confine.
            Err(error) => return Err(error),
        }
    }
    failures.dedup();
    Ok(Err(failures.join("; ")))
}

/// If these are the arguments of a [confined](Program::confined) child, runs its command and returns
/// the exit status. The process must have only one thread.
pub fn enter(launcher: &[OsString], arguments: &[OsString]) -> Option<u8> {
    let (_, arguments) = arguments.split_first().filter(|(flag, _)| *flag == FLAG)?;
    let run = || {
        let order = Order::parse(arguments).ok_or_else(|| io::Error::other("unknown arguments"))?;
        order.run(launcher, arguments)
    };
    Some(run().unwrap_or_else(|error| {
        eprintln!("{error}");
        NOT_STARTED
    }))
}

/// What a child was told to do.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Order {
    step: String,
    bounds: Bounds,
    program: Program,
}

impl Order {
    fn parse(arguments: &[OsString]) -> Option<Self> {
        let mut words = arguments.iter();
        let step = words.next()?.to_str()?.to_owned();
        let mut bounds = Bounds::default();
        loop {
            match words.next()?.to_str()? {
                "hide" => bounds.hidden.push(words.next()?.into()),
                "write" => bounds.writable.push(words.next()?.into()),
                "read" => bounds.readable.push(words.next()?.into()),
                "narrow" => bounds.is_narrow = true,
                "offline" => bounds.is_offline = true,
                "in" => break,
                _ => return None,
            }
        }
        let folder = words.next()?.into();
        let own_name = |name: OsString| match name.as_bytes().strip_prefix(CARRIED.as_bytes()) {
            Some(own) => Some(OsStr::from_bytes(own).to_owned()),
            None => (name == MARK_VARIABLE).then_some(name),
        };
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((own_name(name)?, value)))
            .collect();
        let program = Program { words: words.cloned().collect(), folder, environment };
        let is_whole = !program.words.is_empty() && !bounds.hidden.is_empty();
        is_whole.then_some(Self { step, bounds, program })
    }

    #[cfg(not(target_os = "linux"))]
    fn run(self, _: &[OsString], _: &[OsString]) -> io::Result<u8> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The folders and links that `path` is reached through, the innermost first. Whoever can rename one
/// can put something else at `path`.
fn way_to(path: &Path) -> io::Result<Vec<PathBuf>> {
    // This also fails for a loop of links.
    let real = path.canonicalize()?;
    let mut way = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        for step in path.ancestors() {
            let (Some(parent), Some(name)) = (step.parent(), step.file_name()) else { continue };
            let parent = parent.canonicalize()?;
            let step = parent.join(name);
            if step != real && !way.contains(&step) {
                pending.extend(fs::read_link(&step).map(|target| parent.join(target)));
                way.push(step);
            }
        }
    }
    way.sort_by_key(|step| std::cmp::Reverse(step.components().count()));
    Ok(way)
}

/// A file or folder, under whatever name it has now.
#[derive(Debug)]
pub struct Held {
    identity: (u64, u64),
    /// Keeps its number from being given to another.
    _open: File,
}

impl Held {
    /// Follows links.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self { identity: (metadata.dev(), metadata.ino()), _open: file })
    }

    /// Whether `path` leads to it.
    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
    }
}
