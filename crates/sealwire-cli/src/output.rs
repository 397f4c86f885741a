//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use sealwire::internal::text::printable;
use serde::Serialize;

use crate::exit::Exit;

const CANNOT_WRITE: &str = "cannot write the output";

pub fn bytes(bytes: &[u8]) -> Result<()> {
    streamed(|stdout| stdout.write_all(bytes).context(CANNOT_WRITE))
}

/// A reader that has gone ends the command quietly, however `write` reports it.
fn streamed(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut stdout = Stdout { lock: io::stdout().lock(), is_closed: false };
    let written = write(&mut stdout).and_then(|()| stdout.flush().context(CANNOT_WRITE));
    if stdout.is_closed { Err(Exit(0, String::new()).into()) } else { written }
}

struct Stdout {
    lock: io::StdoutLock<'static>,
    is_closed: bool,
}

impl Stdout {
    fn watch<T>(&mut self, act: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        act(&mut self.lock)
            .inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(|out| out.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(|out| out.flush())
    }
}

pub fn line(line: impl Display) -> Result<()> {
    lines([line])
}

pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    bytes(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes())
}

/// One line for each value.
pub fn json(values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    let texts = values.into_iter().map(|value| serde_json::to_string(&value));
    bytes(&json_bytes(texts.map(|text| Ok(text? + "\n")).collect::<Result<_>>()?))
}

/// JSON text with escapes for what does not print by itself, such as a change of direction.
pub fn json_bytes(json: String) -> Vec<u8> {
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match (c.is_ascii() && c != '\x7f') || c.escape_debug().len() == 1 {
            true => safe.push(c),
            false => {
                safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
            }
        }
    }
    safe.into()
}

/// Columns under a heading. With no rows it prints nothing.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
    lines(rows.iter().filter(|_| rows.len() > 1).map(|row| columns(row, &widths)))
}

/// One line of a table.
pub fn columns(row: &[String], widths: &[usize]) -> String {
    let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
    cells.collect::<String>().trim_end().to_owned()
}

/// Says something on stderr, where no text can steer the terminal.
pub fn note(note: impl Display) {
    let text: String = note.to_string().lines().map(|line| printable(line) + "\n").collect();
    io::stderr().write_all(text.as_bytes()).ok();
}

pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// A word as a shell must be given it.
pub fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| printable(&word), Into::into)
}

/// Stdout for bytes that are not text, which a terminal must not be given.
pub fn binary(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if io::IsTerminal::is_terminal(&io::stdout()) {
        return Err(crate::exit::usage(
            "this writes a binary file; redirect it, as in `> tools.export`",
        ));
    }
    streamed(|stdout| {
        let mut buffered = io::BufWriter::with_capacity(1 << 18, stdout);
        write(&mut buffered)?;
        buffered.flush().context(CANNOT_WRITE)
    })
}
