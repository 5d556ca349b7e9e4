//! The definitions behind a service's pins, kept so that a change can be shown as a difference.
//!
//! The daemon never reads them, and one counts only if its digest is the pin.

use std::path::PathBuf;

use enigmagent_import::convert::fitted;
use enigmagent_import::mcp::offer::Offer;
use serde_json::Value;

use crate::cli::connect::install;
use crate::cli::import;
use crate::cli::output::harmless;
use crate::manifest::Pin;
use crate::sys::Layout;

pub fn all(layout: &Layout, service: &str) -> Vec<Offer> {
    let bytes = import::read(&path(layout, service), 256 << 20).unwrap_or_default();
    let definitions: Vec<Value> = serde_json::from_slice(&bytes).unwrap_or_default();
    definitions.into_iter().filter_map(|kept| Offer::new(Pin::all_of(&kept), kept)).collect()
}

/// Earlier ones stay, since another operation may still be pinned to them.
pub fn add(layout: &Layout, service: &str, new: &[&Offer]) -> anyhow::Result<()> {
    let old = all(layout, service);
    let others = old.iter().filter(|old| new.iter().all(|new| new.definition != old.definition));
    // Indented, a deeply nested definition would take a hundred times its size.
    let lines = others.chain(new.iter().copied()).map(|one| one.definition.to_string());
    let text = harmless(&format!("[\n{}\n]\n", Vec::from_iter(lines).join(",\n")));
    install::parts_folder(layout)?;
    install::replace_file(&path(layout, service), &text)
}

fn path(layout: &Layout, service: &str) -> PathBuf {
    layout.manifest_parts().join(fitted(service, "_-", 64, |_| true) + ".tools.json")
}
