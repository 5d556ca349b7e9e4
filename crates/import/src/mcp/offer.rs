//! A tool as its server offers it.

use std::collections::BTreeSet;

use enigmagent_core::custody::{Listed, Listing};
use heck::ToSnakeCase;
use serde::Serialize;
use serde_json::Value;

use super::concerns::{self, Danger};
use crate::convert::fitted;
use crate::manifest::Pin;

pub struct Offer {
    pub name: String,
    pub pin: Pin,
    /// All that fit it.
    pub pins: [Pin; 2],
    pub definition: Value,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub effect: &'static str,
    pub pin: String,
    pub signs: Vec<&'static str>,
    pub dangers: Vec<&'static str>,
}

impl Offer {
    /// What has no name cannot be called, and is left out.
    pub fn all(listing: &Listing) -> Vec<Self> {
        let read = |listed: &Listed| {
            Self::new(listed.pins, serde_json::from_str(listed.definition.get()).ok()?)
        };
        listing.tools.iter().filter_map(read).collect()
    }

    pub fn new(pins: [Pin; 2], definition: Value) -> Option<Self> {
        Some(Self { name: definition["name"].as_str()?.to_owned(), pin: pins[0], pins, definition })
    }

    pub fn description(&self) -> &str {
        self.definition["description"].as_str().unwrap_or_default()
    }

    /// Of poisoning, anywhere in its definition.
    pub fn signs(&self) -> Vec<&'static str> {
        concerns::signs(&self.definition)
    }

    pub fn dangers(&self) -> Vec<Danger> {
        concerns::dangers(&self.name, &self.definition)
    }

    /// By its hints, with MCP's defaults. A name that says otherwise outweighs them.
    pub fn effect_name(&self) -> &'static str {
        let (hints, dangers) = (&self.definition["annotations"], self.dangers());
        if dangers.iter().any(|danger| danger.destroys()) {
            "destroy"
        } else if hints["readOnlyHint"] == true && !dangers.iter().any(|danger| danger.writes()) {
            "read"
        } else if hints["destructiveHint"] == false {
            "write"
        } else {
            "destroy"
        }
    }

    /// `SERVICE_read_TOOL` or `SERVICE_write_TOOL`, so no tool can name itself into a grant of reads.
    pub fn operation_name(&self, service: &str, taken: &mut BTreeSet<String>) -> String {
        let kind = if self.effect_name() == "read" { "read" } else { "write" };
        let name = format!("{service}_{kind}_{}", self.name.to_snake_case());
        fitted(&name, "_-", 64, |name| taken.insert(name.to_owned()))
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary {
            name: &self.name,
            description: self.description(),
            effect: self.effect_name(),
            pin: self.pin.to_string(),
            signs: self.signs(),
            dangers: self.dangers().into_iter().map(Danger::name).collect(),
        }
    }
}
