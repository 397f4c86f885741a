//! Named values in the log.

use std::time::Duration;

use sealwire_proto::history::{Fact, History};
use sealwire_proto::record::Event;

use super::Core;
use crate::Swap;
use crate::engine::Result;

/// A witnessed peer's head is kept under this and its identity.
pub const WITNESS_REGISTERS: &str = "sealwire.witness/";

/// The beginnings of the names under which a peer's description of a tool is kept.
pub mod tool_registers {
    pub use sealwire_log::internal::WITHHELD_REGISTERS as WITHHELD;

    pub const ALL: &str = "sealwire.tool/";
    /// As it was at first use.
    pub const PINNED: &str = "sealwire.tool/pinned/";
    /// As a person has approved it.
    pub const APPROVED: &str = "sealwire.tool/approved/";
}

pub fn is_witness_register(name: &str) -> bool {
    name.starts_with(WITNESS_REGISTERS)
}

/// Whether no program or peer may set it.
pub fn is_own_register(name: &str) -> bool {
    is_witness_register(name) || name.starts_with(tool_registers::ALL)
}

impl Core {
    /// A register's value, unless it was never set or has lapsed.
    pub fn register(&self, name: &str) -> Result<Option<String>> {
        let Some(number) = self.log.latest(Fact::register(name))? else { return Ok(None) };
        Ok(match self.log.entry(number)?.event() {
            Event::Set { value, expires, .. } if self.now < *expires => Some(value.clone()),
            _ => None,
        })
    }

    pub fn compare_and_set(
        &mut self,
        name: String,
        expected: Option<String>,
        value: String,
        ttl: Duration,
    ) -> Result<Swap> {
        let found = self.register(&name)?;
        if found != expected {
            return Ok(Swap::Found(found));
        }
        // A crash before the sync is harmless: nobody has been told that they won.
        self.record(Event::Set { name, value, expires: self.now + ttl });
        Ok(Swap::Set)
    }
}
