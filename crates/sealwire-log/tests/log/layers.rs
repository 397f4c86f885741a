//! The crate's imports run one way, in the order that its front page gives.

use std::fs;
use std::path::{Path, PathBuf};

/// Files that are compiled only for tests.
const TEST_FILES: [&str; 2] = ["tests.rs", "contract.rs"];

/// The files of the module at `path`, which has no extension.
fn files_of(path: &Path) -> Vec<PathBuf> {
    let mut files = vec![path.with_extension("rs")];
    if path.is_dir() {
        files.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
    }
    files.retain(|file| file.exists() && !TEST_FILES.iter().any(|name| file.ends_with(name)));
    files
}

#[test]
fn each_module_imports_only_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let front = fs::read_to_string(source.join("lib.rs")).unwrap();
    let (_, list) = front.split_once("//! 1. ").unwrap();
    let (list, _) = list.split_once("\n\n").unwrap();
    let order: Vec<_> = list.split('`').skip(1).step_by(2).collect();

    for entry in fs::read_dir(&source).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        assert!(module == "lib" || order.contains(&module), "lib.rs does not place `{module}`");
    }
    for (place, module) in order.iter().enumerate() {
        for file in files_of(&source.join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let imported = path.split([':', ';']).next().unwrap();
                assert!(order[..=place].contains(&imported), "{} uses {path}", file.display());
            }
        }
    }
}
