//! The database that collectors fill, and its connections.

use std::sync::Arc;

use parking_lot::Mutex;
use sealwire_log::LogError;
use sealwire_log::postgres::{Connection, DURABLE, Database, Schema};
use sealwire_proto::history::HistoryError;
use tokio::runtime::Handle;
use tokio_postgres::{IsolationLevel, Transaction};

const SCHEMA: Schema = Schema {
    name: "sealwire_audit",
    steps: &[include_str!("schema.sql"), include_str!("schema-2.sql")],
};

/// Each transaction sets them for itself, since a pooler may run the next in another session. A
/// collector that is paused in one loses it, and so holds no other up for long. The tables grow faster
/// than their statistics, and every statement here has an index.
const SETTINGS: &str = "SET LOCAL search_path = sealwire_audit; \
    SET LOCAL idle_in_transaction_session_timeout = '60s'; \
    SET LOCAL enable_seqscan = off; SET LOCAL jit = off";

/// Many nodes' logs in one PostgreSQL database. `docs/collecting.md` describes its tables.
#[derive(Clone)]
pub struct Collection(Arc<Connections>);

struct Connections {
    database: Database,
    idle: Mutex<Vec<Connection>>,
    runtime: Handle,
}

/// The client's errors get their place and their wording from the [`Database`].
pub enum Fault {
    Client(tokio_postgres::Error),
    Log(LogError),
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Client(error)
    }
}

impl From<LogError> for Fault {
    fn from(error: LogError) -> Self {
        Self::Log(error)
    }
}

impl From<HistoryError> for Fault {
    fn from(error: HistoryError) -> Self {
        Self::Log(error.into())
    }
}

impl Collection {
    /// The collection at a `postgres://` URL, for collecting. Its tables are made if they are absent.
    pub async fn create(url: &str) -> crate::Result<Self> {
        let database: Database = url.parse()?;
        let connection = database.connect().await?;
        SCHEMA.install(&database, &connection).await?;
        Ok(Self::of(database))
    }

    /// For reading, which needs no right but to select.
    pub async fn open(url: &str) -> crate::Result<Self> {
        let database: Database = url.parse()?;
        let connection = database.connect().await?;
        match SCHEMA.version(&database, &connection).await? {
            0 => Err(crate::Error::Invalid(format!(
                "{database} holds no collected logs; fill it with `sealwire audit collect`"
            ))),
            _ => Ok(Self::of(database)),
        }
    }

    fn of(database: Database) -> Self {
        Self(Arc::new(Connections { database, idle: Mutex::default(), runtime: Handle::current() }))
    }

    /// Runs `work` as one transaction, and blocks. It must return no row or statement: dropping those
    /// is what takes a prepared statement out of the session.
    pub(super) fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T, LogError> {
        let Connections { database, idle, runtime } = &*self.0;
        let open = std::iter::from_fn(|| idle.lock().pop()).find(|client| !client.is_closed());
        let result = runtime.block_on(async {
            let mut connection = match open {
                Some(connection) => connection,
                None => database.connect().await?,
            };
            let begin =
                connection.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
            let mut transaction = begin.start().await?;
            transaction.batch_execute(&format!("{SETTINGS}; SELECT {DURABLE}")).await?;
            let output = work(&mut transaction).await?;
            transaction.commit().await?;
            idle.lock().push(connection);
            Ok(output)
        });
        result.map_err(|fault| match fault {
            Fault::Client(error) => database.error(&error),
            Fault::Log(error) => error,
        })
    }
}

/// Without its password.
impl std::fmt::Display for Collection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.database.fmt(f)
    }
}
