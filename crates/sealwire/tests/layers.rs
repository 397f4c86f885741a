//! Imports run one way: from each layer to those before it, and never between the engine's parts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 8] =
    ["model", "directory", "issuer", "engine", "net", "node", "audit", "admin"];
/// They stand outside the layers, and no layer imports them.
const FRONTS: [&str; 4] = ["lib", "internal", "log", "testing"];
const PARTS: [&str; 5] = ["outbound", "inbound", "scheduler", "waiters", "witnesses"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The files of the module at `path`, which has no extension.
fn files_of(path: &Path) -> Vec<PathBuf> {
    let mut files = vec![path.with_extension("rs")];
    for entry in fs::read_dir(path).into_iter().flatten() {
        let entry = entry.unwrap().path();
        if entry.extension().is_some_and(|extension| extension == "rs") {
            files.extend(files_of(&entry.with_extension("")));
        }
    }
    files
}

/// Without comments, and without the unit tests at its end.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    lines.join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path that follows `prefix`, also within braces.
fn imports<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        match rest.strip_prefix('{') {
            Some(list) => {
                let list = list.split_once("};").unwrap().0;
                names.extend(list.split(',').filter_map(|path| words(path).next()));
            }
            None => names.extend(words(rest).next()),
        }
    }
    names
}

/// The place of each module, and of each type that the crate's root exports from a layer.
fn places() -> BTreeMap<String, usize> {
    let mut places = BTreeMap::new();
    for statement in code_of(&source().join("lib.rs")).split("pub use ").skip(1) {
        let (path, names) = statement.split_once(';').unwrap().0.rsplit_once("::").unwrap();
        if let Some(place) = LAYERS.iter().position(|layer| words(path).next() == Some(layer)) {
            places.extend(words(names).map(|name| (name.to_owned(), place)));
        }
    }
    places
        .extend(LAYERS.iter().chain(&FRONTS).enumerate().map(|(at, name)| (name.to_string(), at)));
    places
}

#[test]
fn each_layer_imports_only_those_before_it() {
    let places = places();
    assert_eq!((places["Error"], places["Node"]), (0, 5));
    for entry in fs::read_dir(source()).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        assert!(LAYERS.contains(&module) || FRONTS.contains(&module), "`{module}` is in no layer");
    }
    for (place, layer) in LAYERS.iter().enumerate() {
        for file in files_of(&source().join(layer)) {
            for name in imports(&code_of(&file), "crate::") {
                let is_later = places.get(name).is_some_and(|other| *other > place);
                assert!(!is_later, "{} uses crate::{name}", file.display());
            }
        }
    }
}

#[test]
fn no_part_of_the_engine_sees_another_or_the_whole() {
    for part in PARTS.iter().chain(&["core"]) {
        for file in files_of(&source().join("engine").join(part)) {
            let code = code_of(&file);
            for name in [imports(&code, "super::"), imports(&code, "engine::")].concat() {
                let module = name.to_lowercase();
                let is_other = module != *part && PARTS.contains(&module.as_str());
                assert!(!is_other && name != "Engine", "{} uses {name}", file.display());
            }
        }
    }
}
