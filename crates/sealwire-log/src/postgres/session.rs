//! A connection that comes back by itself, for callers that block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::{sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::Database;
use crate::error::{At, LogError, Result};

/// How long a statement is tried again after its first failure. A restart of the server fits in it.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A connection is given up if an answer takes this long or a lease, whichever is more, and a second
/// more for each `SLOW_BYTES`.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const SLOW_BYTES: usize = 4 << 20;

/// Planning for each execution would copy the parameters, and a plan that was made for an empty
/// table would go on reading all of it. After a bitmap scan, whole payloads would have to be sorted.
const SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET jit = off";

pub(super) type Parameters = Vec<Box<dyn ToSql + Send + Sync>>;

macro_rules! parameters {
    ($($value:expr),*) => { vec![$(Box::new($value) as _),*] };
}
pub(super) use parameters;

/// The thread that drives one storage's connections. Callers may be inside any runtime, or none.
pub(super) struct Driver {
    pub database: Database,
    /// What `pg_stat_activity` calls these connections.
    pub name: String,
    runtime: Option<Runtime>,
    /// Until then a failure is more likely a wrong URL than an outage, and is reported at once.
    has_connected: AtomicBool,
}

impl Driver {
    pub fn new(database: Database) -> Result<Arc<Self>> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("sealwire-pg").enable_all().build();
        Ok(Arc::new(Self {
            database,
            name: format!("sealwire {:016x}", rand::random::<u64>()),
            runtime: Some(runtime.at("the database's thread".as_ref())?),
            has_connected: AtomicBool::new(false),
        }))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.runtime.as_ref().expect("it is there until the drop").spawn(work)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would panic inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) struct Session {
    pub driver: Arc<Driver>,
    /// Runs on each new connection.
    setup: String,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
}

pub(super) struct Connection {
    pub client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    abort: AbortHandle,
    ended: watch::Receiver<()>,
}

impl Connection {
    pub async fn ended(&self) {
        drop(self.ended.clone().changed().await);
    }

    async fn query(
        &self,
        sql: &'static str,
        parameters: &Parameters,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let prepared = self.statements.lock().get(sql).cloned();
        let statement = match prepared {
            Some(statement) => statement,
            None => {
                let statement = self.client.prepare(sql).await?;
                self.statements.lock().entry(sql).or_insert(statement).clone()
            }
        };
        let parameters: Vec<_> = parameters.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect();
        self.client.query(&statement, &parameters).await
    }
}

impl Session {
    pub fn new(driver: Arc<Driver>, setup: &str) -> Arc<Self> {
        Arc::new(Self {
            driver,
            setup: format!("{SETTINGS}; {setup}"),
            connection: Default::default(),
        })
    }

    pub fn database(&self) -> &Database {
        &self.driver.database
    }

    /// The present connection, or a new one.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.client.is_closed())
        {
            return Ok(connection.clone());
        }
        let database = self.database();
        let (client, task) = database.open(&self.driver.name).await?;
        let abort = task.abort_handle();
        let (alive, ended) = watch::channel(());
        tokio::spawn(async { drop((task.await, alive)) });
        let connection =
            Arc::new(Connection { client, statements: Mutex::default(), abort, ended });
        let set_up = async {
            connection.client.batch_execute(&self.setup).await.map_err(|it| database.error(&it))
        };
        self.watch(&connection, 0, set_up).await?;
        self.driver.has_connected.store(true, Ordering::Relaxed);
        Ok(slot.insert(connection).clone())
    }

    /// Ends the connection if `work` shows that another might do better.
    async fn watch<T>(
        &self,
        connection: &Connection,
        bytes: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = ANSWER_TIME.max(self.database().lease)
            + Duration::from_secs((bytes / SLOW_BYTES) as u64);
        let result = timeout(limit, work).await.unwrap_or_else(|_| Err(self.database().silence()));
        if result.as_ref().is_err_and(LogError::is_passing) {
            connection.abort.abort();
            connection.ended().await;
        }
        result
    }

    /// Tries once.
    pub async fn try_query(&self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        let connection = self.connection().await?;
        let query = async {
            connection.query(sql, &parameters).await.map_err(|it| self.database().error(&it))
        };
        self.watch(&connection, 0, query).await
    }

    /// Blocks until there is an answer. A statement whose answer was lost runs again, so that must
    /// do no harm.
    pub fn query(self: &Arc<Self>, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        self.query_moving(0, sql, parameters)
    }

    /// Like `query`, for a statement that may move about so many bytes.
    pub fn query_moving(
        self: &Arc<Self>,
        bytes: usize,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>> {
        let parameters = Arc::new(parameters);
        self.run(bytes, move |driver, connection| {
            let parameters = parameters.clone();
            async move {
                connection.query(sql, &parameters).await.map_err(|it| driver.database.error(&it))
            }
        })
    }

    pub fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        bytes: usize,
        work: impl Fn(Arc<Driver>, Arc<Connection>) -> F + Send + Sync + 'static,
    ) -> Result<T> {
        let session = self.clone();
        let (sender, answer) = mpsc::sync_channel(1);
        self.driver.spawn(async move {
            let mut failing_since = None;
            let result = loop {
                let attempt = async {
                    let connection = session.connection().await?;
                    session
                        .watch(&connection, bytes, work(session.driver.clone(), connection.clone()))
                        .await
                };
                match attempt.await {
                    Err(error) if session.is_worth_retrying(&error, &mut failing_since) => {}
                    result => break result,
                }
                sleep(RETRY_INTERVAL).await;
            };
            drop(sender.send(result));
        });
        answer.recv().unwrap_or(Err(LogError::Closed))
    }

    fn is_worth_retrying(&self, error: &LogError, failing_since: &mut Option<Instant>) -> bool {
        let first_failure = || {
            tracing::warn!(%error, "trying the database again");
            Instant::now()
        };
        error.is_passing()
            && self.driver.has_connected.load(Ordering::Relaxed)
            && failing_since.get_or_insert_with(first_failure).elapsed() < RETRY_TIMEOUT
    }
}
