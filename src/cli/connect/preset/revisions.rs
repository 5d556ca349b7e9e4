//! Which revision of a preset an installed file was written from.
//!
//! `config/earlier-presets/NAME.N.toml` is revision N as it was released. The built-in preset is the
//! one after the last of those.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};

use super::{PRESETS, Preset};
use crate::cli::connect::install::text_at;
use crate::model::without_bom;
use crate::sys::Layout;

static EARLIER: Dir = include_dir!("$CARGO_MANIFEST_DIR/config/earlier-presets");
/// A file with no such line is of revision 1.
const MARK: &str = "# Preset revision: ";

/// A file that `connect` wrote from a preset.
pub struct Installed {
    pub path: PathBuf,
    /// With plain line ends.
    pub text: String,
    pub revision: usize,
}

/// An installed preset that has a newer revision.
pub struct Outdated {
    pub message: String,
    pub fix: String,
}

pub fn current(name: &str) -> usize {
    let is_kept = |revision: &usize| EARLIER.contains(format!("{name}.{revision}.toml"));
    1 + (1..).take_while(is_kept).count()
}

pub(super) fn earlier(name: &str, revision: usize) -> Option<Preset> {
    toml::from_slice(EARLIER.get_file(format!("{name}.{revision}.toml"))?.contents()).ok()
}

pub fn header(name: &str, docs: &str, revision: usize) -> String {
    let mark = if revision > 1 { format!("{MARK}{revision}\n") } else { String::new() };
    format!(
        "{}. After an edit, run `enigmagent reload`.\n# The API: {docs}\n{mark}",
        signature(name)
    )
}

pub fn outdated(layout: &Layout) -> Vec<Outdated> {
    let one = |name: &String| {
        let file = Installed::find(name, layout).filter(|file| file.revision < current(name))?;
        Some(Outdated {
            message: format!("{} is from an outdated preset", file.path.display()),
            fix: format!("run `enigmagent connect {name} --update`"),
        })
    };
    PRESETS.keys().filter_map(one).collect()
}

impl Installed {
    pub fn find(name: &str, layout: &Layout) -> Option<Self> {
        let path = layout.manifest_parts().join(format!("{name}.toml"));
        let saved = text_at(&path)?;
        let lines = str::from_utf8(without_bom(saved.as_bytes())).ok()?.lines();
        let text: String = lines.flat_map(|line| [line, "\n"]).collect();
        text.lines().find(|line| line.starts_with(&signature(name)))?;
        let stated = text.lines().find_map(|line| line.strip_prefix(MARK));
        let revision = stated.map_or(Some(1), |number| number.trim().parse().ok())?;
        Some(Self { path, text, revision })
    }
}

fn signature(name: &str) -> String {
    format!("# Written by `enigmagent connect {name}`")
}
