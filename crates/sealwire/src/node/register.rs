//! Registers: short named values in the log, changed only by compare-and-set, which lapse.
//!
//! An idempotency key or a count is one task's. A register decides between tasks.

use std::time::Duration;

use sealwire_proto::check_name;

use sealwire_proto::limits::NAME_BYTES_MAX;

use serde::{Deserialize, Serialize};

use crate::node::call::Call;

use crate::engine::{Command, Query, is_own_register};
use crate::{Error, HandlerError, Node, Request, Result, Swap, Task, ToPeer};

/// What a peer calls to change a register. No `*` covers it, so trust and grant must name it.
pub const COMPARE_AND_SET: &str = "sealwire.compare_and_set";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Change {
    name: String,
    expected: Option<String>,
    value: String,
    ttl_ms: u64,
}

impl Change {
    fn new(name: &str, expected: Option<&str>, value: &str, ttl: Duration) -> Self {
        let ttl_ms = ttl.as_millis().try_into().unwrap_or(u64::MAX);
        Self { name: name.into(), expected: expected.map(Into::into), value: value.into(), ttl_ms }
    }

    fn check(&self) -> Result<()> {
        check_name("a register's name", &self.name)?;
        if is_own_register(&self.name) {
            return Err(Error::Invalid(format!("the register {:?} is the node's own", self.name)));
        }
        if self.name.len().max(self.value.len()) > NAME_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "a register's name and value have at most {NAME_BYTES_MAX} bytes; store a digest"
            )));
        }
        Ok(())
    }
}

impl Node {
    /// A register's value, unless it was never set or has lapsed.
    pub async fn register(&self, name: &str) -> Result<Option<String>> {
        let name = check_name("a register's name", name)?.to_owned();
        self.queue().query(Query::Register(name)).await
    }

    /// Gives a register `value` for `ttl`, if it holds `expected`. Of any number who try at once, one
    /// wins. Names and values have at most 256 bytes, and are never erased, so keep secrets out.
    pub async fn compare_and_set(
        &self,
        name: &str,
        expected: Option<&str>,
        value: &str,
        ttl: Duration,
    ) -> Result<Swap> {
        let change = Change::new(name, expected, value, ttl);
        change.check()?;
        self.change(change).await
    }

    async fn change(&self, Change { name, expected, value, ttl_ms }: Change) -> Result<Swap> {
        self.queue().command(Command::CompareAndSet { name, expected, value, ttl_ms }).await
    }
}

impl Task {
    /// [`Node::compare_and_set`] at `peer`. A grant can limit it to some names: `name glob jobs/*`.
    pub fn compare_and_set(
        &self,
        peer: impl ToPeer,
        name: &str,
        expected: Option<&str>,
        value: &str,
        ttl: Duration,
    ) -> Call<Swap> {
        self.call(peer, COMPARE_AND_SET, &Change::new(name, expected, value, ttl))
    }
}

pub(crate) async fn serve(request: Request<Change>) -> Result<Swap, HandlerError> {
    request.args.check().map_err(|error| HandlerError::new(error).safe_to_retry())?;
    Ok(request.context.node().change(request.args).await?)
}
