//! What stands in for `relay.rs` without the Cargo feature `relay`.

use std::net::SocketAddr;
use std::sync::Arc;

use quinn::{Connection, Endpoint};
use sealwire_proto::{Identity, Keypair};

use super::socket::{Fabric, Sockets};
use crate::engine::SessionError;
use crate::model::relay::{RelaySettings, RelayUrl};
use crate::{Error, RelayStatus, Result};

const NEEDS_FEATURE: &str = "a relay needs the Cargo feature `relay` of the crate `sealwire`";

pub struct Relays;

impl Relays {
    pub fn new(_: &Keypair, _: Fabric) -> Self {
        Self
    }

    pub fn configure(&self, _: &RelaySettings) -> Result<()> {
        Ok(())
    }

    pub fn is_only(&self) -> bool {
        false
    }

    pub fn host(
        &self,
        _: &Sockets,
        settings: &RelaySettings,
        _: Arc<dyn Fn() -> bool + Send + Sync>,
    ) -> Result<Option<Endpoint>> {
        if settings.urls.is_empty() { Ok(None) } else { Err(Error::Invalid(NEEDS_FEATURE.into())) }
    }

    pub async fn connect(
        &self,
        _: &Sockets,
        _: Identity,
        url: &RelayUrl,
    ) -> Result<Connection, SessionError> {
        Err(SessionError::lasting(format!("{url}: {NEEDS_FEATURE}")))
    }

    pub fn adopt(&self, _: &Connection) {}

    pub fn vouch(&self, _: &Connection) {}

    pub fn path(&self, connection: &Connection) -> (SocketAddr, Option<String>) {
        (connection.remote_address(), None)
    }

    pub fn statuses(&self) -> Vec<RelayStatus> {
        Vec::new()
    }

    pub fn changes(&self) -> u64 {
        0
    }

    pub fn close(&self) {}

    pub async fn flush(&self) {}
}
