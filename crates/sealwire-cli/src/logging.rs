//! What Sealwire says of its own running, on stderr, one line for each event.

use std::io::{self, Write};

use sealwire::internal::text::printable;
use tracing_subscriber::filter::{EnvFilter, filter_fn};
use tracing_subscriber::prelude::*;

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// How warnings and other events are written to stderr. RUST_LOG=info or debug shows more
    #[arg(long, global = true, env = "SEALWIRE_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(self) {
        let format = self.log_format;
        // A setting that is meant for another program does not hide the warnings.
        let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
        let levels = EnvFilter::builder().parse_lossy(format!("warn,{wanted}"));
        // Other libraries make no promise to keep secrets out of their events.
        let own = filter_fn(|event| event.target().starts_with("sealwire"));
        let lines = tracing_subscriber::fmt::layer().with_writer(move || format);
        let lines = lines.log_internal_errors(false);
        let lines = match format {
            Format::Text => lines.with_ansi(false).with_target(false).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // A program that embeds this one may have its own.
        tracing_subscriber::registry().with(lines).with(own).with(levels).try_init().ok();
    }
}

/// Takes one whole event at each write. Whatever it quotes stays text, on the one line.
impl Write for Format {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        let mut line = match self {
            Self::Text => printable(&text).into_bytes(),
            Self::Json => output::json_bytes(text.into()),
        };
        line.push(b'\n');
        io::stderr().write_all(&line).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
