//! Runs the log's statements on one connection, each in one round trip.
//!
//! A direct connection keeps its settings and prepared statements in its session. Through a pooler,
//! each statement travels in a transaction that brings its settings along.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Row};

use super::connection::Connection;
use super::statement::Statement;

/// Planning for each execution would copy the parameters, and a plan that was made for an empty
/// table would go on reading all of it. After a bitmap scan, whole payloads would have to be sorted.
const SETTINGS: [&str; 4] = [
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "jit = off",
];
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The class of the advisory locks by which a driver's transactions are found. It spells `seal`.
pub(super) const DRIVER_LOCKS: i32 = i32::from_be_bytes(*b"seal");

pub(super) struct Client {
    pub connection: Connection,
    begin: String,
    prepared: Mutex<HashMap<&'static str, tokio_postgres::Statement>>,
    /// A pooler may give the server away at a commit, even if more has been sent behind it.
    turn: tokio::sync::Mutex<()>,
}

impl Client {
    /// A direct connection holds the advisory lock `presence` for as long as it lasts.
    pub async fn new(
        connection: Connection,
        driver: i32,
        presence: Option<i64>,
    ) -> Result<Self, Error> {
        let settings = |scope| SETTINGS.map(|setting| format!("SET {scope} {setting}")).join("; ");
        let mut begin = BEGIN.to_owned();
        if connection.is_direct {
            let mut setup = format!(
                "{}; SET default_transaction_isolation = 'read committed';
                SELECT pg_try_advisory_lock_shared({DRIVER_LOCKS}, {driver})",
                settings("SESSION")
            );
            setup.extend(presence.map(|lock| format!(", pg_advisory_lock_shared({lock})")));
            connection.batch_execute(&setup).await?;
        } else {
            begin = format!(
                "{BEGIN}; {}; SELECT pg_try_advisory_xact_lock_shared({DRIVER_LOCKS}, {driver})",
                settings("LOCAL")
            );
            // A pooler in statement mode refuses this, and so is found out at once.
            connection.batch_execute(&begin).await?;
            connection.batch_execute("COMMIT").await?;
        }
        Ok(Self { connection, begin, prepared: Mutex::default(), turn: Default::default() })
    }

    /// Runs `statement` as a transaction of its own.
    pub async fn query(&self, statement: &Statement) -> Result<Vec<Row>, Error> {
        if self.connection.is_direct {
            return self.execute(statement).await;
        }
        let _turn = self.turn.lock().await;
        // Each is sent when it is first polled, so they leave together and in this order.
        let (begun, rows, committed) = tokio::join!(
            biased;
            self.connection.batch_execute(&self.begin),
            self.execute(statement),
            self.connection.batch_execute("COMMIT"),
        );
        begun?;
        let rows = rows?;
        committed?;
        Ok(rows)
    }

    /// Commits all of `statements`, and returns the last one's rows. If any has no row, it commits none.
    /// Nothing else may use the connection meanwhile, and dropping the future must close it.
    pub async fn commit(&self, statements: &[Statement]) -> Result<Vec<Row>, Error> {
        if let [statement] = statements {
            return self.query(statement).await;
        }
        self.connection.batch_execute(&self.begin).await?;
        let mut rows = Vec::new();
        for statement in statements {
            match self.execute(statement).await {
                Ok(found) if !found.is_empty() => rows = found,
                refused => {
                    let undone = self.connection.batch_execute("ROLLBACK").await;
                    return refused.and_then(|none| undone.map(|()| none));
                }
            }
        }
        self.connection.batch_execute("COMMIT").await?;
        Ok(rows)
    }

    async fn execute(&self, Statement { sql, parameters }: &Statement) -> Result<Vec<Row>, Error> {
        let values: Vec<_> = parameters.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect();
        let types = || parameters.iter().map(|it| it.sql_type()).collect::<Vec<Type>>();
        if !self.connection.is_direct {
            let typed: Vec<_> = values.into_iter().zip(types()).collect();
            return self.connection.query_typed(sql, &typed).await;
        }
        let known = self.prepared.lock().get(sql).cloned();
        let prepared = match known {
            Some(prepared) => prepared,
            None => {
                let prepared = self.connection.prepare_typed(sql, &types()).await?;
                self.prepared.lock().entry(sql).or_insert(prepared).clone()
            }
        };
        self.connection.query(&prepared, &values).await
    }
}
