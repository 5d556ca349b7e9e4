//! The connection to PostgreSQL: the schema, and every statement.

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::TryStreamExt;
use futures_util::future::{OptionFuture, join};
use futures_util::stream::FuturesOrdered;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::Address;
use super::index::{Name, Stored};
use crate::store::row::NONCE;
use crate::store::{ClusterError, Loss};

type Result<T> = std::result::Result<T, ClusterError>;

/// The step at each position takes the schema from that version to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE enigmagent.head (
        one boolean PRIMARY KEY DEFAULT true CHECK (one),
        version integer NOT NULL,
        -- Names the vault whose `create` or `leave` has yet to finish. Nobody can join meanwhile.
        pending bytea,
        seal bytea NOT NULL
    );
    INSERT INTO enigmagent.head (version, seal) VALUES (0, '');
    CREATE TABLE enigmagent.rows (
        name bytea PRIMARY KEY,
        generation bigint NOT NULL,
        label bytea NOT NULL,
        body bytea,
        is_followed boolean NOT NULL
    );
    ALTER TABLE enigmagent.rows ALTER body SET STORAGE EXTERNAL;
    CREATE INDEX ON enigmagent.rows (generation);
    CREATE INDEX ON enigmagent.rows (generation) WHERE body IS NULL;
    -- A large body comes here first, and its row then has only the nonce that it begins with.
    CREATE TABLE enigmagent.bodies (
        name bytea, nonce bytea, body bytea NOT NULL, stored timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (name, nonce)
    );
    ALTER TABLE enigmagent.bodies ALTER body SET STORAGE EXTERNAL;
"];

/// The server ends a session that stalls while it has the lock, since every other host waits for
/// that. The table is often small when a plan is made, and large later.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '1s'; SET lock_timeout = '5s';
    SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET search_path = pg_catalog;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
";
/// The number is `enigmagt` in ASCII. Its waiters are served in order.
const LOCK: &str = "BEGIN; SELECT pg_advisory_xact_lock(7308895159547750260)";
/// One statement, so the head and the rows are of one moment.
const READ: &str = "
    SELECT seal, pending, version, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint
        FROM enigmagent.head
    UNION ALL SELECT label, CASE WHEN is_followed THEN body END, NULL, NULL
        FROM enigmagent.rows WHERE generation > $1
";
const WRITE: &str = "
    WITH sealed AS (UPDATE enigmagent.head SET seal = $1),
    replaced AS (DELETE FROM enigmagent.bodies USING enigmagent.rows WHERE rows.name = ANY($3)
        AND (bodies.name, nonce) = (rows.name, rows.body))
    INSERT INTO enigmagent.rows (generation, name, label, body, is_followed)
        SELECT $2, * FROM unnest($3::bytea[], $4::bytea[], $5::bytea[], $6::boolean[])
    ON CONFLICT (name) DO UPDATE
        SET generation = excluded.generation, label = excluded.label, body = excluded.body
";

/// For each exchange with the server, besides a second for each so many bytes.
const PATIENCE: Duration = Duration::from_secs(2);
const BYTES_A_SECOND: usize = 1 << 20;
/// For a step of work that can be large, once it has begun.
const LONG_PATIENCE: Duration = Duration::from_secs(30);

/// It is closed when it is dropped, and a transaction is then rolled back.
pub struct Connection {
    client: Client,
    task: AbortOnDropHandle<()>,
}

/// A connection to a cluster whose schema is this version's.
pub struct Session {
    pub connection: Connection,
    read: Statement,
    write: Statement,
}

pub struct News {
    pub seal: Vec<u8>,
    pub pending: Option<Vec<u8>>,
    /// By the server's clock, in microseconds.
    pub time: i64,
    /// Labels, each with its body if that is followed.
    pub rows: Vec<(Vec<u8>, Option<Bytes>)>,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Self> {
        let tls = MakeRustlsConnect::new((*address.tls()).clone());
        // All servers are tried at once, so that a silent one delays the next only once. The first
        // in the URL that takes writes is used, so that every host ends up at the same.
        let attempt = |mut config: Config| {
            let (tls, hosts) = (tls.clone(), config.get_hosts().len() as u32);
            async move { within(PATIENCE * hosts, config.connect_timeout(PATIENCE).connect(tls)).await }
        };
        let mut attempts = FuturesOrdered::from_iter(address.configs()?.into_iter().map(attempt));
        let (client, driver) = loop {
            match attempts.next().await.expect("a URL names a server") {
                Err(_) if !attempts.is_empty() => {}
                outcome => break outcome?,
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) }));
        let connection = Self { client, task };
        connection.execute(SETTINGS).await.map(|()| connection)
    }

    /// For work that may take a while.
    pub async fn lock(&self) -> Result<()> {
        self.execute(LOCK).await?;
        self.allow_pause(LONG_PATIENCE).await
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    pub fn close(&self) {
        self.task.abort();
    }

    pub async fn commit(&self) -> Result<()> {
        self.execute("COMMIT").await
    }

    /// In microseconds.
    pub async fn time(&self) -> Result<i64> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint";
        Ok(within(PATIENCE, self.client.query_one(sql, &[])).await?.try_get(0)?)
    }

    /// Zero if there are no tables.
    pub async fn version(&self) -> Result<usize> {
        let exists = "SELECT WHERE to_regclass('enigmagent.head') IS NOT NULL";
        if within(PATIENCE, self.client.query_typed(exists, &[])).await?.is_empty() {
            return Ok(0);
        }
        let sql = "SELECT version FROM enigmagent.head";
        let rows = within(PATIENCE, self.client.query_typed(sql, &[])).await?;
        let version = rows.first().map(|row| row.try_get(0)).transpose()?;
        check_version(version.unwrap_or(0))
    }

    /// Makes the schema, or brings it up to date. The caller has the lock.
    pub async fn migrate(&self) -> Result<()> {
        let from = self.version().await?;
        // Someone may have made it for a user who cannot.
        let absent = "SELECT WHERE to_regnamespace('enigmagent') IS NULL";
        if !within(PATIENCE, self.client.query_typed(absent, &[])).await?.is_empty() {
            self.execute("CREATE SCHEMA enigmagent").await?;
        }
        for (step, version) in MIGRATIONS[from..].iter().zip(from + 1..) {
            let sql = format!("{step}; UPDATE enigmagent.head SET version = {version}");
            within(LONG_PATIENCE, self.client.batch_execute(&sql)).await?;
        }
        Ok(())
    }

    pub async fn drop_tables(&self) -> Result<()> {
        self.execute("DROP TABLE IF EXISTS enigmagent.head, enigmagent.rows, enigmagent.bodies")
            .await
    }

    /// Is `None` if there are no tables, too.
    pub async fn head(&self) -> Result<Option<(Vec<u8>, Option<Vec<u8>>)>> {
        if self.version().await? == 0 {
            return Ok(None);
        }
        let sql = "SELECT seal, pending FROM enigmagent.head";
        let rows = within(PATIENCE, self.client.query_typed(sql, &[])).await?;
        rows.first().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).transpose()
    }

    pub async fn set_pending(&self, vault: Option<&[u8]>) -> Result<()> {
        let sql = "UPDATE enigmagent.head SET pending = $1";
        within(PATIENCE, self.client.query_typed(sql, &[(&vault, Type::BYTEA)])).await.map(drop)
    }

    /// A row's label and body.
    pub async fn row(&self, name: Name, size: usize) -> Result<Option<(Vec<u8>, Option<Bytes>)>> {
        let sql = "SELECT label, coalesce(bodies.body, rows.body) FROM enigmagent.rows
            LEFT JOIN enigmagent.bodies ON (bodies.name, nonce) = (rows.name, rows.body)
            WHERE rows.name = $1";
        let name = &name[..];
        let rows =
            within(patience(size), self.client.query_typed(sql, &[(&name, Type::BYTEA)])).await?;
        rows.first().map(label_and_body).transpose()
    }

    pub async fn put_body(&self, name: Name, body: &[u8]) -> Result<()> {
        let sql = "INSERT INTO enigmagent.bodies (name, nonce, body) VALUES ($1, $2, $3)";
        let values = [&name[..], &body[..NONCE], body];
        let values = values.each_ref().map(|it| (it as _, Type::BYTEA));
        within(patience(body.len()), self.client.query_typed(sql, &values)).await.map(drop)
    }

    /// Forgets the rows that were deleted up to this generation, and the bodies that no row has.
    /// A host that is cut off may write a body's row until that has expired.
    pub async fn forget_deleted(&self, generation: i64) -> Result<()> {
        let sql = "WITH unused AS (
                DELETE FROM enigmagent.bodies WHERE stored < now() - interval '25 hours' AND NOT EXISTS (
                    SELECT FROM enigmagent.rows WHERE (name, rows.body) = (bodies.name, nonce)))
            DELETE FROM enigmagent.rows WHERE body IS NULL AND name IN (
                SELECT name FROM enigmagent.rows WHERE body IS NULL AND generation <= $1
                LIMIT 20000 FOR UPDATE SKIP LOCKED)";
        within(LONG_PATIENCE, self.client.query_typed(sql, &[(&generation, Type::INT8)]))
            .await
            .map(drop)
    }

    async fn allow_pause(&self, length: Duration) -> Result<()> {
        self.execute(&format!(
            "SET LOCAL idle_in_transaction_session_timeout = {}",
            length.as_millis()
        ))
        .await
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        within(PATIENCE, self.client.batch_execute(sql)).await
    }
}

impl Session {
    pub async fn open(address: &Address) -> Result<Self> {
        let connection = Connection::open(address).await?;
        match connection.version().await? {
            0 => return Err(ClusterError::Lost(Loss::ClusterMissing)),
            version if version < MIGRATIONS.len() => {
                connection.lock().await?;
                connection.migrate().await?;
                connection.commit().await?;
            }
            _ => {}
        }
        Self::prepare(connection).await
    }

    pub async fn prepare(connection: Connection) -> Result<Self> {
        let read = within(PATIENCE, connection.client.prepare(READ)).await?;
        let write = within(PATIENCE, connection.client.prepare(WRITE)).await?;
        Ok(Self { connection, read, write })
    }

    /// The head, and the rows that were written after a generation, or else all. If it `locks`, it
    /// begins a transaction first, in the same round trip.
    pub async fn read(&self, after: Option<i64>, locks: bool) -> Result<News> {
        let client = &self.connection.client;
        let asking = async {
            let locking = OptionFuture::from(locks.then(|| client.batch_execute(LOCK)));
            let (locked, found) =
                join(locking, client.query_raw(&self.read, [after.unwrap_or(-1)])).await;
            locked.transpose().and(found)
        };
        let mut found = pin!(within(PATIENCE, asking).await?);
        let (mut head, mut rows) = (None, Vec::new());
        // A host that has been away may have any number to read.
        while let Some(row) = within(LONG_PATIENCE, found.try_next()).await? {
            match row.try_get::<_, Option<i32>>(2)?.map(check_version).transpose()? {
                Some(_) => head = Some((row.try_get(0)?, row.try_get(1)?, row.try_get(3)?)),
                None => rows.push(label_and_body(&row)?),
            }
        }
        let (seal, pending, time) = head.ok_or(ClusterError::Lost(Loss::ClusterMissing))?;
        Ok(News { seal, pending, time, rows })
    }

    /// If it `commits`, that is in the same round trip.
    pub async fn write(
        &self,
        rows: &[Stored],
        (generation, seal): (i64, &[u8]),
        commits: bool,
    ) -> Result<()> {
        let client = &self.connection.client;
        let names = Vec::from_iter(rows.iter().map(|row| &row.name[..]));
        let labels = Vec::from_iter(rows.iter().map(|row| &row.label[..]));
        let bodies = Vec::from_iter(rows.iter().map(|row| row.body.as_deref()));
        let followed = Vec::from_iter(rows.iter().map(|row| row.is_followed));
        let size = bodies.iter().flatten().chain(&labels).map(|it| it.len()).sum();
        // The server counts the time in which it receives a statement as idle.
        if size > BYTES_A_SECOND / 4 {
            self.connection.allow_pause(patience(size)).await?;
        }
        let writing = async {
            let committing = OptionFuture::from(commits.then(|| client.batch_execute("COMMIT")));
            let (written, committed) = join(
                client.execute(
                    &self.write,
                    &[&seal, &generation, &names, &labels, &bodies, &followed],
                ),
                committing,
            )
            .await;
            written.and(committed.transpose())
        };
        within(patience(size), writing).await.map(drop)
    }
}

/// Does `work` on this thread, with a runtime of its own.
pub fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime: Runtime = (tokio::runtime::Builder::new_current_thread().enable_all().build())
        .map_err(|error| ClusterError::Away(error.to_string()))?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not keep anyone waiting.
    runtime.shutdown_background();
    result
}

fn label_and_body(row: &tokio_postgres::Row) -> Result<(Vec<u8>, Option<Bytes>)> {
    Ok((row.try_get(0)?, row.try_get::<_, Option<Vec<u8>>>(1)?.map(Bytes::from)))
}

fn check_version(version: i32) -> Result<usize> {
    usize::try_from(version).ok().filter(|it| *it <= MIGRATIONS.len()).ok_or(ClusterError::Newer)
}

fn patience(bytes: usize) -> Duration {
    PATIENCE + Duration::from_secs((bytes / BYTES_A_SECOND) as u64)
}

async fn within<T>(
    patience: Duration,
    exchange: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let late =
        |_| ClusterError::Away(format!("it has not answered for {} seconds", patience.as_secs()));
    Ok(tokio::time::timeout(patience, exchange).await.map_err(late)??)
}

impl From<tokio_postgres::Error> for ClusterError {
    fn from(error: tokio_postgres::Error) -> Self {
        let text = match (error.as_db_error(), error.source()) {
            (Some(own), _) if *own.code() == SqlState::UNDEFINED_TABLE => {
                return Self::Lost(Loss::ClusterMissing);
            }
            (Some(own), _) => own.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        // It is the server's text, and goes to a log or a terminal.
        Self::Away(text.chars().filter(|it| !it.is_control()).take(300).collect())
    }
}
