//! The labels that a descriptor suggests. Its server wrote it, so this is advice for a person.
//!
//! Words outrank annotations that promise less, and no tool is ever advised to have no label.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Kind, Labels};

/// Verbs of a name. Nouns such as `commit` are left out, as `get_commit` only reads.
const ACTING: &str = "add append apply approve archive assign book buy cancel checkout click close \
    copy create delete deploy drop edit forward insert install invite kill merge modify move patch pay \
    publish push put refund remove rename reply reset restart save send set start stop submit transfer \
    update upload upsert write";
const READING: &str = "browse count describe diff download fetch find get inspect list log lookup \
    read retrieve return search show status view";
/// Whatever runs a program can do anything.
const RUNNING: &str = "bash eval evaluate exec execute powershell shell terminal";
const PROGRAM_ARGUMENTS: &str = "cmd command javascript script";
const WEB: &str = "browser crawl curl http https internet navigate scrape url web webpage website";
/// Where other people write.
const SHARED: &str = "calendar channel chat comment discussion email feed gmail inbox issue mail \
    post pull review slack sms thread ticket tweet";
const PRIVATE: &str = "account calendar contact credential customer database db directory document \
    drive email env environment file folder gmail graph inbox mail memory note password path payment \
    private record repo repository secret slack sql table";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    pub labels: Labels,
    /// In our words, never the server's.
    pub reason: &'static str,
}

/// The words of a text or an identifier, in lower case.
struct Words(BTreeSet<String>);

impl Words {
    fn of(text: &str) -> Self {
        let mut spaced = String::new();
        let mut previous = ' ';
        for character in text.chars() {
            if previous.is_lowercase() && character.is_uppercase() {
                spaced.push(' ');
            }
            spaced.extend(character.to_lowercase());
            previous = character;
        }
        Self(spaced.split(|c: char| !c.is_alphanumeric()).map(Into::into).collect())
    }

    fn has(&self, list: &str) -> bool {
        let forms = |word: &str| [word.to_owned(), format!("{word}s")];
        list.split_whitespace().flat_map(forms).any(|form| self.0.contains(&form))
    }
}

/// `None` for a server's instructions, which nobody calls.
pub fn advise(server: &str, kind: Kind, descriptor: &Value) -> Option<Advice> {
    let (labels, reason) = match kind {
        Kind::Instructions => return None,
        Kind::Tool => tool(server, descriptor),
        Kind::Prompt | Kind::Resource | Kind::Template => content(server, kind, descriptor),
    };
    Some(Advice { labels, reason })
}

fn tool(server: &str, descriptor: &Value) -> (Labels, &'static str) {
    let hint = |name: &str| descriptor["annotations"][name].as_bool();
    let own_name = descriptor["name"].as_str().unwrap_or_default();
    let description = descriptor["description"].as_str().unwrap_or_default();
    let properties = || descriptor["inputSchema"]["properties"].as_object().into_iter().flatten();
    let name = Words::of(own_name);
    let subject = Words::of(&format!("{server} {own_name}"));
    let text = Words::of(description);
    let first_word = Words::of(description.split_whitespace().next().unwrap_or_default());
    let arguments = Words::of(&String::from_iter(properties().map(|(key, _)| format!("{key} "))));

    if name.has(RUNNING) || arguments.has(PROGRAM_ARGUMENTS) {
        return (Labels::ALL, "it runs commands or code, which can do anything");
    }
    let is_private = subject.has(PRIVATE) || arguments.has("path");
    let is_open_world = hint("openWorldHint") == Some(true);
    let takes_url = arguments.has("url") || properties().any(|(_, one)| one["format"] == "uri");
    if takes_url || subject.has(WEB) || (text.has(WEB) && !is_private) {
        return match is_private {
            true => (Labels::ALL, "it reaches the web, and touches files or private data"),
            false => (Labels::UNTRUSTED.with(Labels::EXTERNAL), "it reaches the web"),
        };
    }
    let says_it_acts = name.has(ACTING) || first_word.has(ACTING);
    let says_it_reads = name.has(READING) || first_word.has(READING);
    if says_it_acts || hint("readOnlyHint") == Some(false) {
        return match is_private || text.has(PRIVATE) || arguments.has(PRIVATE) {
            true => (Labels::SENSITIVE.with(Labels::EXTERNAL), "it changes or sends private data"),
            false => (Labels::EXTERNAL, "it changes or sends something"),
        };
    }
    if !says_it_reads && hint("readOnlyHint").is_none() {
        (Labels::SENSITIVE.with(Labels::EXTERNAL), "nothing says that it only reads")
    } else if subject.has(SHARED) || name.has("message") || (is_open_world && is_private) {
        (Labels::UNTRUSTED.with(Labels::SENSITIVE), "it reads what others wrote, maybe in private")
    } else if is_open_world {
        (Labels::UNTRUSTED.with(Labels::EXTERNAL), "it asks a service outside")
    } else {
        (Labels::SENSITIVE, "it only reads, and what it reads may be private")
    }
}

fn content(server: &str, kind: Kind, descriptor: &Value) -> (Labels, &'static str) {
    let own = kind.own_name(descriptor).unwrap_or_default();
    let description = descriptor["description"].as_str().unwrap_or_default();
    let words = Words::of(&format!("{server} {own} {description}"));
    match kind {
        Kind::Resource if words.has(WEB) && !words.has(PRIVATE) => {
            (Labels::UNTRUSTED, "it comes from the web")
        }
        Kind::Template | Kind::Prompt if words.has(WEB) => {
            (Labels::UNTRUSTED.with(Labels::EXTERNAL), "it reaches the web")
        }
        _ if words.has(SHARED) => (
            Labels::UNTRUSTED.with(Labels::SENSITIVE),
            "it has what others wrote, maybe in private",
        ),
        _ => (Labels::SENSITIVE, "what it gives may be private"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn words_and_annotations_suggest_labels() {
        let reads = json!({"readOnlyHint": true, "openWorldHint": false});
        let searches = json!({"readOnlyHint": true, "openWorldHint": true});
        let writes = json!({"readOnlyHint": false});
        let silent = json!({});
        for (name, argument, annotations, labels) in [
            ("read_text_file", "path", &reads, "sensitive"),
            ("write_file", "path", &writes, "sensitive,external"),
            ("toggle", "on", &writes, "external"),
            ("fetch", "url", &silent, "untrusted,external"),
            ("search", "query", &searches, "untrusted,external"),
            ("listIssues", "state", &silent, "untrusted,sensitive"),
            ("read_email", "id", &searches, "untrusted,sensitive"),
            ("get_commit", "sha", &silent, "sensitive"),
            ("frobnicate", "a", &silent, "sensitive,external"),
            ("upload_file", "url", &silent, "all"),
            ("run", "command", &silent, "all"),
            // An annotation does not talk these down.
            ("send", "text", &reads, "external"),
            ("get", "imageUrl", &reads, "untrusted,external"),
            ("echo", "text", &reads, "sensitive"),
        ] {
            let schema = json!({"properties": {argument: {}}});
            let tool = json!({"name": name, "inputSchema": schema, "annotations": annotations});
            let advice = advise("s", Kind::Tool, &tool).unwrap();
            assert_eq!(advice.labels, labels.parse().unwrap(), "{name}");
        }
    }
}
