//! Telling from their text whether a call's arguments, or a container's mounts, lead to hidden files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use sealwire_os::confine::{Held, Program};
use serde_json::Value;

use super::launch::Launch;

/// The system takes no longer path, but a server may shorten one first.
const PATH_BYTES_MAX: usize = 4096;
/// Programs that have a service open files for them, outside any confinement of their own.
const CONTAINER_CLIENTS: [&str; 3] = ["docker", "podman", "nerdctl"];

/// Whether `arguments` could name one of `held`, to a server whose client gave it `roots`.
pub fn lead_to(
    held: &[(PathBuf, Held)],
    arguments: &Value,
    launch: &Launch,
    roots: Vec<PathBuf>,
) -> bool {
    let url = launch.settings.url.as_deref().and_then(|url| url::Url::parse(url).ok());
    if url.is_some_and(|url| !is_on_this_machine(&url)) {
        return false;
    }
    let program = launch.program.as_ref();
    // Servers read a relative path from their own folder, or from one that they were given.
    let mut bases = roots;
    if let Some(Program { words, folder, .. }) = program {
        bases.push(folder.clone());
        bases.extend(words[1..].iter().map(|word| folder.join(word)).filter(|it| it.is_dir()));
    }
    let home = program.and_then(|program| program.variable("HOME")).map(PathBuf::from);
    let home = home.or_else(std::env::home_dir).unwrap_or_default();
    let mut texts = Vec::new();
    collect_texts(arguments, &mut texts);
    // Another argument can be the rest of the path.
    let absolute = texts.iter().flat_map(|text| readings(text, &home, &[]));
    bases.extend(absolute.filter(|path| path.is_dir()).take(8));
    bases.sort();
    bases.dedup();

    let hidden = Vec::from_iter(held.iter().map(|(path, file)| (follow(path), file)));
    let is_hidden = |path: &PathBuf| {
        let is_one = |step: &Path| hidden.iter().any(|(at, file)| step == at || file.is_at(step));
        path.ancestors().any(is_one)
    };
    // Alone, a folder above the directory is listed. With more, it may be moved, copied or searched.
    // That of a lock file stays in use, since it is a project's.
    let is_above = |path: &PathBuf| hidden.first().is_some_and(|(at, _)| at.starts_with(path));
    // Where a server with a URL runs is unknown, so a relative path may start anywhere above.
    let mut guesses = bases.clone();
    if let (None, Some((directory, _))) = (program, hidden.first()) {
        guesses.extend(directory.ancestors().skip(1).map(Into::into));
    }
    let is_separator = |c: char| c.is_whitespace() || "\"'`=,;|&<>()".contains(c);
    texts.iter().any(|text| {
        let words = text.split(is_separator).chain([*text]).filter(|word| word.contains('/'));
        let whole = readings(text, &home, &bases);
        // To a web service, `/` is seldom a folder.
        let is_folder = |path: &PathBuf| program.is_some() || path.parent().is_some();
        let is_reaching = texts.len() > 1 && whole.iter().any(|it| is_above(it) && is_folder(it));
        let parts =
            BTreeSet::from_iter(words).into_iter().flat_map(|word| readings(word, &home, &guesses));
        is_reaching || whole.into_iter().chain(parts).any(|path| is_hidden(&path))
    })
}

/// A folder that `program` would mount in a container, and that holds or lies in one of `hidden`.
pub fn mounted(hidden: &[PathBuf], program: &Program) -> Option<PathBuf> {
    let name = Path::new(&program.words[0]).file_name()?;
    if !CONTAINER_CLIENTS.iter().any(|client| name == *client) {
        return None;
    }
    let words = Vec::from_iter(program.words.iter().filter_map(|word| word.to_str()));
    let mut sources = Vec::new();
    for (before, word) in words.iter().zip(&words[1..]) {
        let value = |option: &str| match *before == option {
            true => Some(*word),
            false => word.strip_prefix(option).map(|rest| rest.trim_start_matches('=')),
        };
        let volume = value("-v").or_else(|| value("--volume"));
        sources.extend(volume.and_then(|volume| Some(volume.split_once(':')?.0)));
        let fields = value("--mount").into_iter().flat_map(|mount| mount.split(','));
        let fields = fields.filter_map(|field| field.split_once('='));
        sources.extend(fields.filter(|(key, _)| ["src", "source"].contains(key)).map(|it| it.1));
    }
    // Any other is the name of a volume.
    sources.retain(|source| source.starts_with(['/', '.']));
    let hidden = Vec::from_iter(hidden.iter().map(|path| follow(path)));
    let mut sources = sources.iter().map(|source| follow(&program.folder.join(source)));
    sources.find(|source| hidden.iter().any(|at| at.starts_with(source) || source.starts_with(at)))
}

fn is_on_this_machine(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(url::Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        Some(url::Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        None => true,
    }
}

fn collect_texts<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) if !text.is_empty() => texts.push(text),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => {
            texts.extend(fields.keys().filter(|key| key.contains('/')).map(String::as_str));
            fields.values().for_each(|field| collect_texts(field, texts));
        }
        _ => {}
    }
}

/// Each place that a server could take `text` for, with links followed.
fn readings(text: &str, home: &Path, bases: &[PathBuf]) -> Vec<PathBuf> {
    let text = text.trim().trim_matches(['"', '\'']);
    let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "file");
    let decoded = url.map(|url| {
        percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned()
    });
    let path = Path::new(decoded.as_deref().unwrap_or(text));
    let from_home = ["~", "$HOME", "${HOME}"].iter().find_map(|name| path.strip_prefix(name).ok());
    let paths = match from_home {
        Some(below) => vec![home.join(below)],
        None if path.is_absolute() => vec![path.into()],
        None => bases.iter().map(|base| base.join(path)).collect(),
    };
    // Some servers take `..` before they follow links, and the system does so after.
    let paths = paths.into_iter().flat_map(|path| [normalize(&path), path]);
    paths.filter(|path| path.as_os_str().len() <= PATH_BYTES_MAX).map(|it| follow(&it)).collect()
}

/// Follows links as far as the path exists, and a last one that leads nowhere yet.
fn follow(path: &Path) -> PathBuf {
    let target = fs::read_link(path).ok().zip(path.parent()).map(|(to, from)| from.join(to));
    let path = target.as_deref().unwrap_or(path);
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    normalize(&path.ancestors().find_map(real).unwrap_or(path.into()))
}

pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => drop(normal.pop()),
            step => normal.push(step),
        }
    }
    normal
}
