//! The file that carries our time from one process to the next.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::timeline::Timeline;
use crate::sys::{Dir, FileError};

pub const OF_HOST: &str = "clock.json";
pub const OF_CLUSTER: &str = "cluster-clock.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    format: u32,
    /// The uptime means something only within this boot.
    pub boot: Option<String>,
    pub timeline: Timeline,
}

impl Saved {
    pub fn new(boot: Option<String>, timeline: Timeline) -> Self {
        Self { format: FORMAT, boot, timeline }
    }

    /// `None` if it is missing or damaged.
    pub fn read(folder: &Path, name: &str) -> Option<Self> {
        let bytes = Dir::open(folder).and_then(|dir| dir.read(name, 1 << 20)).ok()?;
        let saved = serde_json::from_slice::<Self>(&bytes).ok()?;
        (saved.format == FORMAT && saved.timeline.is_possible()).then_some(saved)
    }

    pub fn write(&self, folder: &Path, name: &str) -> Result<(), FileError> {
        Dir::open(folder)?.replace(name, &serde_json::to_vec(self).expect("times are plain data"))
    }
}
