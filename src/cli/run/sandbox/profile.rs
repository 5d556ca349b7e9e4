//! What lasts from one of an agent's runs to the next: its home, and the access saved for it.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use http::Method;
use sha2::{Digest, Sha256};

use super::options::Access;
use crate::cli::link::Link;
use crate::cli::output::emit;
use crate::listen::AGENT;
use crate::model::AgentName;
use crate::sys::FileError;

/// A folder of the launching user's. Of all that is in it, a sandbox sees only `home`.
pub struct Profile(PathBuf);

impl Profile {
    /// Asks the daemon whose token this is. Two daemons may each have an agent of that name.
    pub fn of(agent: &Link, socket: &Path, profiles: &Path) -> anyhow::Result<Self> {
        let status = agent.request(Method::GET, "/status", Vec::new())?;
        let name = status.headers.get(AGENT).and_then(|name| name.to_str().ok()?.parse().ok());
        status.parse::<serde::de::IgnoredAny>()?;
        let name: AgentName = name.context("the daemon is older than this program; restart it")?;
        let daemon = const_hex::encode(&Sha256::digest(socket.as_os_str().as_encoded_bytes())[..8]);
        Ok(Self(profiles.join(format!("{name}-{daemon}"))))
    }

    pub fn make_home(&self) -> Result<PathBuf, FileError> {
        let home = self.0.join("home");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&home);
        made.map_err(|cause| FileError::new("create the agent's home", &home, cause))?;
        Ok(home)
    }

    pub fn saved(&self) -> anyhow::Result<Access> {
        let file = self.file();
        match fs::read(&file) {
            Ok(text) => serde_json::from_slice(&text)
                .with_context(|| format!("{} is damaged; use --forget-saved", file.display())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Access::default()),
            Err(cause) => Err(FileError::new("read", &file, cause).into()),
        }
    }

    pub fn save(&self, access: &Access) -> anyhow::Result<()> {
        self.make_home()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&serde_json::to_vec_pretty(access)?)?;
        file.persist(self.file())?;
        Ok(())
    }

    pub fn show(&self) -> anyhow::Result<()> {
        let Access { read, write, keep_env } = self.saved()?;
        emit(format_args!("home: {}", self.0.join("home").display()))?;
        read.iter().try_for_each(|path| emit(format_args!("--read {}", path.display())))?;
        write.iter().try_for_each(|path| emit(format_args!("--write {}", path.display())))?;
        keep_env.iter().try_for_each(|name| emit(format_args!("--keep-env {name}")))
    }

    fn file(&self) -> PathBuf {
        self.0.join("access.json")
    }
}
