//! An operation's `returns`: how much of the API's answer the agent may see.

use http::HeaderName;

use super::node::Node;
use super::{KEY_HEADERS, Severity};

#[derive(Clone, Default)]
pub enum Returns {
    /// Whether the call succeeded, and nothing else.
    Ok,
    #[default]
    Status,
    Fields(Fields),
    Body,
    /// The body as one string, character for character.
    Text,
}

/// A tree of field names. A field with no children is returned whole.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Fields(Vec<(String, Fields)>);

impl Returns {
    pub fn has_data(&self) -> bool {
        matches!(self, Self::Fields(_) | Self::Body | Self::Text)
    }

    /// One entry of `returns_headers`.
    pub(super) fn header(&self, node: &Node) -> Option<HeaderName> {
        if !self.has_data() {
            return node.fail("headers come back only beside data", "list fields in `returns`");
        }
        match node.text()?.trim().parse::<HeaderName>() {
            Ok(name) if KEY_HEADERS.contains(&name.as_str()) || name == "set-cookie" => {
                node.fail(format!("`{name}` carries a credential"), "remove it")
            }
            Ok(name) if name != "data" => Some(name),
            _ => node.fail("no header of this name can be returned", "for example: [\"Link\"]"),
        }
    }

    pub(super) fn read(node: &Node) -> Option<Self> {
        let hint =
            "use \"status\", \"ok\", \"body\", \"text\" or a list such as [\"id\", \"user.login\"]";
        if let Some(word) = node.value.as_str() {
            return match word.trim().to_lowercase().as_str() {
                "ok" => Some(Self::Ok),
                "status" => Some(Self::Status),
                "body" => Some(Self::Body),
                "text" => Some(Self::Text),
                _ => node.fail("`returns` has an unknown value", hint),
            };
        }
        Fields::read(node).map(Self::Fields)
    }
}

impl Fields {
    /// At every depth.
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, inner)| 1 + inner.count()).sum()
    }

    pub(super) fn read(node: &Node) -> Option<Self> {
        let items = node.list()?;
        if items.is_empty() {
            return node.fail(
                format!("`{}` lists no field", node.key),
                "for example: [\"id\", \"user.login\"]",
            );
        }
        let mut fields = Self::default();
        for item in &items {
            if item
                .value
                .as_str()
                .is_some_and(|dotted| dotted.split('.').any(|name| name.parse::<u8>().is_ok()))
            {
                item.report(
                    Severity::Warning,
                    "a number in a field is an object's key, and not a position in an array",
                    "\"choices.text\" reaches into every element of the array `choices`",
                );
            }
            if item.text().is_some_and(|dotted| !fields.add(dotted.trim())) {
                item.error(
                    "a field is names joined by dots, with no wildcard or index",
                    "\"labels.name\" reaches into every element of the array `labels`",
                );
            }
        }
        Some(fields)
    }

    /// Adds a dotted name, in which `\.` is a literal dot. Returns whether it was well formed.
    pub fn add(&mut self, dotted: &str) -> bool {
        let escaped = dotted.replace("\\.", "\0");
        let names: Vec<String> = escaped.split('.').map(|name| name.replace('\0', ".")).collect();
        let is_name =
            |name: &String| !matches!(name.as_str(), "" | "*" | "$") && !name.contains([']', ',']);
        let valid = names.len() <= 64 && names.iter().all(is_name);
        if valid {
            self.insert(&names);
        }
        valid
    }

    pub fn insert(&mut self, names: &[String]) {
        let Some((first, rest)) = names.split_first() else { return self.0.clear() };
        match self.0.iter_mut().find(|(name, _)| name == first) {
            Some((_, inner)) if inner.is_whole() => {}
            Some((_, inner)) => inner.insert(rest),
            None => {
                let mut inner = Self::default();
                inner.insert(rest);
                self.0.push((first.clone(), inner));
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<(&str, &Self)> {
        self.0.iter().find(|(field, _)| field == name).map(|(field, inner)| (field.as_str(), inner))
    }

    /// Whether it selects at least a part of each of these fields.
    pub(super) fn has_all(&self, wanted: &Self) -> bool {
        let has =
            |(name, inner): &(String, Self)| self.get(name).is_some_and(|it| it.1.has_all(inner));
        self.is_whole() || wanted.0.iter().all(has)
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }
}
