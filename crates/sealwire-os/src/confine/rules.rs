//! Landlock's rules for files, and seccomp's for sockets.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::Bounds;
use crate::local_socket::Stream;

/// Linux 6.2, the first whose rules cover `truncate`.
const LANDLOCK: ABI = ABI::V3;

/// What a narrow command can read and run, besides what it was given.
const SYSTEM: [&str; 13] = [
    "/bin",
    "/sbin",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/run/systemd/resolve",
];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Landlock does not keep a process from connecting to a socket in a hidden folder, so the listener
/// must know it. It is marked by this hard limit on file locks, which Linux does not enforce, all
/// descendants inherit, and none can raise.
const MARK: u64 = 0x5ea1;
static HAS_MARKED_CHILDREN: AtomicBool = AtomicBool::new(false);

type Rules = Vec<(PathBuf, BitFlags<AccessFs>)>;

/// With `must_hide`, no mount covers what is hidden.
pub fn limit_files(bounds: &Bounds, must_hide: bool) -> io::Result<()> {
    let (all, read) = (AccessFs::from_all(LANDLOCK), AccessFs::from_read(LANDLOCK));
    let mut wanted = Rules::new();
    if bounds.is_narrow {
        wanted.extend(SYSTEM.map(|path| (path.into(), read)));
        wanted.extend(DEVICES.map(|path| (path.into(), all)));
        wanted.extend(bounds.readable.iter().map(|path| (path.clone(), read)));
        wanted.extend(bounds.writable.iter().map(|path| (path.clone(), all)));
    } else if must_hide {
        wanted.push(("/".into(), all));
    } else {
        return Ok(());
    }
    let mut hidden = Vec::new();
    if must_hide {
        hidden = bounds.hidden.iter().map(fs::canonicalize).collect::<io::Result<_>>()?;
        // A link that leads there must not be replaced either.
        for path in &bounds.hidden {
            hidden.extend(super::way_to(path)?.into_iter().filter(|step| step.is_symlink()));
        }
        setrlimit(Resource::Locks, Rlimit { current: Some(MARK), maximum: Some(MARK) })?;
    }
    let mut rules = Rules::new();
    for (path, access) in wanted {
        if let Ok(real) = path.canonicalize() {
            allow_around(&real, access, &hidden, &mut rules);
        }
    }
    let apply = || -> Result<_, RulesetError> {
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let rules = rules.iter().flat_map(|(path, access)| path_beneath_rules([path], *access));
        ruleset.handle_access(all)?.create()?.add_rules(rules)?.restrict_self()
    };
    apply().map(drop).map_err(|error| match error {
        RulesetError::HandleAccesses(_) => {
            io::Error::other("cannot use Landlock, which needs Linux 6.2 with it switched on")
        }
        error => io::Error::other(format!("cannot use Landlock: {error}")),
    })
}

/// A rule covers all below its folder. So above something hidden, each neighbour gets its own.
fn allow_around(path: &Path, access: BitFlags<AccessFs>, hidden: &[PathBuf], rules: &mut Rules) {
    if path.is_symlink() || hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return;
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(path)) {
        return rules.push((path.into(), access));
    }
    rules.push((path.into(), AccessFs::ReadDir.into()));
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        allow_around(&entry.path(), access, hidden, rules);
    }
}

pub fn limit_sockets(bounds: &Bounds) -> io::Result<()> {
    if !bounds.is_narrow && !bounds.is_offline {
        return Ok(());
    }
    let apply = || -> Result<(), seccompiler::Error> {
        let when = |argument, test, value: i32| {
            let condition =
                SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value as u64)?;
            SeccompRule::new(vec![condition])
        };
        // An empty list of rules matches every call.
        let families = match bounds.is_offline {
            true => Vec::new(),
            false => vec![when(0, SeccompCmpOp::Eq, libc::AF_UNIX)?],
        };
        // Half of a pair of datagram sockets can send to any other. To a pair, raw means datagram.
        let kind = |kind| when(1, SeccompCmpOp::MaskedEq(0xf), kind);
        let mut denied = BTreeMap::from([
            (libc::SYS_socket, families),
            (libc::SYS_socketpair, vec![kind(libc::SOCK_DGRAM)?, kind(libc::SOCK_RAW)?]),
            // A ring opens sockets without the call.
            (libc::SYS_io_uring_setup, Vec::new()),
        ]);
        if cfg!(target_arch = "x86_64") {
            let x32 = denied.clone().into_iter().map(|(call, rules)| (call | 0x4000_0000, rules));
            denied.extend(x32);
        }
        let refuse = SeccompAction::Errno(libc::EACCES as u32);
        let architecture = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(denied, SeccompAction::Allow, refuse, architecture)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    };
    apply().map_err(|error| io::Error::other(format!("cannot close its network: {error}")))
}

/// From now on, this process's sockets turn marked processes away.
pub fn guard_sockets() {
    HAS_MARKED_CHILDREN.store(true, Ordering::Relaxed);
}

/// Whether the other end may be a confined child. One that has ended may have passed its end on.
pub fn is_shut_out(stream: &Stream) -> bool {
    if !HAS_MARKED_CHILDREN.load(Ordering::Relaxed) {
        return false;
    }
    let is_free = |process| {
        let limits = fs::read_to_string(format!("/proc/{process}/limits")).ok()?;
        let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        let hard = locks.split_whitespace().nth(1)?;
        Some(hard.parse().map_or(true, |limit: u64| limit > MARK))
    };
    match stream.peer_cred().ok().and_then(|peer| peer.pid()) {
        // It is outside this table of processes, where no descendant can be.
        Some(0) => false,
        process => process.and_then(is_free) != Some(true),
    }
}
