//! The vault: one file that holds every secret and agent, sealed under one data key.

mod cipher;
mod content;
mod format;
mod slot;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use content::{Content, Entry, Unusable};
pub use format::{Header, Sealed};
pub use slot::Opener;

use crate::sys::{Dir, FileError, Key, Lock};
use slot::Slot;

const FILE: &str = "vault.json";
const BACKUP: &str = "vault.json.bak";
const LARGEST: u64 = 256 << 20;

/// An open vault. Only the holder of the installation's lock may write to it.
pub struct Vault {
    folder: PathBuf,
    key: Key,
    header: Header,
    content: Arc<Content>,
    /// Digests of what the file may hold: the bytes that we read or wrote last, and those of any
    /// write since that failed, perhaps only after its rename.
    on_disk: Vec<[u8; 32]>,
}

/// What the rolling backup holds after a write.
#[derive(Clone, Copy)]
pub enum Backup {
    Previous,
    /// The write retires a secret or a token, which must not live on in the backup.
    Current,
}

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("there is no vault in {}; run `enigmagent init`, or choose one with --home", .0.display())]
    Missing(PathBuf),
    #[error("there is a vault in {} already, and nothing was changed", .0.display())]
    Exists(PathBuf),
    #[error("{} has lost its vault.json; copy the backup there, vault.json.bak, to that name", .0.display())]
    OnlyBackup(PathBuf),
    #[error("vault_authentication_failed: {0}")]
    AuthenticationFailed(&'static str),
    #[error(
        "vault_conflict: the vault's file was changed by something else, so nothing was written; \
         put the right file back, or run `enigmagent lock` and `enigmagent unlock` to read it"
    )]
    Conflict,
    #[error("the vault would be larger than its limit of 256 MiB, so nothing was written")]
    Full,
    #[error(transparent)]
    File(#[from] FileError),
}

impl Vault {
    /// Makes a new vault with one passphrase slot.
    pub fn create(folder: &Path, passphrase: &[u8], _: &Lock) -> Result<Self, VaultError> {
        Self::check_absent(folder)?;
        let dir = Dir::create(folder)?;
        let key = Key::random();
        let content = Content::new();
        let header = Header::new(vec![Slot::new(Opener::Passphrase(passphrase), &key)], &key);
        let bytes = format::seal(&header, &content, &key);
        dir.replace(FILE, &bytes)?;
        let on_disk = vec![Sha256::digest(&bytes).into()];
        Ok(Self { folder: folder.to_owned(), key, header, content: Arc::new(content), on_disk })
    }

    /// A backup counts too: a new vault would overwrite it with its second write.
    pub fn check_absent(folder: &Path) -> Result<(), VaultError> {
        match [FILE, BACKUP].map(|name| folder.join(name).symlink_metadata().is_ok()) {
            [true, _] => Err(VaultError::Exists(folder.to_owned())),
            [false, true] => Err(VaultError::OnlyBackup(folder.to_owned())),
            [false, false] => Ok(()),
        }
    }

    /// Reads the file, without a key. Nothing in it is authenticated yet.
    pub fn read(folder: &Path) -> Result<Sealed, VaultError> {
        Self::read_named(folder, FILE)
    }

    pub fn read_backup(folder: &Path) -> Result<Sealed, VaultError> {
        Self::read_named(folder, BACKUP)
    }

    fn read_named(folder: &Path, name: &str) -> Result<Sealed, VaultError> {
        match Dir::open(folder).and_then(|dir| dir.read(name, LARGEST)) {
            Ok(bytes) => Sealed::parse(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Self::check_absent(folder).err().unwrap_or(VaultError::Missing(folder.into())))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn open(folder: &Path, key: Key) -> Result<Self, VaultError> {
        let sealed = Self::read(folder)?;
        let content = Arc::new(sealed.open(&key)?);
        let on_disk = vec![Sha256::digest(sealed.bytes()).into()];
        Ok(Self { folder: folder.to_owned(), key, header: sealed.into_header(), content, on_disk })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn content(&self) -> &Arc<Content> {
        &self.content
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Stores new content as the next revision. If that fails, [`Self::content`] is as it was.
    pub fn commit(&mut self, content: Content, backup: Backup, _: &Lock) -> Result<(), VaultError> {
        self.write(self.header.slots.clone(), Arc::new(content), backup)
    }

    /// Adds, replaces or removes the slot for a machine key.
    pub fn set_machine_key(&mut self, machine: Option<&Key>, _: &Lock) -> Result<(), VaultError> {
        let others = self.header.slots.iter().filter(|slot| !slot.is_machine()).cloned();
        let slots =
            others.chain(machine.map(|key| Slot::new(Opener::Machine(key), &self.key))).collect();
        self.write(slots, self.content.clone(), Backup::Current)
    }

    fn write(
        &mut self,
        slots: Vec<Slot>,
        content: Arc<Content>,
        backup: Backup,
    ) -> Result<(), VaultError> {
        let dir = Dir::open(&self.folder)?;
        let previous = dir.read(FILE, LARGEST)?;
        let found = self.on_disk.iter().position(|known| *known == *Sha256::digest(&previous));
        // A revision that a failed write may have left on disk is never used again.
        let skipped = found.ok_or(VaultError::Conflict).map(|_| self.on_disk.len() as u64 - 1)?;
        let mut header = self.header.next(&content, skipped);
        header.slots = slots;
        let bytes = format::seal(&header, &content, &self.key);
        if bytes.len() as u64 > LARGEST {
            return Err(VaultError::Full);
        }
        dir.replace(BACKUP, &previous)?;
        let digest = Sha256::digest(&bytes).into();
        self.on_disk.push(digest);
        dir.replace(FILE, &bytes)?;
        (self.header, self.content, self.on_disk) = (header, content, vec![digest]);
        if matches!(backup, Backup::Current) && dir.replace(BACKUP, &bytes).is_err() {
            let _ = dir.remove(BACKUP);
        }
        Ok(())
    }
}
