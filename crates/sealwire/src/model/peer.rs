//! Whom a message is for, and where they might be found.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::{fmt, str::FromStr, sync::Arc};

use sealwire_proto::{Identity, ParseError};

use crate::Error;
use crate::model::relay::RelayUrl;
use sealwire_proto::cbor::{Malformed, Reader, Wire};

/// An identity, with the addresses at which to dial it: `ID@host:port`, `ID@https://relay`, several of
/// those with commas, or only `ID` for one that dials this node. An address carries no authority.
#[derive(Clone, PartialEq, Eq)]
pub struct Peer {
    identity: Identity,
    addresses: Option<Arc<[String]>>,
}
sealwire_proto::serde_as_text!(Peer);

impl Peer {
    /// `addresses` are `host:port` or a relay's URL, and are tried together.
    pub fn new(
        identity: Identity,
        addresses: impl IntoIterator<Item = impl ToString>,
    ) -> Result<Self, ParseError> {
        let addresses = addresses.into_iter().map(|address| match address.to_string().trim() {
            url if RelayUrl::is_meant(url) => Ok(url.parse::<RelayUrl>()?.to_string()),
            address => check_address(address),
        });
        let addresses: Arc<[String]> = addresses.collect::<Result<_, _>>()?;
        Ok(Self { identity, addresses: Some(addresses).filter(|all| !all.is_empty()) })
    }

    /// Only a node that proves this key is taken for the peer.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Each is `host:port` or a relay's URL. With none, it is reached where it was last dialled, or when
    /// it connects.
    pub fn addresses(&self) -> &[String] {
        self.addresses.as_deref().unwrap_or_default()
    }
}

pub(crate) fn check_address(address: &str) -> Result<String, ParseError> {
    let is_name = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_valid = address.parse::<std::net::SocketAddr>().is_ok()
        || address
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok());
    is_valid.then(|| address.into()).ok_or_else(|| {
        ParseError(format!(
            "{address:?} is not an address: write host:port, as in 127.0.0.1:7401 or [::1]:7401"
        ))
    })
}

impl From<Identity> for Peer {
    fn from(identity: Identity) -> Self {
        Self { identity, addresses: None }
    }
}

impl FromStr for Peer {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.split_once('@') {
            Some((identity, addresses)) => {
                Self::new(parse_identity(identity)?, addresses.split(','))
            }
            None => parse_identity(text).map(Self::from),
        }
    }
}

/// Checking a key costs about as much as checking a signature, and callers spell the same peers in
/// every call.
fn parse_identity(text: &str) -> Result<Identity, ParseError> {
    const CHECKED_MAX: usize = 4096;
    thread_local!(static CHECKED: RefCell<foldhash::HashMap<String, Identity>> = RefCell::default());
    CHECKED.with_borrow_mut(|checked| {
        if let Some(identity) = checked.get(text.trim()) {
            return Ok(*identity);
        }
        let identity = text.parse()?;
        if checked.len() == CHECKED_MAX {
            checked.clear();
        }
        checked.insert(text.trim().into(), identity);
        Ok(identity)
    })
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.addresses {
            Some(addresses) => write!(f, "{}@{}", self.identity, addresses.join(",")),
            None => self.identity.fmt(f),
        }
    }
}

/// Local names for peers. They carry no authority, and letter case does not matter.
#[derive(Clone, Debug, Default)]
pub struct Aliases(BTreeMap<String, Peer>);

impl Aliases {
    /// Replaces a peer of that name. A name has letters, digits, `-`, `_` and `.`.
    pub fn insert(&mut self, name: &str, peer: Peer) -> Result<(), ParseError> {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)) {
            return Err(ParseError(format!(
                "{name:?} is not a peer's name: use letters, digits, `-`, `_` and `.`"
            )));
        }
        self.0.insert(name.to_lowercase(), peer);
        Ok(())
    }

    /// Returns the peer that had the name.
    pub fn remove(&mut self, name: &str) -> Option<Peer> {
        self.0.remove(&name.to_lowercase())
    }

    /// In the order of their names, which are in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Peer)> {
        self.0.iter().map(|(name, peer)| (name.as_str(), peer))
    }

    /// The peer that `text` names or spells.
    pub fn resolve(&self, text: &str) -> Result<Peer, ParseError> {
        if text.contains(':') {
            return text.parse();
        }
        let name = text.trim().to_lowercase();
        self.0.get(&name).cloned().ok_or_else(|| {
            let near = self.0.keys().find(|known| strsim::jaro_winkler(known, &name) > 0.85);
            ParseError(match near {
                Some(near) => format!("no peer is named {text:?}; did you mean {near}?"),
                None => format!("no peer is named {text:?}; add it with `sealwire peer add`, or write ID@host:port"),
            })
        })
    }

    /// The alias of an identity, or else its last letters.
    pub fn name(&self, identity: &Identity) -> String {
        let alias = self.iter().find(|(_, peer)| peer.identity == *identity);
        alias.map_or_else(|| crate::model::text::short(identity), |(name, _)| name.into())
    }
}

/// Anything that names a peer: a [`Peer`], an [`Identity`], a [`Node`](crate::Node) in this process,
/// or text that is an alias, `ID`, `ID@host:port` or `ID@https://relay`.
pub trait ToPeer {
    /// Fails for text that is no alias and spells no peer.
    fn to_peer(&self, aliases: &Aliases) -> Result<Peer, Error>;

    /// Text that resolves to the same peer, for when the aliases are not known yet.
    fn to_text(&self) -> String;
}

impl ToPeer for Peer {
    fn to_peer(&self, _: &Aliases) -> Result<Peer, Error> {
        Ok(self.clone())
    }

    fn to_text(&self) -> String {
        self.to_string()
    }
}

impl ToPeer for Identity {
    fn to_peer(&self, _: &Aliases) -> Result<Peer, Error> {
        Ok((*self).into())
    }

    fn to_text(&self) -> String {
        self.to_string()
    }
}

impl ToPeer for str {
    fn to_peer(&self, aliases: &Aliases) -> Result<Peer, Error> {
        Ok(aliases.resolve(self)?)
    }

    fn to_text(&self) -> String {
        self.to_string()
    }
}

impl ToPeer for String {
    fn to_peer(&self, aliases: &Aliases) -> Result<Peer, Error> {
        self.as_str().to_peer(aliases)
    }

    fn to_text(&self) -> String {
        self.to_string()
    }
}

impl<T: ToPeer + ?Sized> ToPeer for &T {
    fn to_peer(&self, aliases: &Aliases) -> Result<Peer, Error> {
        (**self).to_peer(aliases)
    }

    fn to_text(&self) -> String {
        (**self).to_text()
    }
}

impl Wire for Peer {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.read::<String>()?.parse().map_err(|_| Malformed("not a peer"))
    }
}
