//! A connection that comes back by itself, for callers that block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::Row;

use super::Database;
use super::client::Client;
use super::statement::{Parameters, Statement};
use crate::error::{At, LogError, Result};
use crate::tuning::DESCRIPTOR_WAIT;

/// How long a statement is tried again after its first failure. A restart of the server fits in it.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A connection is given up if an answer takes this long or a lease, whichever is more, and a second
/// more for each `SLOW_BYTES`.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const SLOW_BYTES: usize = 4 << 20;

/// Why a lease is no longer held, once that is so.
pub(super) type Loss = watch::Receiver<Option<LogError>>;

/// The thread that drives one storage's connections. Callers may be inside any runtime, or none.
pub(super) struct Driver {
    pub database: Database,
    /// Marks its transactions, so that a successor can end them.
    pub id: i32,
    /// That of the lease that it holds. It ends every wait, so that the writer hears of it at once.
    pub loss: Mutex<Option<Loss>>,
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
            id: rand::random_range(1..i32::MAX),
            loss: Mutex::default(),
            runtime: Some(runtime.at("the database's thread".as_ref())?),
            has_connected: AtomicBool::new(false),
        }))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.runtime.as_ref().expect("it is there until the drop").spawn(work)
    }

    /// Never returns unless a lease is lost.
    async fn lost(&self) -> LogError {
        let loss = self.loss.lock().clone();
        if let Some(mut loss) = loss
            && let Ok(cause) = loss.wait_for(Option::is_some).await
        {
            return cause.clone().expect("it was waited for");
        }
        std::future::pending().await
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
    /// The advisory lock that each direct connection takes.
    presence: Option<i64>,
    client: Mutex<Option<Arc<Client>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(driver: Arc<Driver>, presence: Option<i64>) -> Arc<Self> {
        Arc::new(Self {
            driver,
            presence,
            client: Mutex::default(),
            connecting: Default::default(),
        })
    }

    pub fn database(&self) -> &Database {
        &self.driver.database
    }

    pub fn open_client(&self) -> Option<Arc<Client>> {
        self.client.lock().clone().filter(|client| !client.connection.is_closed())
    }

    /// The present connection, or a new one.
    pub async fn client(&self) -> Result<Arc<Client>> {
        let _connecting = self.connecting.lock().await;
        if let Some(client) = self.open_client() {
            return Ok(client);
        }
        let database = self.database();
        let setup = Client::new(database.connect().await?, self.driver.id, self.presence);
        let client = timeout(self.answer_time(0), setup).await.map_err(|_| database.silence())?;
        let client = Arc::new(client.map_err(|error| database.error(&error))?);
        self.driver.has_connected.store(true, Ordering::Relaxed);
        *self.client.lock() = Some(client.clone());
        Ok(client)
    }

    fn answer_time(&self, bytes: usize) -> Duration {
        ANSWER_TIME.max(self.database().lease) + Duration::from_secs((bytes / SLOW_BYTES) as u64)
    }

    /// Ends the connection if `work` shows that another might do better.
    async fn watch<T>(
        &self,
        client: &Client,
        bytes: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = timeout(self.answer_time(bytes), work).await;
        let result = result.unwrap_or_else(|_| Err(self.database().silence()));
        if result.as_ref().is_err_and(LogError::is_passing) {
            client.connection.close().await;
        }
        result
    }

    /// Tries once.
    pub async fn try_query(&self, statement: &Statement) -> Result<Vec<Row>> {
        let client = self.client().await?;
        let query =
            async { client.query(statement).await.map_err(|it| self.database().error(&it)) };
        self.watch(&client, 0, query).await
    }

    /// Blocks until there is an answer. A statement whose answer was lost runs again, so that must
    /// do no harm.
    pub fn query(self: &Arc<Self>, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        self.commit(0, vec![Statement { sql, parameters }])
    }

    /// Like `query`, for a transaction that may move about so many bytes. See [`Client::commit`].
    pub fn commit(self: &Arc<Self>, bytes: usize, statements: Vec<Statement>) -> Result<Vec<Row>> {
        let statements = Arc::new(statements);
        self.run(bytes, move |driver, client| {
            let statements = statements.clone();
            async move { client.commit(&statements).await.map_err(|it| driver.database.error(&it)) }
        })
    }

    pub fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self: &Arc<Self>,
        bytes: usize,
        work: impl Fn(Arc<Driver>, Arc<Client>) -> F + Send + Sync + 'static,
    ) -> Result<T> {
        let session = self.clone();
        let (sender, answer) = mpsc::sync_channel(1);
        self.driver.spawn(async move {
            let result = tokio::select! {
                biased;
                cause = session.driver.lost() => {
                    // It may be left within a transaction.
                    if let Some(client) = session.open_client() {
                        client.connection.close().await;
                    }
                    Err(cause)
                }
                result = session.retry(bytes, work) => result,
            };
            drop(sender.send(result));
        });
        answer.recv().unwrap_or(Err(LogError::Closed))
    }

    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        bytes: usize,
        work: impl Fn(Arc<Driver>, Arc<Client>) -> F,
    ) -> Result<T> {
        let mut failing_since = None;
        loop {
            let attempt = async {
                let client = self.client().await?;
                self.watch(&client, bytes, work(self.driver.clone(), client.clone())).await
            };
            match attempt.await {
                Err(error) if self.is_worth_retrying(&error, &mut failing_since) => {}
                result => return result,
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn is_worth_retrying(&self, error: &LogError, failing_since: &mut Option<Instant>) -> bool {
        let first_failure = || {
            tracing::warn!(%error, "trying the database again");
            Instant::now()
        };
        let patience = match error {
            // The writer's commit can be put off, and a lookup cannot.
            LogError::NoDescriptors if self.presence.is_none() => DESCRIPTOR_WAIT,
            _ if error.is_passing() => RETRY_TIMEOUT,
            _ => return false,
        };
        self.driver.has_connected.load(Ordering::Relaxed)
            && failing_since.get_or_insert_with(first_failure).elapsed() < patience
    }
}
