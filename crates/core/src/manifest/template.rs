//! The operator's text and tables, with the places for secrets and arguments marked.
//!
//! `{{NAME}}` and `{name}` are recognised here, at load time, and nowhere else. That is why an
//! agent's text can never become a reference to a secret.

use std::collections::BTreeSet;

use serde_json::Value;
use toml::de::DeValue;

use super::node::Node;
use super::place::Place;
use super::{Location, Param, Severity};
use crate::model::{Host, SecretName, closest};

/// A value in a query or a body.
#[derive(Clone)]
pub enum Template {
    /// A number or a boolean. Null, which TOML lacks, is a query key with no value, as in `?acl`.
    Fixed(Value),
    Text(Text),
    /// The argument for the parameter at this position, with its own type.
    Argument(usize),
    List(Vec<Template>),
    Table(Vec<(String, Template)>),
}

/// Text that may have secrets in it.
#[derive(Clone, Default)]
pub struct Text(pub Vec<Piece>);

#[derive(Clone)]
pub enum Piece {
    Literal(String),
    Secret(SecretName),
}

/// One mention of a secret, and the host that it would be sent to.
#[derive(Clone)]
pub struct SecretUse {
    pub name: SecretName,
    pub host: Host,
    /// A control character could change the meaning of the request there.
    pub in_header_or_url: bool,
    /// An operation captures it for this host, so it need not be in the vault yet.
    pub is_captured: bool,
    pub role: Role,
    /// If it is a user name, the secret that is its password.
    pub password: Option<SecretName>,
    /// Another host that the same mention needs it bound to.
    pub partner: Option<Host>,
    pub at: Location,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sent,
    /// It signs, and nothing that is sent holds it.
    PrivateKey,
    /// The daemon stores its successors, so it cannot be in an outside store.
    Renewed,
    /// Nor can this.
    OpensStore,
}

/// The secrets that a table mentions.
#[derive(Default)]
pub struct Mentions(Vec<Mention>);

struct Mention {
    name: SecretName,
    place: Place,
    at: Location,
    password: Option<SecretName>,
}

/// What the templates of one table can refer to, and what they did refer to.
#[derive(Default)]
pub struct Scope<'a> {
    pub params: &'a [Param],
    pub placed: BTreeSet<usize>,
    /// Parameters whose `{name}` stands inside a longer string, where it is plain text.
    pub embedded: BTreeSet<usize>,
    pub mentions: Mentions,
}

impl Mentions {
    pub fn bound_for(self, host: &Host) -> Vec<SecretUse> {
        let bind = |Mention { name, place, at, password }| SecretUse {
            name,
            host: host.clone(),
            in_header_or_url: place != Place::Body,
            is_captured: false,
            role: Role::Sent,
            password,
            partner: None,
            at,
        };
        self.0.into_iter().map(bind).collect()
    }

    /// Adds those of a user name, which goes with this password.
    pub(super) fn add_user_name(&mut self, user_name: Self, password: &Text) {
        let password = password.secrets().next();
        let mark = |mention| Mention { password: password.cloned(), ..mention };
        self.0.extend(user_name.0.into_iter().map(mark));
    }
}

impl Scope<'_> {
    /// The position of the parameter `name`, which is hereby placed.
    pub fn place(&mut self, name: &str, node: &Node) -> Option<usize> {
        let names = self.params.iter().map(|param| param.name.as_str());
        let Some(index) = names.clone().position(|declared| declared == name) else {
            let hint = match closest(name, names) {
                Some(declared) => format!("did you mean {{{declared}}}?"),
                None => "declare it, as in params.name = { type = \"string\" }; a secret takes two braces, {{NAME}}".to_owned(),
            };
            // A long one might be a pasted key.
            let shown = if name.len() <= 16 { name } else { "…" };
            return node.fail(format!("{{{shown}}} is not a declared parameter"), hint);
        };
        self.placed.insert(index);
        Some(index)
    }
}

impl Template {
    pub(super) fn read(node: &Node, place: Place, scope: &mut Scope) -> Option<Self> {
        match node.value {
            DeValue::String(text) => Self::from_text(text, node, place, scope),
            DeValue::Array(_) => {
                let items = node.list()?;
                Some(Self::List(items.iter().filter_map(|n| Self::read(n, place, scope)).collect()))
            }
            DeValue::Table(_) => Some(Self::Table(Self::entries(&node.entries()?, place, scope))),
            _ => node.json().map(Self::Fixed),
        }
    }

    pub(super) fn entries(nodes: &[Node], place: Place, scope: &mut Scope) -> Vec<(String, Self)> {
        let entry = |node: &Node| {
            if node.key.starts_with('{') && node.key.ends_with('}') {
                node.error("a key cannot be an argument or a secret", "only values are filled in");
            }
            Some((node.key.to_owned(), Self::read(node, place, scope)?))
        };
        nodes.iter().filter_map(entry).collect()
    }

    pub(super) fn from_text(
        text: &str,
        node: &Node,
        place: Place,
        scope: &mut Scope,
    ) -> Option<Self> {
        let name = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if let Some(name) = name.filter(|name| Param::is_name(name)) {
            return scope.place(name, node).map(Self::Argument);
        }
        let text = Text::read(text, node, place, &mut scope.mentions)?;
        let literals = text.literals();
        let mut braced =
            literals.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        if place == Place::Header && braced.any(Param::is_name) {
            node.report(
                Severity::Warning,
                format!("`{}` has a name in single braces, which is sent as written", node.key),
                "a secret is {{NAME}}; an argument is \"{name}\" with nothing around it",
            );
        }
        // In a GraphQL document, {name} selects a field.
        if !(place == Place::Body && node.key == "query") {
            let params = scope.params.iter().enumerate();
            let embedded =
                params.filter(|(_, param)| literals.contains(&format!("{{{}}}", param.name)));
            scope.embedded.extend(embedded.map(|(index, _)| index));
        }
        Some(Self::Text(text))
    }

    pub fn entries_if_table(&self) -> Option<&[(String, Self)]> {
        if let Self::Table(entries) = self { Some(entries) } else { None }
    }

    /// The value, unless it has an argument or a secret in it.
    pub fn constant(&self) -> Option<Value> {
        match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Text(text) => (!self.has_secret()).then(|| text.literals().into()),
            Self::Argument(_) => None,
            Self::List(items) => items.iter().map(Self::constant).collect(),
            Self::Table(entries) => {
                entries.iter().map(|(key, value)| Some((key.clone(), value.constant()?))).collect()
            }
        }
    }

    pub fn has_secret(&self) -> bool {
        self.any(&mut |inner| matches!(inner, Self::Text(text) if text.secrets().next().is_some()))
    }

    pub fn has_argument(&self) -> bool {
        self.any(&mut |inner| matches!(inner, Self::Argument(_)))
    }

    /// Whether `test` holds for this value or for any inside it.
    pub(super) fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::List(items) => items.iter().any(|item| item.any(test)),
                Self::Table(entries) => entries.iter().any(|(_, value)| value.any(test)),
                Self::Fixed(_) | Self::Text(_) | Self::Argument(_) => false,
            }
    }
}

impl Text {
    pub(super) fn read(
        text: &str,
        node: &Node,
        place: Place,
        mentions: &mut Mentions,
    ) -> Option<Self> {
        let Some(parsed) = Self::parse(text) else {
            return node.fail(
                format!("`{}` has a `{{{{` that does not begin a secret's name", node.key),
                "write a secret as {{NAME}}, and two literal braces as {{{{",
            );
        };
        let mention = |name: &SecretName| Mention {
            name: name.clone(),
            place,
            at: node.at(),
            password: None,
        };
        mentions.0.extend(parsed.secrets().map(mention));
        Some(parsed)
    }

    fn parse(mut text: &str) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut literal = String::new();
        while let Some((before, after)) = text.split_once("{{") {
            literal.push_str(before);
            if let Some(rest) = after.strip_prefix("{{") {
                literal.push_str("{{");
                text = rest;
                continue;
            }
            let (name, rest) = after.split_once("}}")?;
            pieces.push(Piece::Literal(std::mem::take(&mut literal)));
            pieces.push(Piece::Secret(SecretName::from_reference(name.trim())?));
            text = rest;
        }
        pieces.push(Piece::Literal(literal + text));
        pieces.retain(|piece| !matches!(piece, Piece::Literal(text) if text.is_empty()));
        Some(Self(pieces))
    }

    pub(super) fn joined(mut self, separator: &str, rest: Self) -> Self {
        self.0.push(Piece::Literal(separator.to_owned()));
        self.0.extend(rest.0);
        self
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Secret(name) => Some(name),
            Piece::Literal(_) => None,
        })
    }

    /// The text without its secrets.
    pub(super) fn literals(&self) -> String {
        let literal = |piece: &'_ Piece| match piece {
            Piece::Literal(text) => text.clone(),
            Piece::Secret(_) => String::new(),
        };
        self.0.iter().map(literal).collect()
    }
}
