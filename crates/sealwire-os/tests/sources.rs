//! No other crate of the product calls the operating system by itself.

use std::fs;
use std::path::{Path, PathBuf};

/// What only this crate may name.
const RESERVED: [&str; 11] = [
    "os::fd",
    "os::linux",
    "::unix",
    "UnixStream",
    "UnixListener",
    "rustix",
    "socket2",
    "target_os",
    "\"/proc",
    "\"/dev",
    "\"/bin/",
];

/// The benchmarks measure the system itself.
const EXEMPT: [&str; 2] = ["sealwire-os", "sealwire-bench"];

/// The Rust files under `folder`, without those that hold only tests.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().unwrap() == "tests" {
            continue;
        }
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
    found
}

#[test]
fn only_this_crate_names_what_differs_between_systems() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut files = sources(crates);
    files.retain(|file| !EXEMPT.iter().any(|name| file.starts_with(crates.join(name))));
    assert!(files.contains(&crates.join("sealwire-log/src/lib.rs")));

    let mut faults = Vec::new();
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (number, line) in (1..).zip(code.lines()) {
            let is_comment = line.trim_start().starts_with("//");
            if !is_comment && RESERVED.iter().any(|name| line.contains(name)) {
                faults.push(format!("{}:{number}: {}", file.display(), line.trim()));
            }
        }
    }
    assert!(faults.is_empty(), "move these calls to sealwire-os:\n{}", faults.join("\n"));
}
