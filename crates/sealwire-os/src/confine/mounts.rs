//! Covering files, in a mount namespace that this process has to itself.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, mount_remount, move_mount, open_tree,
};

use super::linux::doing;
use super::way_to;

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// The first of `hidden` is a folder.
pub fn hide(hidden: &[PathBuf]) -> io::Result<()> {
    // Disks that are mounted later still appear, and nothing done here is seen outside.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .map_err(doing("change mounts"))?;
    let real = hidden.iter().map(fs::canonicalize).collect::<io::Result<Vec<_>>>()?;
    let mut way = Vec::new();
    for path in hidden {
        way.extend(way_to(path)?);
    }
    way.retain(|step| !real.iter().any(|hidden| step.starts_with(hidden)));
    way.sort_by_key(|step| (std::cmp::Reverse(step.components().count()), step.clone()));
    way.dedup();

    // A name that is a mount point anywhere in the namespace cannot be renamed or removed. In the
    // tree that the command sees, such mounts would make moves between folders fail with EXDEV. So
    // they are made in a copy of the tree, which is then covered.
    let copy = &real[0];
    mount_bind_recursive("/", copy).map_err(doing("copy the tree of mounts"))?;
    for step in way {
        let there = copy.join(step.strip_prefix("/").unwrap_or(&step));
        occupy(&there).map_err(doing(&format!("hold {} in place", step.display())))?;
    }
    for (index, path) in real.iter().enumerate() {
        if !real[..index].iter().any(|covered| path.starts_with(covered)) {
            cover(path).map_err(doing(&format!("hide {}", path.display())))?;
        }
    }
    Ok(())
}

fn occupy(path: &Path) -> rustix::io::Result<()> {
    if !path.is_symlink() {
        return cover(path);
    }
    // The older call would follow the link.
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let null = open_tree(CWD, "/dev/null", flags)?;
    move_mount(null, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// What is left cannot be opened, so that nothing takes it for an empty file and saves that.
fn cover(path: &Path) -> rustix::io::Result<()> {
    if path.is_dir() {
        return mount("none", path, "tmpfs", INERT | MountFlags::RDONLY, c"mode=000");
    }
    mount_bind("/dev/null", path)?;
    mount_remount(path, INERT | MountFlags::RDONLY | MountFlags::BIND, "")
}

/// Has `/proc` show only the new table of processes, whose first this is.
pub fn own_processes() -> io::Result<()> {
    let outer = fs::read_link("/proc/self")?;
    mount("proc", "/proc", "proc", INERT, None).map_err(doing("mount /proc"))?;
    // Programs name their temporary files by their id, so the commands must not all be process 2.
    // This gives the command the id that this process has outside. Not every kernel allows it.
    if let Some(outer) = outer.to_str().and_then(|id| id.parse::<u32>().ok()) {
        fs::write("/proc/sys/kernel/ns_last_pid", (outer - 1).to_string()).ok();
    }
    Ok(())
}
