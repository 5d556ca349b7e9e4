//! One mount over one entry of a folder.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::OFlags;

use super::config::{self, Part};
use super::folder::{self, Folder, Place, hold, identity, through};
use super::placeholder::Placeholder;
use super::rules::Rule;
use crate::cli::run::sandbox::file_path;
use crate::sys::process;
use crate::sys::sandbox::{bind, open_without_links};

pub struct Cover {
    /// Where it was when the sandbox started.
    pub path: PathBuf,
    pub rule: Rule,
    pub folder: Rc<Folder>,
    name: OsString,
    /// What is under the cover. `None` while there is nothing.
    pub held: Option<File>,
    pub is_mounted: bool,
    /// What it hides came while the program ran, and so may be the program's.
    pub hides_a_newcomer: bool,
    held_a_placeholder: bool,
    /// Its placeholder was made again, and so has no cover in an inner sandbox that is older.
    is_remade: bool,
    /// The name, in the sandbox's folder for our files, of what it shows instead.
    stand_in: String,
    /// The settings that a repository's copy began with.
    pub copied: Option<Vec<u8>>,
}

impl Cover {
    pub fn new(path: PathBuf, rule: Rule, folder: Rc<Folder>) -> Self {
        let name = path.file_name().unwrap_or_default().to_owned();
        let stand_in = String::new();
        Self {
            path,
            rule,
            folder,
            name,
            held: None,
            is_mounted: false,
            hides_a_newcomer: false,
            held_a_placeholder: false,
            is_remade: false,
            stand_in,
            copied: None,
        }
    }

    pub fn entry(&self) -> PathBuf {
        self.folder.entry(&self.name)
    }

    pub fn stand_in(&self) -> PathBuf {
        file_path(&self.stand_in)
    }

    pub fn is_placeholder(&self) -> bool {
        self.rule.placeholder.is_some_and(|placeholder| placeholder.is_at(&self.entry()))
    }

    /// The entry that it covers, if there is one.
    pub fn place(&self) -> Option<Place> {
        let (folder, held) = (self.folder.metadata(), self.held.as_ref()?.metadata());
        Some((identity(folder)?, self.name.clone(), identity(held)?))
    }

    /// The file of git's settings that it shows a copy of, if the copy lacks something.
    pub fn settings_with_credentials(&self) -> Option<File> {
        let held = self.held.as_ref()?;
        let file = match self.rule.config {
            _ if self.rule.is_redacted => held.try_clone().ok()?,
            Some(Part::Folder) => hold(&through(held).join("config")).ok()?,
            _ => return None,
        };
        let text = read_held(&file).ok()?;
        (config::redact(&text) != text).then_some(file)
    }

    pub fn has_changed(&self) -> bool {
        let held = self.held.as_ref().and_then(|held| identity(held.metadata()));
        held != identity(self.entry().symlink_metadata())
            || self.is_remade && !self.is_placeholder()
    }

    /// Whether an empty placeholder has been deleted, as `git clean` does.
    pub fn has_lost_placeholder(&self) -> bool {
        self.held_a_placeholder
            && self.rule.placeholder == Some(Placeholder::Folder)
            && self.entry().symlink_metadata().is_err()
            && self.held.as_ref().and_then(folder::whereabouts).is_none()
    }

    pub fn remake(&mut self) -> io::Result<()> {
        self.is_remade = true;
        self.take_hold()
    }

    /// Takes what is there now for the thing to cover, after making it if need be.
    pub fn take_hold(&mut self) -> io::Result<()> {
        let entry = self.entry();
        let made = match (self.rule.config, self.rule.placeholder) {
            (Some(Part::Link), _) if entry.exists() => config::redirect(&self.folder),
            (_, Some(placeholder)) if entry.symlink_metadata().is_err() => {
                placeholder.create(&entry)
            }
            _ => Ok(()),
        };
        if let Err(error) = made {
            // What we cannot make, the program cannot either, unless it can change the mode.
            let is_foreign = self.folder.metadata()?.uid() != process::uid();
            match error.kind() {
                io::ErrorKind::PermissionDenied if is_foreign => {}
                io::ErrorKind::PermissionDenied => {
                    return Err(io::Error::other(
                        "its folder is not writable; use `chmod u+w` on that, or share it with \
                         --read and give --no-folder",
                    ));
                }
                io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => {}
                io::ErrorKind::ReadOnlyFilesystem => {}
                _ => return Err(error),
            }
        }
        self.is_mounted = false;
        self.held_a_placeholder = self.is_placeholder();
        self.held = match hold(&entry) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            held => Some(held?),
        };
        Ok(())
    }

    /// Makes what the sandbox is to show, unless that is the entry itself.
    pub fn make_stand_in(&mut self, ours: &File) -> io::Result<Option<File>> {
        let Some(held) = &self.held else { return Ok(None) };
        let found = held.metadata()?;
        let kind = found.file_type();
        let text = match self.rule.placeholder {
            Some(Placeholder::Socket(text)) if kind.is_socket() => text.into(),
            _ if self.rule.is_redacted && kind.is_file() => config::redact(&read_held(held)?),
            _ if self.rule.is_hidden || self.rule.config == Some(Part::Folder) => Vec::new(),
            _ => return Ok(None),
        };
        self.stand_in = format!(".{:x}", fastrand::u64(..));
        let path = through(ours).join(&self.stand_in);
        if !kind.is_dir() {
            let mut file = File::create_new(path)?;
            file.write_all(&text)?;
            // Git compares these with what it has noted of a tracked file.
            file.set_permissions(Permissions::from_mode(0o644 | found.mode() & 0o111))?;
            file.set_modified(found.modified()?)?;
            return Ok(Some(file));
        }
        fs::create_dir(&path)?;
        let stand_in = hold(&path)?;
        if self.rule.config == Some(Part::Folder) {
            let copy = self.copied.insert(config::copy(&self.folder)?);
            File::create_new(through(&stand_in).join("config"))?.write_all(copy)?;
        }
        Ok(Some(stand_in))
    }

    /// The text that a repository's copy has now.
    pub fn read_copy(&self, ours: &File) -> io::Result<Vec<u8>> {
        let folder = hold(&through(ours).join(&self.stand_in))?;
        if !folder.metadata()?.is_dir() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        read_held(&hold(&through(&folder).join("config"))?)
    }

    /// Runs in the sandbox's mount namespace, where the folder is at `place`. `stand_in` is open
    /// on a mount of that namespace.
    pub fn mount(&self, place: &Path, stand_in: Option<&File>) -> io::Result<()> {
        let target = open_without_links(&place.join(&self.name), OFlags::PATH)?;
        if identity(target.metadata()) != self.held.as_ref().and_then(|it| identity(it.metadata()))
        {
            return Err(io::Error::other("it has just been replaced"));
        }
        let is_writable = match self.rule.config {
            Some(Part::Folder) => true,
            // A link is read-only, since an inner bubblewrap would otherwise try to remount it.
            _ => !self.rule.is_hidden && !self.rule.is_read_only && target.metadata()?.is_dir(),
        };
        bind(stand_in.unwrap_or(&target), &target, !is_writable)
    }

    /// Undoes what was done to the entry from an inner sandbox. Returns what the user should know.
    pub fn put_back(&mut self) -> io::Result<String> {
        let mut note = format!("{} was moved or replaced", self.path.display());
        if self.is_remade {
            self.held = None;
        }
        if self.entry().symlink_metadata().is_ok() {
            note += &format!("; what took its place is now {}", self.folder.set_aside(&self.name)?);
        }
        if let Some(path) = self.held.as_ref().and_then(folder::whereabouts) {
            let (holder, name) = Folder::of(&path)?;
            folder::rename_without_replacing(&holder.entry(name), &self.entry())?;
            note += "; it has been put back";
        } else if self.rule.config == Some(Part::Link) {
            std::os::unix::fs::symlink(config::TARGET, self.entry())?;
            note += "; it has been put back";
        }
        Ok(note)
    }

    /// Removes what was made for it. No other run may need that.
    pub fn clean_up(&self) {
        if self.rule.config == Some(Part::Folder) {
            let _ = config::restore(&self.folder);
        }
        self.rule.placeholder.inspect(|placeholder| placeholder.remove(&self.entry()));
    }
}

/// Only a regular file is opened, since a pipe could keep us waiting.
fn read_held(held: &File) -> io::Result<Vec<u8>> {
    if !held.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    crate::sys::read_limited(File::open(through(held))?, 8 << 20)
}
