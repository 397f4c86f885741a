//! The lock file: what a person approved, whole, so that it can be reviewed, committed and diffed.

mod accepted;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sealwire::{Digest, Result, Time};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub(crate) use accepted::{Loosened, Loosening};

use crate::config::Config;
use crate::descriptor::{Descriptor, visible};
use crate::files::{VERSION, Versioned};
use crate::{Files, Kind, Labels, files, invalid};

/// Approvals by qualified name.
pub type Lock = BTreeMap<String, Approval>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u64,
    #[serde(deserialize_with = "each_once")]
    approvals: Lock,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub kind: Kind,
    pub pin: Digest,
    /// With none, it counts as all three.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Labels>,
    /// Every call needs confirmation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
    pub approved: Time,
    /// The pin of the text that review showed, which has the name that clients see.
    pub reviewed: Digest,
    pub publisher: Publisher,
    pub descriptor: Value,
}

/// Where a descriptor came from. Arguments, environment and a URL's path stay out, as they may hold
/// secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publisher {
    /// The program and package that the host started, or the origin that it called.
    pub source: String,
    /// Whether the command names one exact version.
    pub version_pinned: bool,
    /// The name and version that the server gave itself, which prove nothing.
    pub claims: String,
}

impl Files {
    pub fn lock_path(&self, config: &Config) -> PathBuf {
        self.directory().join(config.lock.as_deref().unwrap_or(Path::new("mcp.lock")))
    }
}

fn write(path: &Path, lock: &Lock) -> Result<()> {
    let file = File { version: VERSION, approvals: lock.clone() };
    let text = serde_json::to_string_pretty(&file).map_err(invalid)?;
    files::write(path, &(escape_invisible(&text) + "\n"))
}

/// Whoever reviews the file's diff sees these too.
fn escape_invisible(json: &str) -> String {
    let escape = |c: char| match c.is_ascii() || visible(&c.to_string()) == c.to_string() {
        true => c.to_string(),
        false => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    json.chars().map(escape).collect()
}

/// A merge can leave two entries of one name, and whoever reviewed it may have read only the first.
fn each_once<'de, D: Deserializer<'de>>(from: D) -> Result<Lock, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Lock;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("approvals by name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Lock, A::Error> {
            let mut lock = Lock::new();
            while let Some((name, approval)) = entries.next_entry::<String, _>()? {
                if lock.insert(name.clone(), approval).is_some() {
                    return Err(A::Error::custom(format!("{name} is there twice")));
                }
            }
            Ok(lock)
        }
    }
    from.deserialize_map(Entries)
}

fn read(path: &Path) -> Result<Lock> {
    Ok(read_if_written(path)?.unwrap_or_default())
}

/// `None` for a file that is missing or blank.
fn read_if_written(path: &Path) -> Result<Option<Lock>> {
    let text = files::read(path)?;
    let broken = |problem: String| invalid(format!("{}: {}", path.display(), visible(&problem)));
    if text.trim().is_empty() {
        return Ok(None);
    }
    let unfit = |error: serde_json::Error| broken(error.to_string());
    serde_json::from_str::<Versioned>(&text).map_err(unfit)?.check().map_err(broken)?;
    let lock = serde_json::from_str::<File>(&text).map_err(unfit)?.approvals;
    for (name, approval) in &lock {
        // Else a change to the file could show its reviewer one text and approve another.
        if !Descriptor::from_value(&approval.descriptor).is_ok_and(|d| d.pin() == approval.pin) {
            let problem = "is not the pin of its descriptor; remove that entry and review again";
            return Err(broken(format!("the pin of {name} {problem}")));
        }
    }
    Ok(Some(lock))
}
