//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use sealwire::text::printable;
use serde::Serialize;

use crate::exit::Exit;

/// A reader that has gone ends the command quietly.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Exit(0, String::new()).into())
        }
        written => written.context("cannot write the output"),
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

/// A word as a shell must be given it.
pub fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| printable(&word), Into::into)
}

/// Stdout for bytes that are not text, which a terminal must not be given.
pub fn binary() -> Result<impl Write> {
    if io::IsTerminal::is_terminal(&io::stdout()) {
        return Err(crate::exit::usage(
            "this writes a binary file; redirect it, as in `> tools.export`",
        ));
    }
    Ok(io::BufWriter::with_capacity(1 << 18, io::stdout().lock()))
}
