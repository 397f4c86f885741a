//! Where a relay is, and a node's settings for relays.

use std::fmt;
use std::str::FromStr;

use hyper::Uri;
use sealwire_proto::cbor::{Malformed, Reader, Wire};
use sealwire_proto::{ParseError, wire_struct};

use crate::Grant;

/// `https://host[:port][/path]` or the same with `http`, in one spelling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayUrl {
    pub(crate) is_secure: bool,
    /// In lower case. An IPv6 address has its brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Empty, or with a slash at its start and none at its end.
    pub(crate) path: String,
}

impl RelayUrl {
    /// Whether `address` is meant as a URL and not as `host:port`.
    pub(crate) fn is_meant(address: &str) -> bool {
        address.contains("://")
    }

    /// The port is left out if it is the scheme's own.
    pub(crate) fn authority(&self) -> String {
        match self.port == default_port(self.is_secure) {
            true => self.host.clone(),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

impl FromStr for RelayUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        // It is not quoted, since it may hold a password.
        if text.contains(['@', '?']) {
            return Err(ParseError(
                "a relay's URL has no `@` or `?`: write it as in https://relay.example.com".into(),
            ));
        }
        let invalid = |why: &str| ParseError(format!("{text:?} is not a relay's URL: {why}"));
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let is_secure = match scheme.as_deref() {
            Some("https" | "wss") => true,
            Some("http" | "ws") => false,
            _ => return Err(invalid("one starts with https:// or http://")),
        };
        if !text.is_ascii() || text.contains(['#', ',', ' ']) {
            return Err(invalid("write it in ASCII, with no space, `,` or `#`"));
        }
        let uri: Uri = text.parse().map_err(|error| invalid(&format!("{error}")))?;
        let host = uri.host().filter(|host| !host.is_empty());
        let host = host.ok_or_else(|| invalid("it names no host"))?;
        let port = match uri.authority().is_some_and(|authority| authority.as_str() == host) {
            true => Some(default_port(is_secure)),
            false => uri.port_u16().filter(|port| *port != 0),
        };
        Ok(Self {
            is_secure,
            host: host.to_ascii_lowercase(),
            port: port.ok_or_else(|| invalid("a port is a number from 1 to 65535"))?,
            path: uri.path().trim_end_matches('/').into(),
        })
    }
}

impl fmt::Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority(), self.path)
    }
}

impl Wire for RelayUrl {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let text = reader.read::<String>()?;
        let url = text.parse().ok().filter(|url: &Self| url.to_string() == text);
        url.ok_or(Malformed("not a relay's URL"))
    }
}

/// Each is described at the `NodeBuilder` method that sets it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RelaySettings {
    pub(crate) urls: Vec<RelayUrl>,
    pub(crate) grant: Option<Grant>,
    /// An absolute path.
    pub(crate) ca: Option<String>,
    pub(crate) is_only: bool,
    pub(crate) ignores_proxy: bool,
}
wire_struct!(RelaySettings { urls, grant, ca, is_only, ignores_proxy });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling_and_a_bad_one_names_its_fault() {
        for (typed, meant) in [
            (" HTTPS://Relay.Example.com:443/\r\n", "https://relay.example.com"),
            ("wss://relay.example.com/Agents/", "https://relay.example.com/Agents"),
            ("ws://[::1]:8080", "http://[::1]:8080"),
            ("http://10.0.0.1:443", "http://10.0.0.1:443"),
        ] {
            assert_eq!(typed.parse::<RelayUrl>().unwrap().to_string(), meant);
        }
        for (typed, fault) in [
            ("relay.example.com:443", "starts with https://"),
            ("ftp://relay.example.com", "starts with https://"),
            ("https://relay.example.com:99999", "a port is"),
            ("https://relay.example.com:", "a port is"),
            ("https://:443", "no host"),
            ("https://a,b", "no space"),
            ("https://bücher.example", "ASCII"),
            ("https://user:secret@relay.example.com", "no `@`"),
        ] {
            let error = typed.parse::<RelayUrl>().unwrap_err().to_string();
            assert!(error.contains(fault) && !error.contains("secret"), "{typed}: {error}");
        }
    }
}
