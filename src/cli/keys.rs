//! Where the vault's key comes from: a passphrase, or a machine key.

use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::input::{self, Hidden};
use super::machine_key;
use super::output::say;
use crate::custody::vault::{Opener, Sealed};
use crate::sys::{self, Key, Layout};

pub const NO_PASSPHRASE: &str = "the passphrase is needed, and there is no terminal to ask on; \
                                 use --passphrase-file or set ENIGMAGENT_PASS";

/// What the operator has offered. A passphrase is handed out once, and not kept.
pub struct Keys {
    passphrase_file: Option<PathBuf>,
    passphrase_variable: Option<Hidden>,
    key_file: Option<PathBuf>,
}

impl Keys {
    pub fn new(
        passphrase_file: Option<PathBuf>,
        key_file: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let variable = sys::take_variable("ENIGMAGENT_PASS").filter(|value| !value.is_empty());
        let variable = variable.map(|bytes| input::from_bytes(&bytes)).transpose();
        Ok(Self {
            passphrase_file,
            passphrase_variable: variable.context("cannot read ENIGMAGENT_PASS")?,
            key_file,
        })
    }

    pub fn given_passphrase(&mut self) -> anyhow::Result<Option<Hidden>> {
        let variable = self.passphrase_variable.take();
        let file = self.passphrase_file.take().map(|path| input::from_file(&path)).transpose()?;
        Ok(file.or(variable))
    }

    /// The data key from the first of `vaults` that opens, or `None` if there is nothing to try.
    /// Only `may_ask` allows a prompt.
    pub fn open(
        &mut self,
        vaults: &[Sealed],
        layout: &Layout,
        may_ask: bool,
    ) -> anyhow::Result<Option<Key>> {
        let open = |opener: Opener| {
            let mut results = vaults.iter().map(|vault| vault.data_key(opener));
            results
                .next()
                .map(|first| first.or_else(|error| results.find_map(Result::ok).ok_or(error)))
                .transpose()
        };
        if let Some(passphrase) = self.given_passphrase()? {
            return Ok(open(Opener::Passphrase(passphrase.as_bytes()))?);
        }
        if let Some(file) = &self.key_file {
            return Ok(open(Opener::Machine(&machine_key::read_file(file)?))?);
        }
        if vaults.iter().any(|vault| vault.header().has_machine_slot()) {
            let opened = machine_key::of_system(layout).and_then(|key| match key {
                Some(key) => Ok(open(Opener::Machine(&key))?),
                None => Ok(None),
            });
            match opened {
                Ok(None) => {}
                Ok(key) => return Ok(key),
                Err(error) => say!("The machine key was of no use: {error:#}"),
            }
        }
        if !may_ask || !input::has_terminal() {
            return Ok(None);
        }
        Ok(open(Opener::Passphrase(input::prompt("Passphrase: ")?.as_bytes()))?)
    }

    /// For an agent's command, which must not hold a passphrase that it inherited. Returns that.
    pub fn forget(&mut self) -> Option<Hidden> {
        self.passphrase_variable.take()
    }

    pub fn take_key_file(&mut self) -> Option<PathBuf> {
        self.key_file.take()
    }

    /// The files that were named for the passphrase and the machine key.
    #[cfg(target_os = "linux")]
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.passphrase_file.iter().chain(&self.key_file)
    }

    pub fn key_file(&self) -> Option<&Path> {
        self.key_file.as_deref()
    }
}
