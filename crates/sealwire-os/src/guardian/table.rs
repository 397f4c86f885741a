//! Finding processes by their group or their mark.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::process::MARK_VARIABLE;

/// The other processes that have not ended. One that only waits to be reaped has.
#[derive(Default)]
pub struct Table {
    group_of: BTreeMap<u32, u32>,
    by_group: BTreeSet<(u32, u32)>,
    by_mark: BTreeSet<(String, u32)>,
}

impl Table {
    pub fn has(&self, id: u32) -> bool {
        self.group_of.contains_key(&id)
    }

    pub fn is_leader(&self, id: u32) -> bool {
        self.group_of.get(&id) == Some(&id)
    }

    pub fn members(&self, group: u32) -> impl Iterator<Item = u32> {
        self.by_group.range((group, 0)..=(group, u32::MAX)).map(|(_, id)| *id)
    }

    /// Those whose mark begins with `start`.
    pub fn marked(&self, start: &str) -> impl Iterator<Item = u32> {
        let from_start = self.by_mark.range((start.to_owned(), 0)..);
        from_start.take_while(move |(mark, _)| mark.starts_with(start)).map(|(_, id)| *id)
    }

    fn add(&mut self, id: u32, group: u32, environment: &str) {
        // This process has a mark too if a command of the last node started it.
        if id == std::process::id() {
            return;
        }
        self.group_of.insert(id, group);
        self.by_group.insert((group, id));
        for rest in environment.split(MARK_VARIABLE).skip(1) {
            if let Some(mark) = rest.strip_prefix('=').and_then(|it| it.split(['\0', ' ']).next()) {
                self.by_mark.insert((mark.into(), id));
            }
        }
    }
}

/// With no `/proc`, there are none to be seen.
#[cfg(target_os = "linux")]
pub fn scan() -> io::Result<Table> {
    // A process may end at any moment, and another user's environment is closed.
    let read = |id: u32, name: &str| match std::fs::read(format!("/proc/{id}/{name}")) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if super::is_shortage(&error) => Err(error),
        Err(_) => Ok(String::new()),
    };
    let entries = match std::fs::read_dir("/proc") {
        Err(error) if !super::is_shortage(&error) => return Ok(Table::default()),
        entries => entries?,
    };
    let ids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut table = Table::default();
    for id in ids.collect::<Vec<u32>>() {
        let status = read(id, "stat")?;
        // The program's name comes before these, and may hold any character.
        let Some((_, fields)) = status.rsplit_once(") ") else { continue };
        let fields: Vec<_> = fields.splitn(4, ' ').collect();
        if let [state, _parent, group, _] = fields[..]
            && !matches!(state, "Z" | "X")
            && let Ok(group) = group.parse()
        {
            table.add(id, group, &read(id, "environ")?);
        }
    }
    Ok(table)
}

#[cfg(not(target_os = "linux"))]
pub fn scan() -> io::Result<Table> {
    let mut ps = std::process::Command::new("/bin/ps");
    ps.args(["-A", "-E", "-ww", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "command="]);
    let listing = match ps.output() {
        Err(error) if !super::is_shortage(&error) => return Ok(Table::default()),
        output => output?.stdout,
    };
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let id = words.next()?.parse().ok()?;
        let group = words.next()?.parse().ok()?;
        let has_ended = words.next()?.starts_with('Z');
        (!has_ended).then_some((id, group))
    };
    let mut table = Table::default();
    for line in String::from_utf8_lossy(&listing).lines() {
        if let Some((id, group)) = parse(line) {
            table.add(id, group, line);
        }
    }
    Ok(table)
}
