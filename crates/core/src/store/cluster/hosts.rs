//! Which hosts there are, which of them serve, and which vault each has in force.
//!
//! A daemon rewrites its row every two seconds. Whoever has listened for ten seconds and heard
//! nothing of it removes that row, so this takes no clock that hosts must agree on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::confirmation::CONFIRMED_FOR;
use super::queue::Job;
use super::{Cluster, block_on};
use crate::model::{HostId, Id, RunId};
use crate::store::StoreError;
use crate::store::row::{Kind, Version, Write};
use crate::sys;

const BEAT_EVERY: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HostInfo {
    pub id: HostId,
    pub name: String,
    pub version: String,
    /// A digest of the one that it last served, if it has served.
    pub manifest: Option<String>,
    #[serde(default)]
    pub is_serving: bool,
}

#[derive(Default)]
pub struct Presence {
    /// Set while this is a daemon that serves calls.
    info: Option<HostInfo>,
    /// When it last said so, and which revision of the vault it had in force.
    beat: Option<(Instant, u64)>,
    /// Each other daemon's row, and since when it has been so.
    heard: HashMap<RunId, (Version, Instant)>,
    looked: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
struct Beat {
    host: HostId,
    vault: u64,
    at: Timestamp,
}

impl Presence {
    /// Others may have been cut off for as long as we were.
    pub fn begin_to_listen(&mut self) {
        self.heard.clear();
    }
}

impl Cluster {
    /// The row that says that this host is a member.
    pub fn host_row(&self) -> Write {
        self.sealer.put(Kind::Host, &self.host.0, Timestamp::MAX, &self.info(None))
    }

    /// Makes this a daemon that others wait for. It asks nothing of the database yet.
    pub fn announce(&self, manifest: String) {
        let mut presence = self.presence.lock();
        if presence.info.as_ref().is_none_or(|info| info.manifest.as_ref() != Some(&manifest)) {
            (presence.info, presence.beat) = (Some(self.info(Some(manifest))), None);
            self.bell.notify_one();
        }
    }

    pub fn is_serving(&self) -> bool {
        self.presence.lock().info.is_some()
    }

    /// Returns once each other daemon has this revision in force or refuses calls. This blocks.
    pub fn wait_for_others(self: &Arc<Self>, revision: u64) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
        let is_behind = |(run, beat, _): &(_, Beat, _)| *run != self.run && beat.vault < revision;
        while began.elapsed() < CONFIRMED_FOR && self.beats().iter().any(is_behind) {
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
            let _ = block_on(self.refresh());
        }
    }

    pub fn is_running(&self, run: RunId) -> bool {
        run == self.run || self.version(Kind::Run, &run.0).exists()
    }

    pub fn is_host_running(&self, host: HostId) -> bool {
        self.beats().iter().any(|(_, beat, _)| beat.host == host)
    }

    pub fn hosts(&self) -> Result<Vec<HostInfo>, StoreError> {
        let (beats, since, mut all) = (self.beats(), self.clock.now() - SILENCE, Vec::new());
        for id in self.ids(Kind::Host) {
            all.extend(self.read::<HostInfo>(Kind::Host, &id)?.0.map(|info| {
                let is_serving = beats.iter().any(|(_, it, _)| it.host == info.id && it.at > since);
                HostInfo { is_serving, ..info }
            }));
        }
        all.sort_by(|one, other| (&one.name, one.id).cmp(&(&other.name, other.id)));
        Ok(all)
    }

    /// For each round.
    pub(super) fn tend_hosts(&self) {
        let presence = &mut *self.presence.lock();
        let Some(info) = &presence.info else { return };
        let revision = self.confirmation.revision();
        let is_fresh = |(at, said): (Instant, u64)| at.elapsed() < BEAT_EVERY && said == revision;
        let is_listed = self.version(Kind::Run, &self.run.0).exists();
        let mut jobs = Vec::new();
        if !(is_listed && presence.beat.is_some_and(is_fresh)) {
            let beat = Beat { host: self.host, vault: revision, at: self.clock.now() };
            let mut writes = vec![self.sealer.put(Kind::Run, &self.run.0, Timestamp::MAX, &beat)];
            if self.read(Kind::Host, &self.host.0).is_ok_and(|(it, _)| it.as_ref() != Some(info)) {
                writes.push(self.sealer.put(Kind::Host, &self.host.0, Timestamp::MAX, info));
            }
            jobs.push(Job {
                expected: vec![self.version(Kind::Run, &self.run.0)],
                writes,
                done: None,
            });
            presence.beat = Some((Instant::now(), revision));
        }
        let is_first = presence.looked.is_none();
        if presence.looked.is_none_or(|at| at.elapsed() > BEAT_EVERY / 2) {
            let earlier = std::mem::take(&mut presence.heard);
            for (run, beat, version) in self.beats().into_iter().filter(|it| it.0 != self.run) {
                let known = earlier.get(&run).filter(|(then, _)| *then == version);
                let since = known.map_or_else(Instant::now, |(_, since)| *since);
                presence.heard.insert(run, (version.clone(), since));
                // This host's last daemon has ended, or it would have the installation's lock.
                if since.elapsed() > SILENCE || is_first && beat.host == self.host {
                    jobs.push(Job {
                        expected: vec![version],
                        writes: self.deletions(run),
                        done: None,
                    });
                }
            }
            presence.looked = Some(Instant::now());
        }
        self.queue.lock().jobs.extend(jobs);
    }

    /// Tells the others that this daemon stops.
    pub(super) fn withdraw(&self) {
        if self.presence.lock().info.take().is_some() {
            let job = Job { expected: Vec::new(), writes: self.deletions(self.run), done: None };
            self.queue.lock().add(job);
        }
    }

    pub(super) fn ring(&self) {
        self.listeners.lock().iter().for_each(|bell| bell.notify_one());
    }

    fn info(&self, manifest: Option<String>) -> HostInfo {
        let (name, version) = (sys::process::host_name(), env!("CARGO_PKG_VERSION").to_owned());
        HostInfo { id: self.host, name, version, manifest, is_serving: false }
    }

    fn beats(&self) -> Vec<(RunId, Beat, Version)> {
        let read = |id: Vec<u8>| {
            let (beat, version) = self.read(Kind::Run, &id).ok()?;
            Some((Id(id.try_into().ok()?), beat?, version))
        };
        self.ids(Kind::Run).into_iter().filter_map(read).collect()
    }

    /// Of the rows that end with a daemon.
    fn deletions(&self, run: RunId) -> Vec<Write> {
        [Kind::Run, Kind::Definitions, Kind::Unsettled]
            .map(|it| self.sealer.delete(it, &run.0))
            .into()
    }
}
