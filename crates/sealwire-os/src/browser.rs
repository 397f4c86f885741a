//! The user's web browser.

use std::env;
use std::io;
use std::process::{Command, Stdio};

/// Starts `$BROWSER` or the desktop's own opener, and does not wait for it. `url` must be http or
/// https, since an opener also runs files.
pub fn open(url: &str) -> io::Result<()> {
    let set = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let opener = match set("BROWSER") {
        // It may have arguments, and be the first of a list.
        Some(list) => list.split(':').next().unwrap_or_default().replace("%s", ""),
        None if cfg!(target_os = "macos") => "open".into(),
        None if set("DISPLAY").or(set("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => return Err(io::Error::other("this session has no desktop")),
    };
    let mut words = match std::path::Path::new(&opener).exists() {
        true => vec![opener.as_str()].into_iter(),
        false => Vec::from_iter(opener.split_whitespace()).into_iter(),
    };
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop)
}
