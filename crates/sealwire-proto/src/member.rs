//! The processes that serve and call as one identity.

use crate::extension::Extensions;
use crate::grant::bundle::LoneChain;
use crate::text::hex_text;
use crate::{Digest, Identity, Pattern, Position, Time, wire_extensible, wire_struct, words};

/// One run of one process. It is random.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub [u8; 8]);
wire_struct!(MemberId);
hex_text!(MemberId, "a member");

words!(
    /// How a member reaches its service's log.
    #[warn(missing_docs)]
    #[non_exhaustive]
    Role, "a member's role" {
    /// It has the log open.
    0 => Holder "holder",
    /// It shares the holder's directory.
    1 => Local "local",
    /// It has the service's key, and shares its log in PostgreSQL.
    2 => Replica "replica",
    /// It has a key of its own, and a member grant.
    3 => Remote "remote",
});

/// A member as claims name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub id: MemberId,
    /// The own key of a remote one.
    pub key: Option<Identity>,
}
wire_struct!(Name { id, key });

/// A handler that a member has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub pattern: Pattern,
    pub idempotent: bool,
    pub serial: bool,
}
wire_struct!(Offer { pattern, idempotent, serial });

/// What the log knows of a member.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: MemberId,
    pub role: Role,
    /// Its host and process id, by its own word.
    pub process: String,
    pub handlers: Vec<Offer>,
    /// Those that its program's code trusts.
    pub roots: Vec<(Identity, Pattern)>,
    /// Only a remote one has it.
    pub grant: Option<LoneChain>,
    pub unknown: Extensions,
}
wire_extensible!(Member { id, role, process, handlers, roots, grant } and {});

impl Member {
    pub fn name(&self) -> Name {
        Name { id: self.id, key: self.grant.as_ref().map(|grant| grant.0.terms().holder) }
    }

    /// When its grant ends.
    pub fn expires(&self) -> Time {
        self.grant.as_ref().map_or(Time::NEVER, |grant| grant.0.expires())
    }
}

/// A grant that a remote member has made for another, out of what came with its requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loan {
    pub grant: Digest,
    pub expires: Time,
    pub member: MemberId,
    pub requests: Vec<Position>,
}
wire_struct!(Loan { grant, expires, member, requests });

/// What makes a grant a member grant. Its patterns are then what its holder may serve for its issuer,
/// and it authorizes no request anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// Whether its holder may begin tasks in the issuer's name.
    pub begins_tasks: bool,
}
wire_struct!(Membership { begins_tasks });
