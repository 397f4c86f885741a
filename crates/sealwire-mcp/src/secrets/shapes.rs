//! Telling secrets from other settings, by their names and by how they look.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_automata::meta::Regex;

/// Credentials that say what they are.
const CREDENTIALS: [(&str, &str); 14] = [
    ("a private key", r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"),
    ("an AWS access key", r"\b(AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("an AWS secret key", r#"(?i:aws_?secret_?access_?key)["' ]*[=:]["' ]*[A-Za-z0-9/+]{40}"#),
    ("a GitHub token", r"\b(gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30})"),
    ("a GitLab token", r"\bglpat-[\w-]{20}"),
    ("a Slack token", r"\bx(ox[abeprs]|app)-[0-9][\w-]{10}"),
    ("a Stripe key", r"\b[sr]k_live_[A-Za-z0-9]{16}"),
    ("a Google key", r"\b(AIza[\w-]{35}|ya29\.[\w-]{30})"),
    ("an API key", r"\bsk-((ant|proj|svcacct|or)-[\w-]{20}|[A-Za-z0-9]{32})"),
    ("a registry's token", r"\b((npm|hf)_[A-Za-z0-9]{30}|pypi-AgE[\w-]{30})"),
    ("a JSON Web Token", r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8}"),
    ("a bearer token", r"\bBearer [\w.~+/-]{24}"),
    ("a URL with a password", r#"://[\w.%+-]*:[^\s/@"'$<{*\[][^\s/@"']{3,}@[\w\[]"#),
    ("a Sealwire token", r"\bswm_[\w-]{43}"),
];

/// Endings of the words in a secret's name, such as `GITHUB_TOKEN`, `apiKey` and `PGPASSWORD`.
const SECRET_WORDS: [&str; 14] = [
    "token",
    "tokens",
    "key",
    "keys",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "cookie",
    "signature",
];
/// Words that count only when they stand alone.
const SHORT_SECRET_WORDS: [&str; 6] = ["pass", "pw", "pat", "dsn", "sig", "jwt"];
/// A name that ends so is of something about a secret.
const PLAIN_ENDINGS: [&str; 21] = [
    "file",
    "path",
    "dir",
    "sock",
    "url",
    "uri",
    "host",
    "mode",
    "type",
    "name",
    "user",
    "method",
    "header",
    "provider",
    "scheme",
    "scope",
    "scopes",
    "prefix",
    "endpoint",
    "algorithm",
    "ttl",
];
/// Before `key`, these make it a name, as in `SORT_KEY` and `JIRA_PROJECT_KEY`.
const PLAIN_KEYS: [&str; 8] =
    ["sort", "primary", "partition", "foreign", "project", "issue", "space", "cache"];

/// What kind of credential the text seems to hold.
pub fn credential(text: &str) -> Option<&'static str> {
    static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
        let syntax = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
        let shapes = CREDENTIALS.map(|(_, shape)| shape);
        Regex::builder().syntax(syntax).build_many(&shapes).expect("the patterns are valid")
    });
    SHAPES.find(text).map(|found| CREDENTIALS[found.pattern().as_usize()].0)
}

/// Whether masking it would leave ordinary words and numbers alone.
pub fn is_distinct(secret: &str) -> bool {
    let is_word = secret.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_number = secret.bytes().all(|byte| byte.is_ascii_digit());
    secret.len() >= if is_word || is_number { 11 } else { 6 }
}

/// Whether it has a long run of mixed letters and digits, as keys have and names do not.
pub fn is_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 16 && (2..run.len()).contains(&digits)
    })
}

fn is_secrets_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphabetic()));
    let is_secret = |word: &&str| {
        SHORT_SECRET_WORDS.contains(word) || SECRET_WORDS.iter().any(|end| word.ends_with(end))
    };
    match words[..] {
        [.., last] if PLAIN_ENDINGS.contains(&last) => false,
        [.., kind, "key" | "keys"] if PLAIN_KEYS.contains(&kind) => false,
        _ => words.iter().any(is_secret),
    }
}

fn is_path(value: &str) -> bool {
    // A key in base64 can begin with a slash too.
    let exists =
        || std::path::Path::new(value).ancestors().any(|it| it.parent().is_some() && it.exists());
    value.starts_with("~/") || value.starts_with("./") || (value.starts_with('/') && exists())
}

/// Whether a variable says by its name or its form that it is a secret.
fn is_declared_secret(name: &str, value: &str) -> bool {
    credential(value).is_some() || (is_secrets_name(name) && !is_path(value))
}

/// The secrets in one variable, header or option, or with no `name` in one argument.
pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(url) = url::Url::parse(value).ok().filter(url::Url::has_host) {
        let user = Some(url.username()).filter(|user| is_random(user));
        let steps = url.path().split('/').filter(|step| is_random(step));
        for part in url.password().into_iter().chain(user).chain(steps) {
            found.extend([part.into(), percent_decode_str(part).decode_utf8_lossy().into()]);
        }
        found.extend(url.query_pairs().flat_map(|(name, value)| secrets_in(&name, &value)));
    } else if let Ok(fields) = serde_json::from_str::<crate::rpc::Object>(value) {
        for (name, field) in fields {
            let text = field.as_str().map_or_else(|| field.to_string(), Into::into);
            found.extend(secrets_in(&name, &text));
        }
    } else if is_declared_secret(name, value) && !name.is_empty() {
        found.push(value.into());
        // As in `Bearer TOKEN` and `session=TOKEN; theme=dark`.
        let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
        found.extend(value.split_once(' ').filter(|it| is_scheme(it.0)).map(|it| it.1.into()));
        found.extend(assigned(value));
    } else if !is_path(value) {
        found = assigned(value);
        let is_word = !value.contains([' ', '=', '@', ':']);
        let is_id = name.to_ascii_lowercase().ends_with("id");
        if is_word && (credential(value).is_some() || (is_random(value) && !is_id)) {
            found.push(value.into());
        }
    }
    found
}

/// The secrets in text such as `--key=K`, `Authorization: Bearer K` and `host=db password=K`.
fn assigned(text: &str) -> Vec<String> {
    let header = text.split_once(':').filter(|(name, _)| !name.contains(' '));
    let pairs = text.split([' ', ';']).filter_map(|pair| pair.split_once('='));
    // Only one level deep, so that the work stays in proportion to the text.
    let secrets = |(name, value): (&str, &str)| match value.trim() {
        value if value.contains("://") && value.matches('=').count() < 16 => {
            secrets_in(name, value)
        }
        value if is_declared_secret(name, value) => {
            vec![value.into(), value.rsplit(' ').next().unwrap_or(value).into()]
        }
        _ => Vec::new(),
    };
    header.into_iter().chain(pairs).flat_map(secrets).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_every_kind_of_setting() {
        for (name, value) in [
            ("GITHUB_TOKEN", "K"),
            ("PGPASSWORD", "K"),
            ("--api-key", "K"),
            ("Authorization", "Bearer K"),
            ("Cookie", "auth=K; theme=dark"),
            ("", "--apiKey=K"),
            ("--header", "Authorization: Bearer K"),
            ("DATABASE_URL", "postgres://me:K@db/app"),
            ("", "--database=postgres://me:K@db/app"),
            ("", "https://a.test/mcp?api_key=K"),
            ("DB", "host=db password=K"),
            ("HEADERS", r#"{"Authorization": "Bearer K"}"#),
        ] {
            let found = secrets_in(
                name,
                &value
                    .replace(" K", " s-3cret")
                    .replace("=K", "=s-3cret")
                    .replace(":K", ":s-3cret"),
            );
            let expected = if value == "K" { "K" } else { "s-3cret" };
            assert!(found.contains(&expected.into()), "{name} {value}: {found:?}");
        }
        assert_eq!(secrets_in("NOTION", "a1b2c3d4e5f6a7b8c9"), ["a1b2c3d4e5f6a7b8c9"]);
    }

    #[test]
    fn other_settings_hold_none() {
        for (name, value) in [
            ("AWS_REGION", "eu-central-1"),
            ("SSH_AUTH_SOCK", "/tmp/agent.1"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/tmp/a1b2c3d4e5f6a7b8c9.json"),
            ("TOKEN_URL", "https://a.test/token"),
            ("GIT_AUTHOR_NAME", "A. Person"),
            ("SORT_KEY", "created_at"),
            ("API_KEY_HEADER", "X-Api-Key"),
            ("TEAM_ID", "a1b2c3d4e5f6a7b8c9"),
            ("-y", "@modelcontextprotocol/server-filesystem@2025.8.21"),
        ] {
            assert_eq!(secrets_in(name, value), [""; 0], "{name}");
        }
    }
}
