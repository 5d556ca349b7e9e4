//! Where a secret is kept, if not in the vault.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Invalid;

/// One field of one secret in a store's KV engine. It is no secret itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// The name of a `[stores.NAME]` table.
    pub store: String,
    pub mount: String,
    pub path: String,
    pub field: String,
}

impl Reference {
    pub fn check(&self) -> Result<(), Invalid> {
        let is_text = |text: &&String| {
            (1..=1024).contains(&text.len()) && !text.contains(super::is_deceptive)
        };
        if ![&self.store, &self.mount, &self.path, &self.field].iter().all(is_text) {
            return Err(Invalid("a store, mount, path or field is 1 to 1,024 printable bytes"));
        }
        if self.segments().any(|segment| matches!(segment, "" | "." | "..")) {
            return Err(Invalid(
                "a mount or path is names joined by /, with no . or .. among them",
            ));
        }
        Ok(())
    }

    /// The path at which the store's API serves it.
    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.mount.split('/').chain(["data"]).chain(self.path.split('/'))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}/{}#{}", self.store, self.mount, self.path, self.field)
    }
}
