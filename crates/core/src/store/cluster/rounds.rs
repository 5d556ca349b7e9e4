//! The one thread that talks to the database. In each round it catches up, and then, if there is
//! anything to write, gives out the turns and commits.

use std::mem::take;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::bodies::Bodies;
use super::confirmation::CONFIRMED_FOR;
use super::head::Head;
use super::index::{self, Changes, Entry, Stored};
use super::postgres::{self, News, Session};
use super::queue::{Batch, Job, Turn};
use super::{Cluster, SWEEP_EVERY, in_cluster};
use crate::store::row::{Kind, Version, Write};
use crate::store::{ClusterError, Loss, StoreError};
use crate::sys;

type Result<T> = std::result::Result<T, ClusterError>;

const POLL_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A database that is there and is refused may have to be read whole each time.
const REREAD_AFTER: Duration = Duration::from_secs(2);

struct Rounds {
    cluster: Arc<Cluster>,
    doubt: Option<Doubt>,
    /// When deleted rows were last forgotten, and the generation of that moment.
    swept: (Instant, i64),
}

/// A commit whose answer never came.
struct Doubt {
    /// How many this host has made, if it went through.
    commits: u64,
    /// So many of the first jobs in the queue were in it.
    jobs: usize,
    /// The new rows of conditional jobs. Their callers did not go ahead, so these are taken back.
    claims: Vec<Vec<Version>>,
}

pub fn start(cluster: Arc<Cluster>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        let rounds = Rounds { cluster: cluster.clone(), doubt: None, swept: (Instant::now(), -1) };
        let ended = postgres::run(rounds.run().map(Ok));
        cluster.bodies.lock().take();
        let mut queue = cluster.queue.lock();
        (queue.failure, queue.is_closed) = (ended.err().or(queue.failure.take()), true);
        queue.abandon();
        sys::wipe_stack();
    })
}

impl Rounds {
    async fn run(mut self) {
        loop {
            let mut last_round = None;
            let Err(error) = self.serve(&mut last_round).await else { return };
            // A connection that was cut is made again at once, and its waiters need not know.
            let was_cut = matches!(error, ClusterError::Away(_))
                && last_round.is_some_and(|at: Instant| at.elapsed() < CONFIRMED_FOR);
            if was_cut {
                continue;
            }
            let pause =
                if matches!(error, ClusterError::Away(_)) { RETRY_AFTER } else { REREAD_AFTER };
            if !self.fail(error) {
                return;
            }
            let closing = async {
                while !self.cluster.queue.lock().is_closed {
                    self.cluster.bell.notified().await;
                }
            };
            let _ = tokio::time::timeout(pause, closing).await;
        }
    }

    /// Returns whether to try again.
    fn fail(&self, error: ClusterError) -> bool {
        let (cluster, mut queue) = (&self.cluster, self.cluster.queue.lock());
        if !matches!(error, ClusterError::Away(_)) {
            cluster.confirmation.end();
        }
        let kind = std::mem::discriminant;
        let is_news = queue.failure.as_ref().is_none_or(|old| kind(old) != kind(&error));
        let is_final = queue.is_closed || error == ClusterError::Replaced;
        queue.failure = Some(error.clone());
        queue.abandon();
        drop(queue);
        if is_news && cluster.is_serving() {
            tracing::error!("calls are refused: {error}");
            cluster.ring();
        }
        !is_final
    }

    /// Works on one connection, until that fails or the cluster is closed.
    async fn serve(&mut self, last_round: &mut Option<Instant>) -> Result<()> {
        let cluster = self.cluster.clone();
        let session = Session::open(&cluster.address).await?;
        *cluster.bodies.lock() = Some(Bodies::open(&cluster.address).await?);
        // There may be much to read, which must not keep other hosts waiting.
        self.catch_up(&session, false).await?;
        cluster.presence.lock().begin_to_listen();
        loop {
            let is_closed = cluster.queue.lock().is_closed;
            cluster.tend_hosts();
            cluster.tend_leases();
            self.round(&session).await?;
            *last_round = Some(Instant::now());
            if cluster.queue.lock().failure.take().is_some() && cluster.is_serving() {
                tracing::info!("the cluster's database is back");
            }
            if is_closed {
                return Ok(());
            }
            self.tend_bodies().await?;
            let _ = tokio::time::timeout(POLL_EVERY, cluster.bell.notified()).await;
        }
    }

    async fn round(&mut self, session: &Session) -> Result<()> {
        let cluster = self.cluster.clone();
        let (readers, locks) = {
            let queue = cluster.queue.lock();
            let has_work = !(queue.jobs.is_empty() && queue.turns.is_empty());
            (queue.readers.len(), has_work || self.doubt.is_some())
        };
        self.catch_up(session, locks).await?;
        cluster.queue.lock().readers.drain(..readers).for_each(|done| done.send(()).unwrap_or(()));
        if !locks {
            return Ok(());
        }
        self.settle_doubt();
        let (turn, mut all_ended) = mpsc::channel(1);
        let turns = take(&mut cluster.queue.lock().turns);
        turns.into_iter().for_each(|waiter| drop(waiter.send(Turn(turn.clone()))));
        drop(turn);
        all_ended.recv().await;
        self.commit(session).await
    }

    async fn catch_up(&self, session: &Session, locks: bool) -> Result<()> {
        let (cluster, began) = (&self.cluster, sys::uptime());
        let known =
            Some(&*cluster.index.lock()).filter(|it| it.is_read).map(|it| it.head.generation);
        let news = session.read(known, locks).await?;
        let is_pending = news.pending.is_some();
        if sys::uptime() - began < CONFIRMED_FOR || known.is_none() {
            cluster.clock.set_database_time(news.time);
        }
        let (changes, head) = match self.verify(news, known.is_none()) {
            // The labels of deleted rows are forgotten after a while.
            Err(ClusterError::Lost(Loss::ClusterDamaged)) if known.is_some() => {
                self.verify(session.read(None, false).await?, true)?
            }
            verified => verified?,
        };
        let followed = changes.iter().filter(|((kind, _), _)| kind.is_followed());
        self.show(followed.map(|((kind, id), entry)| index::write(*kind, id, entry.as_ref())))?;
        self.apply(changes, head);
        if is_pending {
            session.connection.set_pending(None).await?;
        }
        cluster.confirmation.note_newest(cluster.version(Kind::Vault, &[]), began);
        Ok(())
    }

    fn verify(&self, news: News, is_whole: bool) -> Result<(Changes, Head)> {
        let Cluster { sealer, index, .. } = &*self.cluster;
        let head =
            Head::open(&news.seal, sealer).ok_or(ClusterError::Lost(Loss::ClusterDamaged))?;
        let (found, index) = (index::open(news.rows, sealer)?, index.lock());
        if !head.follows(&index.head) {
            return Err(ClusterError::Lost(Loss::ClusterOlder));
        }
        if index.is_read && head.epoch != index.head.epoch {
            return Err(ClusterError::Replaced);
        }
        Ok((index.compare(found, is_whole, &head, sealer)?, head))
    }

    /// With the lock, a commit that was in doubt has gone through or never will.
    fn settle_doubt(&mut self) {
        let (cluster, doubt) = (&self.cluster, self.doubt.take());
        let made = cluster.index.lock().head.commits_of(&cluster.host);
        let Some(Doubt { jobs, claims, .. }) = doubt.filter(|it| made >= it.commits) else {
            return;
        };
        let mut queue = cluster.queue.lock();
        queue.jobs.drain(..jobs);
        for expected in claims {
            let writes = expected.iter().map(|it| cluster.sealer.delete(it.kind, &it.id)).collect();
            queue.jobs.insert(0, Job { expected, writes, done: None });
        }
    }

    /// Stores the jobs that are queued now, and ends the transaction.
    async fn commit(&mut self, session: &Session) -> Result<()> {
        let cluster = self.cluster.clone();
        let Batch { writes, accepted, claims } = cluster.queue.lock().batch(&cluster.index.lock());
        let changes: Changes =
            writes.iter().map(|(key, write)| (key.clone(), Entry::of(write))).collect();
        let head = {
            let index = cluster.index.lock();
            index.head.next(cluster.host, index.digest_after(&changes, &cluster.sealer))
        };
        let rows = Vec::from_iter(writes.values().map(|write| Stored::of(write, &cluster.sealer)));
        let written = match rows.is_empty() {
            true => session.connection.commit().await,
            false => {
                session.write(&rows, (head.generation, &head.seal(&cluster.sealer)), true).await
            }
        };
        if let Err(error) = written {
            // What was decided in a turn is void, so these callers fail even if we reconnect.
            let mut queue = cluster.queue.lock();
            let kept =
                Vec::from_iter(queue.jobs.drain(..accepted.len()).filter_map(Job::abandoned));
            let commits = head.commits_of(&cluster.host);
            self.doubt = Some(Doubt { commits, jobs: kept.len(), claims });
            queue.jobs.splice(..0, kept);
            return Err(error);
        }
        let conditional = {
            let queue = cluster.queue.lock();
            let jobs =
                queue.jobs.iter().zip(&accepted).filter(|(job, ok)| **ok && job.is_conditional());
            let own = jobs.flat_map(|(job, _)| &job.writes).filter(|it| it.kind.is_followed());
            Vec::from_iter(own.filter_map(|it| writes.get(&(it.kind, it.id.clone())).cloned()))
        };
        let shown = self.show(conditional.into_iter());
        if !rows.is_empty() {
            self.apply(changes, head);
        }
        let jobs = Vec::from_iter(cluster.queue.lock().jobs.drain(..accepted.len()));
        for (job, is_accepted) in jobs.into_iter().zip(accepted) {
            let outcome = if is_accepted { Ok(()) } else { Err(StoreError::Conflict) };
            let _ = job.done.map(|done| done.send(outcome));
        }
        shown
    }

    fn apply(&self, changes: Changes, head: Head) {
        let is_news = |(kind, _): &(Kind, _)| {
            matches!(kind, Kind::Vault | Kind::Definitions | Kind::ApprovalRequest | Kind::Handover)
        };
        let rings = changes.keys().any(is_news);
        self.cluster.index.lock().apply(changes, head);
        if rings {
            self.cluster.ring();
        }
    }

    /// Memory comes before the index, so whoever finds a row's version has its effect too.
    fn show(&self, writes: impl Iterator<Item = Write>) -> Result<()> {
        let Cluster { follower, index, queue, .. } = &*self.cluster;
        let Some((follower, has_earlier)) = &mut *follower.lock() else { return Ok(()) };
        let earlier = if *has_earlier { Vec::new() } else { index.lock().all_followed() };
        for write in earlier.into_iter().chain(writes) {
            // Such as a token that this host has revoked while the database was away.
            if write.row.is_none() || !queue.lock().deletes(write.kind, &write.id) {
                follower(&write).map_err(in_cluster)?;
            }
        }
        *has_earlier = true;
        Ok(())
    }

    async fn tend_bodies(&mut self) -> Result<()> {
        let cluster = &self.cluster;
        let bodies = cluster.bodies.lock().clone().filter(|it| !it.is_closed());
        let Some(bodies) = bodies else {
            return Bodies::open(&cluster.address)
                .await
                .map(|new| *cluster.bodies.lock() = Some(new));
        };
        if self.swept.0.elapsed() > SWEEP_EVERY {
            bodies.forget_deleted(self.swept.1);
            self.swept = (Instant::now(), cluster.index.lock().head.generation);
        }
        Ok(())
    }
}
