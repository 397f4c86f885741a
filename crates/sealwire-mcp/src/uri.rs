//! Resources' URIs. To be allowed, a URI must fit exactly. To be refused or labelled, it is enough that
//! some server could take it for the same thing.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use url::Url;

/// Layers of percent-encoding that are undone. A careless server undoes two.
const DECODINGS: usize = 4;

/// Whether `uri` holds the fixed parts of an RFC 6570 template, in order.
pub fn fits_template(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{').map(|part| part.split_once('}').map_or(part, |p| p.1));
    let Some(rest) = parts.next().and_then(|first| uri.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last)) && !has_dot_segment(uri)
}

/// A server that resolves `..` would read another resource than the one that was approved.
fn has_dot_segment(uri: &str) -> bool {
    plain(uri).split(['/', '?', '#']).any(|segment| matches!(segment.trim(), "." | ".."))
}

/// Without the differences that URL parsers and file systems ignore.
fn plain(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..DECODINGS {
        text = percent_decode_str(&text).decode_utf8_lossy().into_owned();
    }
    let text: String = text.nfkc().filter(|c| !c.is_control()).collect();
    text.trim().to_uppercase().to_lowercase().replace('\\', "/").replace('+', " ")
}

/// Whether `text` begins with `pattern`, in which `*` is any text.
fn begins_with(text: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|first| text.strip_prefix(first));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Whether all of `name` is `pattern`, in any letter case.
pub fn is_named(name: &str, pattern: &str) -> bool {
    begins_with(&(plain(name) + "\n"), &(plain(pattern) + "\n"))
}

/// What a URI points at, however it is spelt.
#[derive(PartialEq, Eq)]
pub struct Place {
    /// Each segment ends in `/`.
    path: String,
    /// The query's pairs and the fragment.
    details: Vec<String>,
}

impl Place {
    pub fn of(uri: &str) -> Self {
        // This settles default ports and the many forms of a host.
        let parsed = Url::parse(uri).map(|mut url| {
            url.set_password(None).and_then(|()| url.set_username("")).ok();
            String::from(url)
        });
        let uri = plain(parsed.as_deref().unwrap_or(uri));
        let (path, details) = uri.split_once(['?', '#']).unwrap_or((&uri, ""));
        let segments = path.split('/').map(|segment| segment.trim_end_matches(['.', ' ']));
        let details = details.split(['?', '#', '&']).filter(|detail| !detail.is_empty());
        Self {
            path: segments.filter(|one| !one.is_empty()).flat_map(|one| [one, "/"]).collect(),
            details: details.map(Into::into).collect(),
        }
    }

    /// With `*` for each expression, but for those that only add a query or a fragment.
    pub fn of_template(template: &str) -> Self {
        let parts = template.split('{').flat_map(|part| match part.split_once('}') {
            Some((names, fixed)) if names.starts_with(['?', '&', '#']) => ["", fixed],
            Some((_, fixed)) => ["*", fixed],
            None => ["", part],
        });
        Self::of(&parts.collect::<String>())
    }

    /// Whether `other` is this, lies under it, or only adds to its query.
    pub fn covers(&self, other: &Self) -> bool {
        let is_there = |detail: &String| other.details.iter().any(|one| is_named(one, detail));
        begins_with(&other.path, &self.path) && self.details.iter().all(is_there)
    }

    pub fn is_wider_than(&self, other: &Self) -> bool {
        self.covers(other) && !other.covers(self)
    }
}
