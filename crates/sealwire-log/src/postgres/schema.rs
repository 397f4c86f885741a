//! Creates and upgrades a schema, however many processes try at once.

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::{DURABLE, Database};
use crate::error::{LogError, Result};

/// The advisory lock under which any schema of ours changes. Its bytes spell `sealwire`.
const LOCK: i64 = i64::from_be_bytes(*b"sealwire");

/// A PostgreSQL schema with versions, which its table `versions` lists.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    /// Goes into SQL as it is.
    pub name: &'static str,
    /// The statements that make version 1, then 2 from 1, and so on. Each ends in `;`.
    pub steps: &'static [&'static str],
}

impl Schema {
    /// A step that changes no table. It keeps older releases from entries that they cannot read.
    pub const NEW_ENTRIES: &str = "NULL;";

    /// The version in the database, or 0. It changes nothing, and refuses a newer one.
    pub async fn version(&self, database: &Database, client: &Client) -> Result<usize, LogError> {
        let name = self.name;
        let read = async {
            let exists = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'versions'";
            if client.query_typed_opt(exists, &[(&name, Type::TEXT)]).await?.is_none() {
                return Ok(0);
            }
            let newest = format!("SELECT coalesce(max(version), 0) FROM {name}.versions");
            client.query_typed_one(&newest, &[]).await?.try_get::<_, i32>(0)
        };
        match read.await.map_err(|error| database.error(&error))? as usize {
            version if version <= self.steps.len() => Ok(version),
            version => Err(LogError::NewerFormat {
                path: format!("the schema {name} in {database}").into(),
                version: version as u32,
            }),
        }
    }

    /// Brings it to the newest version. Only a step that creates something needs the right to.
    pub async fn install(&self, database: &Database, client: &Client) -> Result<(), LogError> {
        loop {
            let (name, version) = (self.name, self.version(database, client).await?);
            let Some(step) = self.steps.get(version) else { return Ok(()) };
            // One message, and so one transaction, which no paused client can hold open.
            let change = format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                SELECT pg_advisory_xact_lock({LOCK}), {DURABLE};
                DO $step$ BEGIN
                    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
                        CREATE SCHEMA {name};
                    END IF;
                    IF {version} = 0 THEN
                        CREATE TABLE IF NOT EXISTS {name}.versions (version integer PRIMARY KEY);
                    END IF;
                    IF (SELECT coalesce(max(version), 0) FROM {name}.versions) = {version} THEN
                        {step}
                        INSERT INTO {name}.versions VALUES ({version} + 1);
                    END IF;
                END $step$"
            );
            client.batch_execute(&change).await.map_err(|error| database.error(&error))?;
        }
    }
}
