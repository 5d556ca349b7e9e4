//! A description that is spread over several files, as one tree.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, ensure};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::text;
use crate::convert::{brief, size};

/// The bytes of a file, by its path from the description's folder. `None` if no file is there, or if
/// a link leads out of that folder.
pub type Read<'a> = &'a dyn Fn(&Path) -> anyhow::Result<Option<Vec<u8>>>;

/// The root's key for the other files, by their paths.
const FILES: &str = "x-files";
const MOST_FILES: usize = 20_000;
const LARGEST: usize = 64 << 20;

struct Bundle<'a> {
    read: Read<'a>,
    /// For each file that was asked for, the pointer to it if it could be read.
    pointers: HashMap<PathBuf, Option<String>>,
    /// Those whose own references have yet to be followed.
    waiting: Vec<(PathBuf, Value)>,
    size: usize,
}

/// Adds the files that `root` refers to, and points the references at them. One that leads anywhere
/// else stays as it is, and fails only where it is needed.
pub fn gather(root: &mut Value, name: &Path, read: Read) -> anyhow::Result<()> {
    let pointers = HashMap::from([(name.to_owned(), Some(String::new()))]);
    let mut bundle = Bundle { read, pointers, waiting: Vec::new(), size: 0 };
    bundle.rewrite(root, name)?;
    let mut files = Map::new();
    while let Some((path, mut tree)) = bundle.waiting.pop() {
        bundle.rewrite(&mut tree, &path)?;
        files.insert(key(&path), tree);
    }
    root[FILES] = files.into();
    Ok(())
}

impl Bundle<'_> {
    fn rewrite(&mut self, value: &mut Value, from: &Path) -> anyhow::Result<()> {
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|it| self.rewrite(it, from)),
            Value::Object(entries) => entries.iter_mut().try_for_each(|(key, it)| match it {
                Value::String(reference) if key == "$ref" => self.point(reference, from),
                _ => self.rewrite(it, from),
            }),
            _ => Ok(()),
        }
    }

    fn point(&mut self, reference: &mut String, from: &Path) -> anyhow::Result<()> {
        let (file, within) = reference.split_once('#').unwrap_or((reference, ""));
        let path = if file.is_empty() { Some(from.to_owned()) } else { beneath(from, file) };
        if let Some(path) = path
            && let Some(pointer) = self.pointer(path)?
        {
            let slash = if within.is_empty() || within.starts_with('/') { "" } else { "/" };
            *reference = format!("#{pointer}{slash}{within}");
        }
        Ok(())
    }

    fn pointer(&mut self, path: PathBuf) -> anyhow::Result<Option<String>> {
        if let Some(known) = self.pointers.get(&path) {
            return Ok(known.clone());
        }
        let tree = (self.read)(&path)
            .and_then(|bytes| bytes.map(|bytes| text::parse(&bytes, &path)).transpose())
            .with_context(|| format!("cannot read {}", brief(&path.to_string_lossy())))?;
        self.size += tree.as_ref().map_or(0, size);
        ensure!(
            self.size <= LARGEST && self.pointers.len() <= MOST_FILES,
            "it refers to over {MOST_FILES} files, or over 64 MiB"
        );
        let escaped = key(&path).replace('~', "~0").replace('%', "%25");
        let pointer = tree.is_some().then(|| format!("/{FILES}/{escaped}"));
        self.waiting.extend(tree.map(|tree| (path.clone(), tree)));
        Ok(self.pointers.entry(path).or_insert(pointer).clone())
    }
}

fn key(path: &Path) -> String {
    path.to_string_lossy().replace('/', "\\")
}

/// Only a JSON or YAML file that is not hidden, since a key may lie beside the description.
fn beneath(from: &Path, written: &str) -> Option<PathBuf> {
    let written =
        percent_decode_str(written).decode_utf8().ok().filter(|it| !it.contains([':', '\\']))?;
    let mut path = from.parent()?.to_owned();
    for component in Path::new(&*written).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".") => {
                path.push(name)
            }
            _ => return None,
        }
    }
    let kind = path.extension()?.to_ascii_lowercase();
    ["json", "yaml", "yml"].iter().any(|known| kind == *known).then_some(path)
}
