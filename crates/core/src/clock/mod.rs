//! The time by which things expire. The system clock can be wrong, so this checks it against the
//! machine's uptime.
//!
//! - A step back is not followed. So nothing that has expired comes back, and nothing lasts longer.
//! - A step forward is followed, since the machine may have been off. What has expired by then is
//!   refused. But nothing is deleted on the word of that *jump* until it has stood for a long time.
//! - If the jump is taken back, what it seemed to end works again.
//!
//! So access is decided with [`Clock::has_passed`], and deletion with [`Clock::has_surely_passed`].
//!
//! The hosts of a cluster check the database's clock in the same way, in place of their own.

mod file;
mod timeline;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

pub use file::OF_CLUSTER as CLUSTER_FILE;
pub use timeline::Certainty;

use crate::sys::{self, FileError};
use file::Saved;
use timeline::{LONGEST_PAUSE, SECOND, TOLERANCE, Timeline};

/// After a power cut, the time that we know to have passed is short by at most this.
const SAVE_EVERY: i64 = 60 * SECOND;
const MOST_UNREPORTED_STEPS: usize = 16;

/// Its clones are one clock.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Inner>>);

struct Inner {
    timeline: Timeline,
    source: Source,
    /// Where it is saved, and the id of this boot.
    place: Option<(PathBuf, Option<String>)>,
    /// The version and the time that the file has.
    saved: Option<(u64, i64)>,
    steps: Vec<i64>,
}

/// What stands for the system clock.
#[derive(Clone, Copy)]
enum Source {
    System,
    /// The database has yet to be asked, and until then the time stands still.
    Unknown {
        is_new: bool,
    },
    /// The database's clock, which is this far ahead of the uptime.
    Database(i64),
}

/// How our time and the system clock disagree.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Disagreement {
    /// By how much the system clock is behind our time.
    pub behind: Option<SignedDuration>,
    /// A jump that is not yet confirmed, and is too large for an ordinary shutdown.
    pub jump: Option<SignedDuration>,
}

impl Clock {
    /// The clock of an installation. If none is saved in `folder`, it goes on from `last_used`.
    pub fn open(folder: &Path, last_used: Option<Timestamp>) -> Self {
        let (system, uptime) = readings();
        let start = last_used.map_or(system, |time| time.as_microsecond().max(0));
        let (mut inner, is_same_boot) = Inner::open(folder, Source::System, start, uptime);
        let is_odd = |step: &i64| is_same_boot || !(0..=LONGEST_PAUSE).contains(step);
        inner.steps.extend(inner.timeline.observe(system, uptime).filter(is_odd));
        Self(Arc::new(inner.into()))
    }

    /// The clock of a cluster, as this host has seen it. It goes by [`Self::set_database_time`].
    pub fn of_cluster(folder: &Path) -> Self {
        let (system, uptime) = readings();
        let is_new = Saved::read(folder, file::OF_CLUSTER).is_none();
        Self(Arc::new(Inner::open(folder, Source::Unknown { is_new }, system, uptime).0.into()))
    }

    pub fn set_database_time(&self, micros: i64) {
        let (mut inner, uptime) = (self.0.lock(), sys::uptime().as_micros() as i64);
        let time = micros.clamp(0, Timestamp::MAX.as_microsecond() / 2);
        if let Source::Unknown { is_new: true } = inner.source {
            inner.timeline = Timeline::new(time, uptime);
        }
        inner.source = Source::Database(time - uptime);
    }

    /// One that knows of no earlier process, for work that serves no call and deletes nothing.
    pub fn unsaved() -> &'static Self {
        static CLOCK: LazyLock<Clock> = LazyLock::new(|| {
            let (system, uptime) = readings();
            let (timeline, source) = (Timeline::new(system, uptime), Source::System);
            let inner = Inner { timeline, source, place: None, saved: None, steps: vec![] };
            Clock(Arc::new(inner.into()))
        });
        &CLOCK
    }

    pub fn now(&self) -> Timestamp {
        timestamp(self.read().now)
    }

    /// Whether a deadline that was set at the time `set` may have passed.
    pub fn has_passed(&self, deadline: Timestamp, set: Option<Timestamp>) -> bool {
        let timeline = self.read();
        let correction = set.map_or(0, |set| timeline.correction(set.as_microsecond()));
        timeline.now >= deadline.as_microsecond() - correction
    }

    /// Whether it has passed even if every jump since was an error.
    pub fn has_surely_passed(&self, deadline: Timestamp, set: Option<Timestamp>) -> bool {
        let (timeline, set) = (self.read(), set.map_or(i64::MIN, Timestamp::as_microsecond));
        let earliest = timeline.now.saturating_sub(timeline.doubt(set, Certainty::Confirmed));
        earliest >= deadline.as_microsecond() - timeline.correction(set)
    }

    /// The time that it is at least, even if every jump was an error.
    pub fn earliest(&self) -> Timestamp {
        let timeline = self.read();
        timestamp(timeline.now.saturating_sub(timeline.doubt(i64::MIN, Certainty::Confirmed)))
    }

    /// How much of the time from `since` until now may not have passed.
    pub fn doubt(&self, since: Timestamp, certainty: Certainty) -> SignedDuration {
        SignedDuration::from_micros(self.read().doubt(since.as_microsecond(), certainty))
    }

    /// By how much `time` is too late, if it was read during a jump that has been taken back. This
    /// is known only until that time really comes, so whoever stores one must move it.
    pub fn correction(&self, time: Timestamp) -> Option<SignedDuration> {
        let by = self.read().correction(time.as_microsecond());
        (by > 0).then(|| SignedDuration::from_micros(by))
    }

    /// Changes whenever [`Self::doubt`] or [`Self::correction`] may answer differently.
    pub fn version(&self) -> u64 {
        self.read().version
    }

    pub fn disagreement(&self) -> Disagreement {
        let timeline = self.read();
        let behind = Some(timeline.now - timeline.system).filter(|by| *by > TOLERANCE);
        let jump = timeline.jumps.iter().map(|jump| jump.size).max();
        let [behind, jump] = [behind, jump.filter(|size| *size > LONGEST_PAUSE)]
            .map(|micros| micros.map(whole_seconds));
        Disagreement { behind, jump }
    }

    /// Takes the system clock as right, on the operator's word.
    pub fn accept(&self) {
        self.read().accept();
    }

    /// The steps of the system clock since this was last asked.
    pub fn take_steps(&self) -> Vec<SignedDuration> {
        drop(self.read());
        let mut inner = self.0.lock();
        if !inner.steps.is_empty() {
            inner.saved = None;
        }
        inner.steps.drain(..).map(whole_seconds).collect()
    }

    /// Writes the file if it is out of date. The caller holds the installation's lock.
    pub fn save_if_due(&self) -> Result<(), FileError> {
        let timeline = self.read().clone();
        let saved = self.0.lock().saved;
        let is_fresh =
            |(version, at)| version == timeline.version && timeline.now - at < SAVE_EVERY;
        if saved.is_some_and(is_fresh) { Ok(()) } else { self.save() }
    }

    pub fn save(&self) -> Result<(), FileError> {
        let timeline = self.read().clone();
        let (place, source) = {
            let inner = self.0.lock();
            (inner.place.clone(), inner.source)
        };
        let (Some((folder, boot)), Source::System | Source::Database(_)) = (place, source) else {
            return Ok(());
        };
        let saved = (timeline.version, timeline.now);
        Saved::new(boot, timeline).write(&folder, source.file())?;
        self.0.lock().saved = Some(saved);
        Ok(())
    }

    fn read(&self) -> MappedMutexGuard<'_, Timeline> {
        let mut inner = self.0.lock();
        let step = inner.source.readings().and_then(|(time, up)| inner.timeline.observe(time, up));
        if inner.steps.len() < MOST_UNREPORTED_STEPS {
            inner.steps.extend(step);
        }
        MutexGuard::map(inner, |inner| &mut inner.timeline)
    }
}

impl Inner {
    /// Also says whether it was saved during this boot.
    fn open(folder: &Path, source: Source, start: i64, uptime: i64) -> (Self, bool) {
        let (boot, file) = (sys::boot_id(), Saved::read(folder, source.file()));
        let is_same_boot = boot.is_some() && file.as_ref().is_some_and(|file| file.boot == boot);
        let saved =
            file.as_ref().filter(|file| file.boot == boot).map(|file| (0, file.timeline.now));
        let mut timeline = file.map_or_else(|| Timeline::new(start, uptime), |file| file.timeline);
        if !is_same_boot {
            timeline.uptime = uptime;
        }
        let place = Some((folder.to_owned(), boot));
        (Self { timeline, source, place, saved, steps: Vec::new() }, is_same_boot)
    }
}

impl Source {
    fn readings(self) -> Option<(i64, i64)> {
        match self {
            Self::System => Some(readings()),
            Self::Unknown { .. } => None,
            Self::Database(ahead) => {
                let uptime = sys::uptime().as_micros() as i64;
                Some((uptime + ahead, uptime))
            }
        }
    }

    fn file(self) -> &'static str {
        if matches!(self, Self::System) { file::OF_HOST } else { file::OF_CLUSTER }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::unsaved().clone()
    }
}

/// The system clock and the uptime, at one moment. A pause between the two would look like a step.
fn readings() -> (i64, i64) {
    let uptime = || sys::uptime().as_micros() as i64;
    loop {
        let (before, system, after) = (uptime(), Timestamp::now().as_microsecond(), uptime());
        if (after - before).abs() < SECOND / 100 {
            return (system.max(0), after);
        }
    }
}

fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros.max(0)).unwrap_or(Timestamp::MAX)
}

fn whole_seconds(micros: i64) -> SignedDuration {
    SignedDuration::from_secs((micros + micros.signum() * SECOND / 2) / SECOND)
}
