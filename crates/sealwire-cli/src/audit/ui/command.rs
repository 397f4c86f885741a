//! The command that gives the same answer as a view.

use anyhow::Result;
use sealwire::internal::text::printable;

use crate::audit::sources::Sources;
use crate::{Setting, output};

pub struct Commands {
    /// All that comes before `audit`.
    program: Vec<String>,
    sources: Vec<String>,
}

impl Commands {
    pub fn new(setting: &Setting, sources: &Sources) -> Result<Self> {
        let mut program = vec!["sealwire".to_owned()];
        if let Ok(directory) = setting.directory() {
            program.push(format!("--dir={}", directory.path().display()));
        }
        program.extend(setting.key_file()?.map(|file| format!("--key-file={}", file.display())));
        Ok(Self { program, sources: sources.words() })
    }

    /// `sealwire audit`, then `first`, the sources and `options`.
    pub fn line(&self, first: &[&str], options: &[String]) -> String {
        let program = self.program.iter().map(String::as_str).chain(["audit"]);
        let rest = self.sources.iter().chain(options).map(String::as_str);
        Vec::from_iter(program.chain(first.iter().copied()).chain(rest).map(quoted)).join(" ")
    }
}

fn quoted(word: &str) -> String {
    let is_option = |name: &str| name.bytes().all(|it| it.is_ascii_lowercase() || it == b'-');
    let (option, value) =
        match word.find('=').filter(|&equals| word.starts_with("--") && is_option(&word[..equals]))
        {
            Some(equals) => word.split_at(equals + 1),
            None => ("", word),
        };
    // A terminal acts on a control character that is pasted, also between quotes.
    match printable(value) == value {
        true => format!("{option}{}", output::quoted(value)),
        false => format!("{option}$'{}'", value.as_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_options_name_stays_unquoted() {
        assert_eq!(super::quoted("--key-file=a b"), "--key-file='a b'");
        assert_eq!(super::quoted("--$(id)=:5"), "'--$(id)=:5'");
    }
}
