//! Confinement on macOS, by `sandbox-exec`. Of a profile's rules, the last that matches holds.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Bounds, Program, way_to};

/// What a narrow command can read and run, besides what it was given.
const SYSTEM: &str = r#"(literal "/") (subpath "/bin") (subpath "/sbin") (subpath "/usr")
    (subpath "/opt") (subpath "/Library") (subpath "/System/Library") (subpath "/private/etc")
    (subpath "/System/Volumes/Preboot") (subpath "/private/var/db") (subpath "/dev")"#;

pub fn command(program: &Program, bounds: &Bounds) -> Command {
    let mut words = vec![OsString::from("/usr/bin/sandbox-exec")];
    // Paths are parameters, so that none is read as part of the profile.
    let mut parameter = |path: &Path| {
        let name = format!("P{}", words.len());
        let start = OsString::from(format!("{name}="));
        words.extend(["-D".into(), OsString::from_iter([start.as_os_str(), path.as_os_str()])]);
        format!("(param \"{name}\")")
    };
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut profile = String::from("(version 1) (allow default)\n");
    if bounds.is_narrow {
        profile += &format!(
            "(deny file-read-data file-write*) (allow file-read-data {SYSTEM})
             (allow file-write* (literal \"/dev/null\")) (deny network* (remote unix-socket))
             (allow network* (literal \"/private/var/run/mDNSResponder\"))\n"
        );
        for (paths, access) in [(&bounds.readable, ""), (&bounds.writable, "file-write*")] {
            for path in paths {
                let path = parameter(&real(path));
                profile += &format!("(allow file-read-data {access} (subpath {path}))\n");
            }
        }
    }
    if bounds.is_offline {
        profile += "(deny network*)\n";
    }
    for path in &bounds.hidden {
        let hidden = parameter(&real(path));
        profile += &format!(
            "(deny file-read-data file-read* file-write* network-outbound (subpath {hidden}))\n"
        );
        for step in way_to(path).unwrap_or_default() {
            profile += &format!("(deny file-write-unlink (literal {}))\n", parameter(&step));
        }
    }
    words.extend(["-p".into(), profile.into(), "--".into()]);
    words.extend(program.words.iter().cloned());
    Program { words, ..program.clone() }.command()
}
