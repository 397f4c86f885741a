//! A server's `hide` list: what is never shown, reviewed or reached, under any spelling.

use crate::Kind;
use crate::names::{exposed, prefixed};
use crate::uri::{Place, is_named};

#[derive(Clone, Copy)]
pub struct Hide<'a> {
    pub server: &'a str,
    pub patterns: &'a [String],
}

impl<'a> Hide<'a> {
    /// Whether the descriptor that its server calls `own` is left out. Hiding a template leaves the
    /// listed resources and the narrower templates that fit it.
    pub fn descriptor(self, kind: Kind, own: &str) -> bool {
        let names = [
            own.into(),
            kind.qualified(self.server, own),
            prefixed(self.server, own),
            exposed(Some(self.server), own),
        ];
        let is_hidden_as = |name: &String| self.patterns.iter().any(|one| is_named(name, one));
        let place = match kind {
            Kind::Resource => Place::of(own),
            Kind::Template => Place::of_template(own),
            _ => return names.iter().any(is_hidden_as),
        };
        is_hidden_as(&names[1])
            || self.places().any(|(hidden, is_template)| match is_template {
                true => kind == Kind::Template && hidden == place,
                false => hidden.covers(&place),
            })
    }

    /// Whether reading `uri` by way of `template` could reach something hidden.
    pub fn read(self, template: &str, uri: &str) -> bool {
        let template = Place::of_template(template);
        let uri = Place::of(uri);
        self.places().any(|(hidden, is_template)| {
            hidden.covers(&uri) && !(is_template && hidden.is_wider_than(&template))
        })
    }

    /// Each with whether it is a template. Review's name for one does as well as the server's.
    fn places(self) -> impl Iterator<Item = (Place, bool)> + 'a {
        let prefixes = [Kind::Resource, Kind::Template].map(|kind| kind.qualified(self.server, ""));
        self.patterns.iter().map(move |pattern| {
            let own = prefixes.iter().find_map(|prefix| pattern.strip_prefix(prefix));
            (Place::of_template(own.unwrap_or(pattern)), pattern.contains('{'))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(pattern: &str, ask: impl FnOnce(Hide) -> T) -> T {
        ask(Hide { server: "notes", patterns: &[pattern.into()] })
    }

    #[test]
    fn a_uri_is_hidden_under_every_spelling() {
        for (pattern, uri, is_hidden) in [
            ("x://a/secret", "x://a/%73ecret", true),
            ("x://a/secret", "x://a/%2573ecret", true),
            ("x://a/secret", "X://A/SECRET", true),
            ("x://a/secret", "x://a//secret/", true),
            ("x://a/secret", "x://a\\secret", true),
            ("x://a/secret", "x://a/sec\tret. ", true),
            ("x://a/secret", "x://a/secret%00", true),
            ("x://a/secret", "x://a/secret?v=1#top", true),
            ("x://a/secret", "x://a/secret/key", true),
            ("x://a/secret", "x://a/secrets", false),
            ("x://a/secret", "x://a/b/secret", false),
            ("x://a/caf\u{e9} b", "x://a/cafe%CC%81+b", true),
            ("file:///srv/a", "file://localhost/srv/a", true),
            ("https://a.test/b", "https://me:pw@A.test.:443/b", true),
            ("https://a.test/b", "https://a.test:444/b", false),
            ("x://doc?id=1", "x://doc?v=2&id=%31", true),
            ("x://doc?id=1", "x://doc?id=12", false),
            ("x://*.env", "x://a/b/.ENV", true),
            ("x://*.env", "x://a/b.envelope", false),
            ("notes.resources.x://a", "x://%61", true),
            ("erase", "x://erase", false),
        ] {
            assert_eq!(with(pattern, |hide| hide.read("{+any}", uri)), is_hidden, "{uri}");
            let is_left_out = with(pattern, |hide| hide.descriptor(Kind::Resource, uri));
            assert_eq!(is_left_out, is_hidden, "{uri}");
        }
    }

    #[test]
    fn a_tool_is_hidden_by_any_of_its_names() {
        let hides = |pattern| with(pattern, |hide| hide.descriptor(Kind::Tool, "erase.all"));
        let names = ["erase.all", " Erase.ALL", "notes.erase_all", "notes__erase_all", "erase*"];
        assert_eq!(names.map(hides), [true; 5]);
        // The first is how one of two colliding tools is kept.
        assert_eq!(["erase_all", "erase", "web.erase_all", ""].map(hides), [false; 4]);
    }

    #[test]
    fn a_hidden_template_is_not_reached_through_a_wider_one() {
        with("x://fetch/{url}", |hide| {
            assert!(hide.descriptor(Kind::Template, "x://Fetch/{+address}"));
            assert!(hide.read("x://{+path}", "x://fetch/a"));
            assert!(!hide.read("x://{+path}", "x://other/a"));
            assert!(!hide.descriptor(Kind::Template, "x://fetch/docs/{page}"));
            assert!(!hide.read("x://fetch/docs/{page}", "x://fetch/docs/a"));
            assert!(!hide.descriptor(Kind::Resource, "x://fetch/listed"));
        });
    }
}
