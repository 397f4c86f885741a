//! Progress bars for long work. They draw on stderr, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Clears itself when the last clone is dropped.
#[derive(Clone)]
pub struct Bar(ProgressBar);

impl Bar {
    /// It appears at the first [`show`](Self::show).
    pub fn new(what: impl Into<String>) -> Self {
        let template = "{prefix} {wide_bar} {human_pos}/{human_len} entries, {eta} left";
        Self::styled(what.into(), template)
    }

    /// For work of unknown length.
    pub fn spinner(what: &str) -> Self {
        let bar = Self::styled(what.into(), "{spinner} {prefix}, {elapsed}");
        bar.0.enable_steady_tick(Duration::from_millis(200));
        bar
    }

    fn styled(what: String, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self(bar.with_prefix(sealwire::internal::text::printable(&what)))
    }

    pub fn show(&self, done: u64, total: u64) {
        if done == total {
            return self.0.finish_and_clear();
        }
        if self.0.length().is_none() {
            // The time that it has waited for other work says nothing of its own speed.
            self.0.reset_eta();
        }
        if self.0.length() != Some(total) {
            self.0.set_length(total);
        }
        self.0.set_position(done);
    }
}
