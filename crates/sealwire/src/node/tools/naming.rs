//! Names that every model's API takes: at most 64 letters, digits, `_` and `-`, with a letter or `_` first.

use std::collections::HashMap;

use crate::{Digest, Error, Result};

const NAME_BYTES_MAX: usize = 64;
const DIGITS: usize = 8;

/// `pay.refund` is `pay_refund`. One that is too long, or reads like another, ends in a digest.
pub fn names(prefix: &str, capabilities: &[&str]) -> Result<Vec<String>> {
    if !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(Error::Invalid(format!(
            "a prefix has only letters, digits, `_` and `-`, unlike {prefix:?}"
        )));
    }
    let plain = |capability: &str| {
        let name = format!("{prefix}{}", capability.replace('.', "_"));
        let begins_well =
            name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        if begins_well { name } else { format!("_{name}") }
    };
    let mut counts = HashMap::<String, usize>::new();
    capabilities.iter().for_each(|capability| *counts.entry(plain(capability)).or_default() += 1);
    let unique = |capability: &&str| {
        let name = plain(capability);
        if counts[&name] == 1 && name.len() <= NAME_BYTES_MAX {
            return name;
        }
        let digest = Digest::of(&[prefix.as_bytes(), b"\0", capability.as_bytes()]).to_string();
        format!("{name:.*}_{digest:.DIGITS$}", NAME_BYTES_MAX - DIGITS - 1)
    };
    Ok(capabilities.iter().map(unique).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_differ_and_fit() {
        let long = "x".repeat(200);
        let (one, other) = (format!("{long}.a"), format!("{long}.b"));
        let mut all = names("", &["pay.refund", "3d.print", "a.b", "a_b", &one, &other]).unwrap();
        assert_eq!(all[..2], ["pay_refund", "_3d_print"]);
        assert!(all.iter().all(|name| name.len() <= NAME_BYTES_MAX));
        all.dedup();
        assert_eq!(all.len(), 6);
        assert!(names("my bank", &[]).is_err());
    }
}
