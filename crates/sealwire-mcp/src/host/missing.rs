//! Why a command may have failed to start, found without quoting what it wrote.

use std::path::Path;

use super::confinement::executable;
use super::launch::Launch;

/// The first folder, program or path among the arguments that does not exist.
pub fn find(launch: &Launch) -> Option<String> {
    let program = launch.program.as_ref()?;
    let folder = &program.folder;
    let mut folders = launch.bounds.writable.iter().chain(&launch.bounds.readable).chain([folder]);
    if let Some(path) = folders.find(|path| !path.exists()) {
        return Some(format!("the folder {} does not exist", path.display()));
    }
    if executable(program).is_none() {
        return Some(format!("the program {} is not found", program.words[0].display()));
    }
    // Any other word could be a secret.
    let is_path = |path: &Path| match path.is_absolute() {
        true => path.ancestors().any(|it| it.parent().is_some() && it.exists()),
        false => {
            let mut projects = launch.settings.projects.iter();
            path.starts_with(".")
                || path.starts_with("..")
                || projects.any(|project| project.join(path).exists())
        }
    };
    let words = program.words[1..].iter().filter_map(|word| word.to_str());
    let value = |word| match str::split_once(word, '=') {
        Some((option, value)) if option.starts_with('-') => Path::new(value),
        _ => Path::new(word),
    };
    let path = words.map(value).find(|path| is_path(path) && !folder.join(path).exists())?;
    Some(match path.is_absolute() {
        true => format!("{} does not exist", path.display()),
        false => format!("{} does not exist in {}", path.display(), folder.display()),
    })
}
