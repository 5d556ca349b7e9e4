//! Keeping an operation's name, effect and risk true to a tool that now does more.
//!
//! Grants and rules go by those three. Nothing is renamed here, because a new name falls under
//! other grants and rules, which is for the operator to weigh.

use enigmagent_import::mcp::offer::Offer;
use serde_json::Value;

use crate::manifest::{Effect, Operation, Risk};

/// Whether the new definition may do more than the `old` one. An unknown one may have done less.
pub fn may_do_more(old: Option<&Offer>, new: &Offer) -> bool {
    let claims = |offer: &Offer| -> ([Value; 2], Vec<&str>) {
        let hint = |name| offer.definition["annotations"][name].clone();
        (["readOnlyHint", "destructiveHint"].map(hint), offer.summary().dangers)
    };
    new.effect_name() != "read" && old.is_none_or(|old| claims(old) != claims(new))
}

/// Each way in which the operation would understate a tool that does not only read, as the edit
/// that corrects it.
pub fn corrections(operation: &Operation, tool: &Offer) -> Vec<String> {
    let (effect, name) = (tool.effect_name(), operation.name.as_str());
    let (fits, least_risk) = match effect {
        "write" => (operation.effect != Effect::Read, Risk::OF_WRITE),
        _ => (operation.effect == Effect::Destroy, Risk::OF_DESTROY),
    };
    let mut edits = Vec::from_iter(
        as_write(name)
            .map(|new| format!("rename it to {new}, so that grants of reads no longer cover it")),
    );
    if !fits {
        edits.push(format!("set effect = \"{effect}\""));
    }
    if !matches!(operation.guard.risk, Risk::Fixed(risk) if risk >= least_risk) {
        edits
            .push(format!("remove its `risk` if it has one, or set that to at least {least_risk}"));
    }
    edits
}

/// `notes_write_search` for `notes_read_search`, and `None` for a name that claims no read.
fn as_write(name: &str) -> Option<String> {
    let mut words = Vec::from_iter(name.split('_'));
    let kind = words.iter_mut().find(|word| ["read", "write"].contains(word))?;
    (std::mem::replace(kind, "write") == "read").then(|| words.join("_"))
}
