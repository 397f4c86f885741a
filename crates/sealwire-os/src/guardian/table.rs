//! Finding processes by their group or their mark.

use std::io;

/// A process that has not ended. One that only waits to be reaped has.
pub struct Process {
    pub id: u32,
    pub group: u32,
    /// Whether its environment holds the text that was asked for.
    pub is_marked: bool,
}

/// With no `/proc`, there are none to be seen.
#[cfg(target_os = "linux")]
pub fn living(mark: &str) -> io::Result<Vec<Process>> {
    // A process may end at any moment, and another user's environment is closed.
    let read = |id: u32, name: &str| match std::fs::read(format!("/proc/{id}/{name}")) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if super::is_shortage(&error) => Err(error),
        Err(_) => Ok(String::new()),
    };
    let entries = match std::fs::read_dir("/proc") {
        Err(error) if !super::is_shortage(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let ids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut living = Vec::new();
    for id in ids.collect::<Vec<u32>>() {
        let status = read(id, "stat")?;
        // The program's name comes before these, and may hold any character.
        let Some((_, fields)) = status.rsplit_once(") ") else { continue };
        let fields: Vec<_> = fields.splitn(4, ' ').collect();
        if let [state, _parent, group, _] = fields[..]
            && !matches!(state, "Z" | "X")
            && let Ok(group) = group.parse()
        {
            living.push(Process { id, group, is_marked: read(id, "environ")?.contains(mark) });
        }
    }
    Ok(living)
}

#[cfg(not(target_os = "linux"))]
pub fn living(mark: &str) -> io::Result<Vec<Process>> {
    let mut ps = std::process::Command::new("/bin/ps");
    ps.args(["-A", "-E", "-ww", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "command="]);
    let listing = match ps.output() {
        Err(error) if !super::is_shortage(&error) => return Ok(Vec::new()),
        output => output?.stdout,
    };
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let id = words.next()?.parse().ok()?;
        let group = words.next()?.parse().ok()?;
        let has_ended = words.next()?.starts_with('Z');
        (!has_ended).then(|| Process { id, group, is_marked: line.contains(mark) })
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(parse).collect())
}
