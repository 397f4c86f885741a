//! Which project a server works in for one client, and so where it starts.

use std::path::{Path, PathBuf};

use sealwire_os::files::is_executable;

use super::client::Client;

pub const IN_NONE: &str = "it belongs to several projects, and the client was started in none";
const SCRIPTS: [&str; 11] = ["py", "js", "mjs", "cjs", "ts", "mts", "sh", "rb", "php", "jar", "go"];
/// Programs that run what a file in their folder says, which their arguments need not name.
const RUNNERS: [&str; 20] = [
    "npm", "pnpm", "yarn", "bun", "deno", "uv", "poetry", "pipenv", "pdm", "hatch", "cargo", "go",
    "make", "just", "bundle", "mvn", "gradle", "dotnet", "mise", "tox",
];
/// Programs that fetch a package, unless one of these files in their folder gives them another.
const FETCHERS: [&str; 3] = ["npx", "pnpx", "bunx"];
const STEERING: [&str; 3] = ["package.json", ".npmrc", "node_modules"];

pub struct Project<'a> {
    client: &'a Client,
    /// Those that the server was imported from.
    imported: Vec<PathBuf>,
    /// The one that the client works in.
    own: Option<PathBuf>,
    only_lists: bool,
}

impl<'a> Project<'a> {
    /// With `only_lists`, nothing is called, so any of `imported` will do.
    pub fn new(client: &'a Client, mut imported: Vec<PathBuf>, only_lists: bool) -> Self {
        imported.sort_by_key(|project| !project.is_dir());
        let mut project = Self { own: client.project(&imported), client, imported, only_lists };
        // One that lacks the server's files must not keep it from being listed for all.
        if only_lists && project.foreign().is_some() {
            project.own = None;
        }
        project
    }

    /// What `${workspaceFolder}` means.
    pub fn workspace(&self) -> Option<&Path> {
        let is_clear = self.imported.len() == 1 || self.only_lists;
        self.own.as_ref().or(self.imported.first().filter(|_| is_clear)).map(PathBuf::as_path)
    }

    /// Where the command `words` starts if it has no `cwd`.
    pub fn folder(&self, words: &[String]) -> Result<&Path, String> {
        let (folder, has_own_folder) = (self.client.folder(), self.client.has_own_folder());
        let names = |project: &Path, is_there: fn(&Path) -> bool| {
            let mut paths = words.iter().filter(|word| !word.is_empty()).map(Path::new);
            paths.any(|path| path.is_relative() && is_there(&project.join(path)))
        };
        match (&self.own, self.workspace()) {
            (Some(own), _) if !is_within(folder, own) => Ok(own),
            // The project's code is found nowhere else.
            (None, Some(project))
                if !has_own_folder || self.only_lists || names(project, Path::is_file) =>
            {
                Ok(project)
            }
            (None, None)
                if !has_own_folder && self.imported.iter().any(|it| names(it, Path::exists)) =>
            {
                Err(IN_NONE.into())
            }
            _ => Ok(folder),
        }
    }

    /// Refuses `path` if it is code in a project that the server was not imported from. Opening a
    /// stranger's repository would otherwise run its code, with the server's secrets.
    pub fn check_script(&self, path: &Path) -> Result<(), String> {
        let Some(foreign) = self.foreign() else { return Ok(()) };
        let is_code = path.extension().is_some_and(|own| SCRIPTS.iter().any(|known| own == *known))
            || path.metadata().is_ok_and(|file| is_executable(&file));
        if is_code && path.is_file() && (path.starts_with(foreign) || is_within(path, foreign)) {
            return Err(refusal(path, foreign));
        }
        Ok(())
    }

    /// The same for a command that finds its code in the `folder` where it starts.
    pub fn check_command(&self, words: &[String], folder: &Path) -> Result<(), String> {
        let is_imported = self.imported.iter().any(|one| is_within(folder, one));
        match self.imported.is_empty() || is_imported || !runs_code_of(words, folder) {
            true => Ok(()),
            false => Err(refusal(folder, self.foreign().unwrap_or(folder))),
        }
    }

    /// The client's project, if the server was imported only from others.
    fn foreign(&self) -> Option<&Path> {
        let own = self.own.as_deref().filter(|_| !self.imported.is_empty())?;
        let real = own.canonicalize().ok();
        let is_own =
            |one: &PathBuf| one == own || (real.is_some() && one.canonicalize().ok() == real);
        (!self.imported.iter().any(is_own)).then_some(own)
    }
}

fn refusal(code: &Path, foreign: &Path) -> String {
    format!(
        "it would run code from {}, and it was not imported from that project; to allow this, add \
         {} to its `projects` in mcp.toml",
        code.display(),
        foreign.display()
    )
}

/// Whether the command `words`, started in `folder`, runs code from there that no word names.
fn runs_code_of(words: &[String], folder: &Path) -> bool {
    let program = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy();
    let (options, operands) = words[1..].split_at(
        words[1..].iter().position(|word| !word.starts_with('-')).unwrap_or(words.len() - 1),
    );
    // `python -m`, `sh -c` and `node -e` look in their folder, whatever follows.
    let has_inline_code =
        ["python", "sh", "bash", "zsh", "node"].iter().any(|it| program.starts_with(it))
            && options
                .iter()
                .any(|it| it == "--eval" || !it.starts_with("--") && it.contains(['m', 'c', 'e']));
    let is_package = |word: &String| Path::new(word).is_relative() && !folder.join(word).is_file();
    RUNNERS.contains(&&*program)
        || has_inline_code
        || FETCHERS.contains(&&*program) && STEERING.iter().any(|it| folder.join(it).exists())
        || (program == "node" || program.starts_with("python"))
            && operands.first().is_some_and(is_package)
}

/// `path` has no links in it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| path.starts_with(folder))
}
