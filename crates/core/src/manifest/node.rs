//! Reading TOML values so that a mistake is noted with its line, and reading goes on.
//!
//! A method that returns `None` has already reported why.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::{Location, Problem, Severity};
use crate::model::{closest, duration};
use crate::sys::{self, Untrusted};

/// One file of the manifest, and the problems found in it so far.
pub struct Source {
    pub path: Arc<Path>,
    pub text: String,
    line_ends: Vec<usize>,
    daemon_uid: u32,
    pub problems: RefCell<Vec<Problem>>,
    /// The other files that it names.
    pub files: RefCell<Vec<PathBuf>>,
}

/// A value and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    offset: usize,
    source: &'a Source,
}

/// A table whose keys have been checked against a list.
pub struct Table<'a> {
    pub node: Node<'a>,
    entries: Vec<Node<'a>>,
}

impl Source {
    pub fn new(path: &Path, text: &str, daemon_uid: u32) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Self {
            path: path.into(),
            text,
            line_ends,
            daemon_uid,
            problems: RefCell::default(),
            files: RefCell::default(),
        }
    }

    pub fn locate(&self, offset: usize) -> Location {
        let line = self.line_ends.partition_point(|end| *end < offset) + 1;
        Location { file: self.path.clone(), line: Some(line) }
    }

    pub fn root<'a>(&'a self, document: &'a DeValue<'a>) -> Node<'a> {
        Node { key: "the manifest", value: document, offset: 0, source: self }
    }
}

impl<'a> Node<'a> {
    pub fn at(&self) -> Location {
        self.source.locate(self.offset)
    }

    pub fn report(&self, severity: Severity, message: impl Into<String>, hint: impl Into<String>) {
        self.source.problems.borrow_mut().push(self.at().problem(severity, message, hint));
    }

    pub fn error(&self, message: impl Into<String>, hint: impl Into<String>) {
        self.report(Severity::Invalid, message, hint);
    }

    /// [`Self::error`], for use as a function's result.
    pub fn fail<T>(&self, message: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.error(message, hint);
        None
    }

    fn expected<T>(&self, kind: &str, example: &str) -> Option<T> {
        self.fail(format!("`{}` must be {kind}", self.key), format!("for example: {example}"))
    }

    pub fn text(&self) -> Option<&'a str> {
        self.value.as_str().or_else(|| self.expected("a string", "\"text in quotes\""))
    }

    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.expected("true or false", "true, with no quotes"))
    }

    fn integer(&self) -> Option<i64> {
        let written = self.value.as_integer()?;
        i64::from_str_radix(written.as_str(), written.radix()).ok()
    }

    /// A whole number from 1 to `most`.
    pub fn count(&self, most: usize) -> Option<usize> {
        self.integer()
            .and_then(|count| usize::try_from(count).ok())
            .filter(|count| (1..=most).contains(count))
            .or_else(|| self.expected(&format!("a whole number from 1 to {most}"), "64"))
    }

    pub fn size(&self) -> Option<usize> {
        let written = self.value.as_str().and_then(|text| text.trim().parse().ok());
        written
            .map(|size: bytesize::ByteSize| size.as_u64())
            .or_else(|| self.integer()?.try_into().ok())
            .filter(|bytes| (1..=1 << 40).contains(bytes))
            .and_then(|bytes| bytes.try_into().ok())
            .or_else(|| self.expected("a size from 1 byte to 1 TiB", "\"16MiB\""))
    }

    pub fn duration(&self) -> Option<Duration> {
        (self.value.as_str().and_then(duration))
            .or_else(|| self.expected("a length of time, with its unit", "\"30s\" or \"2m\""))
    }

    /// A string, read by `T`'s own parser. Its error must not repeat the text.
    pub fn parse<T: std::str::FromStr<Err: Display>>(&self, hint: &str) -> Option<T> {
        let parsed = self.text()?.trim().parse();
        parsed.map_err(|why| self.error(format!("`{}` is not valid: {why}", self.key), hint)).ok()
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Option<T> {
        let typed = self.text()?.trim();
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(typed));
        chosen.map(|(_, meaning)| meaning.clone()).or_else(|| {
            let words: Vec<String> = choices.iter().map(|(word, _)| format!("{word:?}")).collect();
            self.fail(
                format!("`{}` has an unknown value", self.key),
                format!("use {}", words.join(" or ")),
            )
        })
    }

    /// The content of the file that this string names, relative to `folder`.
    pub fn file(&self, folder: &Path) -> Option<Vec<u8>> {
        let path = folder.join(self.text()?.trim());
        self.source.files.borrow_mut().push(path.clone());
        sys::read_trusted(&path, 4 << 20, self.source.daemon_uid)
            .map_err(|untrusted| self.error(untrusted.to_string(), remedy(&untrusted)))
            .ok()
    }

    pub fn list(&self) -> Option<Vec<Self>> {
        let items = self.value.as_array().or_else(|| self.expected("a list", "[\"a\", \"b\"]"))?;
        let item = |item: &'a toml::Spanned<DeValue<'a>>| Self {
            value: item.get_ref(),
            offset: item.span().start,
            ..*self
        };
        Some(items.iter().map(item).collect())
    }

    pub fn one_or_many(&self) -> Vec<Self> {
        if self.value.is_array() { self.list().unwrap_or_default() } else { vec![*self] }
    }

    /// The entries of a table whose keys are the operator's to choose.
    pub fn entries(&self) -> Option<Vec<Self>> {
        let table: &DeTable =
            self.value.as_table().or_else(|| self.expected("a table", "{ name = \"value\" }"))?;
        let entries = table.iter().map(|(key, value)| Self {
            key: key.get_ref(),
            value: value.get_ref(),
            offset: key.span().start,
            source: self.source,
        });
        Some(entries.collect())
    }

    /// A table that may hold only the `known` keys.
    pub fn table(&self, known: &[&str]) -> Option<Table<'a>> {
        let mut entries = self.entries()?;
        for entry in entries.iter().filter(|entry| !known.contains(&entry.key)) {
            let hint = match closest(entry.key, known.iter().copied()) {
                Some(key) => format!("did you mean `{key}`?"),
                None => format!("the keys here are: {}", known.join(", ")),
            };
            entry.error(format!("unknown key `{}` in `{}`", entry.key, self.key), hint);
        }
        entries.retain(|entry| known.contains(&entry.key));
        Some(Table { node: *self, entries })
    }

    pub fn json(&self) -> Option<Value> {
        match self.value {
            DeValue::String(text) => Some(text.as_ref().into()),
            DeValue::Boolean(flag) => Some((*flag).into()),
            DeValue::Datetime(time) => Some(time.to_string().into()),
            DeValue::Integer(_) => {
                self.integer().map(Value::from).or_else(|| self.expected("within 64 bits", "42"))
            }
            DeValue::Float(written) => (written.as_str().parse().ok())
                .and_then(|number| serde_json::Number::from_f64(number).map(Value::Number))
                .or_else(|| self.expected("a finite number", "0.5")),
            DeValue::Array(_) => Some(self.list()?.iter().filter_map(Self::json).collect()),
            DeValue::Table(_) => {
                let entry = |entry: &Self| Some((entry.key.to_owned(), entry.json()?));
                Some(self.entries()?.iter().filter_map(entry).collect())
            }
        }
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    pub fn require(&self, key: &str, example: &str) -> Option<Node<'a>> {
        self.get(key).or_else(|| {
            self.node.fail(
                format!("`{}` has no `{key}`", self.node.key),
                format!("add {key} = {example}"),
            )
        })
    }

    /// Reads an optional key.
    pub fn read<T>(&self, key: &str, how: impl FnOnce(&Node<'a>) -> Option<T>) -> Option<T> {
        how(&self.get(key)?)
    }

    /// Reads each item of an optional list.
    pub fn each<T>(&self, key: &str, how: impl FnMut(&Node<'a>) -> Option<T>) -> Vec<T> {
        self.read(key, Node::list).iter().flatten().filter_map(how).collect()
    }

    /// The entries of an optional table.
    pub fn entries(&self, key: &str) -> Vec<Node<'a>> {
        self.read(key, Node::entries).unwrap_or_default()
    }
}

/// What to do about a file that cannot be trusted.
pub fn remedy(untrusted: &Untrusted) -> String {
    match untrusted {
        Untrusted::Unreadable(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            "the daemon's user must be able to read it; and a running daemon reads only from the folders that its manifest named at the start, so restart it".into()
        }
        Untrusted::Unreadable(_) => "check the path, and that the daemon's user can read it".into(),
        Untrusted::Writable { path, .. } => {
            format!("whoever can edit it controls your keys; run: chmod go-w {}", path.display())
        }
        Untrusted::RootOnly(_) => "give it the daemon's group and the mode 640".into(),
        Untrusted::Foreign { .. } => {
            "it must belong to root or to the daemon's user".into()
        }
    }
}
