//! Files and arguments as people give them. `-` is stdin.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::TypedValueParser;
use sealwire::internal::proto::check_name;
use sealwire::internal::proto::limits::PAYLOAD_BYTES_MAX;
use sealwire::internal::text::parse_grants;
use sealwire::{Grant, Payload, Time};

/// A payload's JSON may be several times as long as the payload.
const INPUT_BYTES_MAX: usize = 4 * PAYLOAD_BYTES_MAX;

pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || -> Result<_> {
        let mut bytes = Vec::new();
        let most = INPUT_BYTES_MAX as u64 + 1;
        match path == Path::new("-") {
            true => std::io::stdin().take(most).read_to_end(&mut bytes)?,
            false => std::fs::File::open(path)?.take(most).read_to_end(&mut bytes)?,
        };
        ensure!(bytes.len() <= INPUT_BYTES_MAX, "it is over {} MiB", INPUT_BYTES_MAX >> 20);
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}

/// Reads a text file with `parse`, and names the file in any error. A grant or another signed line
/// may stand in place of its file's name.
pub fn parse<T, E: Into<anyhow::Error>>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    if let Some(pasted) = path.to_str().filter(|text| is_signed_line(text) && !path.exists()) {
        return parse(pasted).map_err(Into::into);
    }
    let text = String::from_utf8(bytes(path)?).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| anyhow!("{} is not UTF-8 text; save it as that", name(path)))?;
    parse(text.trim_start_matches('\u{feff}')).map_err(Into::into).with_context(|| name(path))
}

fn is_signed_line(text: &str) -> bool {
    label(text).is_some_and(|label| label.starts_with("sealwire-") && !label.contains(['/', '.']))
}

/// What a signed line says that it is, such as `sealwire-grant`.
pub fn label(text: &str) -> Option<String> {
    Some(text.split_once(':')?.0.split_whitespace().collect::<String>().to_lowercase())
}

fn name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

/// All the grants in all the files.
pub fn grants(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Grant>> {
    let files = paths.into_iter().map(|path| parse(path.as_ref(), parse_grants));
    Ok(files.collect::<Result<Vec<_>>>()?.concat())
}

pub fn grant(path: &Path) -> Result<Grant> {
    match &grants([path])?[..] {
        [grant] => Ok(grant.clone()),
        all => bail!("{} holds {} grants, and one is needed here", name(path), all.len()),
    }
}

/// JSON itself, `@FILE`, or `-` for stdin.
pub fn json(argument: &str) -> Result<Payload> {
    if let Some(path) = argument.strip_prefix('@').or((argument == "-").then_some("-")) {
        return parse(Path::new(path), Payload::from_json);
    }
    Payload::from_json(argument).map_err(|error| {
        anyhow!(
            "the payload is not usable: {error}\n  hint: quote JSON for the shell, \
             as in '{{\"path\": \"/srv/a\"}}' or '\"some text\"', or name a file as @FILE"
        )
    })
}

pub fn time(text: &str) -> Result<Time, sealwire::internal::proto::ParseError> {
    sealwire::internal::text::parse_time(text, crate::setting::now())
}

/// Parses a name or a key. An empty one is most likely a shell variable that was not set.
#[derive(Clone, Default)]
pub struct Name;

impl Name {
    pub fn new() -> Self {
        Self
    }
}

impl TypedValueParser for Name {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        let check = |text: &str| check_name("it", text).map(String::from);
        check.parse_ref(command, argument, value)
    }
}
