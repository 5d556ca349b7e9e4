//! The vault: one file that holds every secret and agent, sealed under one data key.

mod anchor;
mod cipher;
mod content;
mod entry;
mod error;
mod format;
mod lineage;
mod membership;
pub mod node;
mod reinstate;
mod shared;
mod slot;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

pub use content::{CarriedState, Content};
pub use entry::{Binding, Decoy, Entry, Metadata, Unusable, Version};
pub use error::VaultError;
pub use format::{Header, Sealed};
pub use lineage::Lineage;
pub use membership::Membership;
pub use reinstate::{Reinstated, Replacement, Tokens};
pub use slot::{NewKey, Opener};

use crate::clock::Clock;
use crate::store::{self, Cluster, Store};
use crate::sys::{Dir, Key, Layout, Lock};
use anchor::{Anchor, Mark};
use slot::Slot;

const FILE: &str = "vault.json";
const BACKUP: &str = "vault.json.bak";
pub const LARGEST: u64 = 256 << 20;

/// An open vault. Only the holder of the installation's lock has one.
pub struct Vault {
    layout: Layout,
    key: Key,
    header: Header,
    content: Arc<Content>,
    /// Names what the file may hold: what we read or wrote last, and the bytes of any write since
    /// that failed, perhaps only after its rename.
    anchor: Anchor,
    /// The last write has taken effect, but its backup or its anchor has yet to follow.
    is_unfinished: bool,
    /// For the next header.
    audit: u64,
    /// For a member of one. With it, the cluster's row that `content` is a copy of, once that is known.
    cluster: Option<(Arc<Cluster>, Option<store::Version>)>,
}

/// What a change means for the files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It concerns only secrets that are kept in memory.
    None,
    /// The rolling backup gets the previous revision.
    Adds,
    /// It retires a secret, a token or a key, which must not live on in the rolling backup.
    Retires,
}

impl Vault {
    /// Makes a new vault with one passphrase slot, and returns its data key.
    pub fn create(layout: &Layout, passphrase: &[u8], _: &Lock) -> Result<Key, VaultError> {
        Self::create_with(layout, passphrase, Content::new())
    }

    fn create_with(
        layout: &Layout,
        passphrase: &[u8],
        content: Content,
    ) -> Result<Key, VaultError> {
        Self::check_absent(&layout.vault())?;
        let NewKey { key, slots } = NewKey::new(passphrase, None);
        let header = Header::new(1, 0, slots, &content, &key);
        let bytes = format::seal(&header, &content, &key);
        Anchor::of(Mark::of_file(&bytes, &key), 1, &content).write(&Dir::open(&layout.state)?)?;
        Store::begin(layout, &content.audit_key, 0)?;
        Dir::create(&layout.vault())?.replace(FILE, &bytes)?;
        Ok(key)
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

    /// The header, if the anchor names its revision. That is all that can be told without the key.
    pub fn header_if_current(layout: &Layout) -> Result<Header, VaultError> {
        let header = Self::read(&layout.vault())?.header().clone();
        let anchor = Anchor::read(&Dir::open(&layout.state)?)?;
        if anchor.names_revision(header.revision) {
            Ok(header)
        } else {
            Err(anchor.refusal(header.revision))
        }
    }

    /// Whether the files on disk would open. Without the lock, a write can get in between.
    pub fn check(layout: &Layout, key: &Key) -> Result<(), VaultError> {
        Self::load(layout, key.clone(), Clock::default()).map(drop)
    }

    /// Opens the vault if it is the one that the anchor names.
    pub fn open(layout: &Layout, key: Key, clock: Clock, _: &Lock) -> Result<Self, VaultError> {
        let mut vault = Self::load(layout, key, clock)?;
        vault.finish_or_log(Effect::Retires);
        vault.reconnect();
        Ok(vault)
    }

    fn load(layout: &Layout, key: Key, clock: Clock) -> Result<Self, VaultError> {
        let sealed = Self::read(&layout.vault())?;
        let header = sealed.header().clone();
        let clock = if header.in_cluster { Clock::of_cluster(&layout.state) } else { clock };
        let content = Arc::new(Content { clock, ..sealed.open(&key)? });
        let found = Anchor::read(&Dir::open(&layout.state)?)?;
        let mark = Mark::of_file(sealed.bytes(), &key);
        if !found.names(mark) {
            return Err(found.refusal(header.revision));
        }
        let mut anchor = Anchor::of(mark, header.revision, &content);
        anchor.revision = anchor.revision.max(found.revision);
        Ok(Self {
            layout: layout.clone(),
            key,
            audit: header.audit,
            header,
            content,
            anchor,
            is_unfinished: found.is_pending(),
            cluster: None,
        })
    }

    /// The next write notes that the audit log's checkpoint has reached this record.
    pub fn note_checkpoint(&mut self, seq: u64) {
        self.audit = seq;
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn content(&self) -> &Arc<Content> {
        &self.content
    }

    /// The vault as a file that the passphrase alone opens, here or elsewhere.
    pub fn export(&self, state: CarriedState) -> Vec<u8> {
        let (state, membership) = (Some(Arc::new(state)), None);
        let content = Content { state, membership, ..Content::clone(&self.content) };
        let header = Header::new(
            self.header.revision,
            self.header.audit,
            self.passphrase_slots(),
            &content,
            &self.key,
        );
        format::seal(&header, &content, &self.key)
    }

    /// Stores new content as the next revision. If that fails, [`Self::content`] is as it was.
    pub fn commit(&mut self, content: Content, effect: Effect) -> Result<(), VaultError> {
        if effect == Effect::None {
            self.content = Arc::new(content);
            return Ok(());
        }
        match self.cluster {
            Some(_) => self.share(content, None, effect),
            None => self.write_content(content, effect),
        }
    }

    /// Adds, replaces or removes the slot for a machine key.
    pub fn set_machine_key(&mut self, machine: Option<&Key>) -> Result<(), VaultError> {
        let mut slots = self.passphrase_slots();
        slots.extend(machine.map(|key| Slot::new(Opener::Machine(key), &self.key)));
        self.write(self.key.clone(), slots, self.content.clone(), Effect::Retires)
    }

    /// Replaces the data key and every slot, so that nothing in an old copy opens what follows.
    pub fn rekey(&mut self, new: &NewKey) -> Result<(), VaultError> {
        if self.cluster.is_some() {
            self.share(Content::clone(&self.content), Some(new), Effect::Retires)?;
        }
        self.write(new.key.clone(), new.slots.clone(), self.content.clone(), Effect::Retires)
    }

    fn passphrase_slots(&self) -> Vec<Slot> {
        self.header.slots.iter().filter(|slot| !slot.is_machine()).cloned().collect()
    }

    fn write_content(&mut self, content: Content, effect: Effect) -> Result<(), VaultError> {
        self.write(self.key.clone(), self.header.slots.clone(), Arc::new(content), effect)
    }

    fn write(
        &mut self,
        key: Key,
        slots: Vec<Slot>,
        content: Arc<Content>,
        effect: Effect,
    ) -> Result<(), VaultError> {
        let (state, dir) = (Dir::open(&self.layout.state)?, Dir::open(&self.layout.vault())?);
        let previous = dir.read(FILE, LARGEST)?;
        if !self.anchor.names(Mark::of_file(&previous, &self.key)) {
            return Err(VaultError::Conflict);
        }
        let header = Header::new(self.anchor.revision + 1, self.audit, slots, &content, &key);
        let bytes = format::seal(&header, &content, &key);
        if bytes.len() as u64 > LARGEST {
            return Err(VaultError::Full);
        }
        let next = Anchor::of(Mark::of_file(&bytes, &key), header.revision, &content);
        self.anchor = self.anchor.or(&next);
        self.anchor.write(&state)?;
        dir.replace(BACKUP, &previous)?;
        // The rename may have happened even so, and the disk must not be ahead of what we report.
        dir.replace(FILE, &bytes).inspect_err(|_| drop(dir.replace(FILE, &previous)))?;
        (self.key, self.header, self.content) = (key, header, content);
        (self.anchor, self.is_unfinished) = (next, true);
        self.finish_or_log(effect);
        Ok(())
    }

    /// The last steps of a write that has taken effect, unless they are done. Until then, the
    /// previous revision would still be accepted.
    pub fn finish(&mut self, effect: Effect) -> Result<(), VaultError> {
        if !self.is_unfinished {
            return Ok(());
        }
        if effect == Effect::Retires {
            let dir = Dir::open(&self.layout.vault())?;
            dir.replace(BACKUP, &dir.read(FILE, LARGEST)?).or_else(|_| dir.remove(BACKUP))?;
        }
        self.anchor.write(&Dir::open(&self.layout.state)?)?;
        self.is_unfinished = false;
        Ok(())
    }

    fn finish_or_log(&mut self, effect: Effect) {
        if let Err(error) = self.finish(effect) {
            tracing::error!(
                "the vault's previous revision is not yet retired, which will be tried again: {error}"
            );
        }
    }
}
