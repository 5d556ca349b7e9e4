//! Path templates, such as `/repos/acme/{repo}/contents/{file*}`.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::node::Node;
use super::place::Place;
use super::template::Scope;
use super::{Piece, Text};
use crate::model::SecretName;

/// What stands between two slashes.
#[derive(Clone)]
pub enum Segment {
    /// Percent-encoded already.
    Fixed(String),
    Mixed(Vec<Part>),
    /// `{name*}`: an argument that supplies all the remaining segments.
    Rest(usize),
}

#[derive(Clone)]
pub enum Part {
    /// Percent-encoded already.
    Literal(String),
    Secret(SecretName),
    Argument(usize),
}

impl Segment {
    pub fn fixed(&self) -> Option<&str> {
        if let Self::Fixed(text) = self { Some(text) } else { None }
    }

    pub fn without_final_slash(path: &[Self]) -> &[Self] {
        match path {
            [rest @ .., last] if last.fixed() == Some("") => rest,
            _ => path,
        }
    }

    /// How much it admits, from 0 for one text to 3 for any number of segments.
    pub fn breadth(&self) -> u8 {
        match self {
            Self::Mixed(parts) if matches!(parts[..], [Part::Argument(_)]) => 2,
            Self::Mixed(_) if self.argument().is_some() => 1,
            Self::Mixed(_) | Self::Fixed(_) => 0,
            Self::Rest(_) => 3,
        }
    }

    pub fn has_argument(&self, index: usize) -> bool {
        match self {
            Self::Mixed(parts) => {
                parts.iter().any(|part| matches!(part, Part::Argument(own) if *own == index))
            }
            _ => self.argument() == Some(index),
        }
    }

    /// The position of the first parameter that goes into it.
    pub fn argument(&self) -> Option<usize> {
        let of_part =
            |part: &Part| if let Part::Argument(index) = part { Some(*index) } else { None };
        match self {
            Self::Fixed(_) => None,
            Self::Mixed(parts) => parts.iter().find_map(of_part),
            Self::Rest(index) => Some(*index),
        }
    }
}

/// What a URL's path cannot hold as it is. The operator's own `%41` stays as written.
const NOT_IN_PATHS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Reads a path that is empty or begins with a slash.
pub fn read(path: &str, node: &Node, scope: &mut Scope) -> Vec<Segment> {
    let mut written = path.split('/').skip(1).peekable();
    let mut segments = Vec::new();
    while let Some(text) = written.next() {
        let rest = text.strip_prefix('{').and_then(|text| text.strip_suffix("*}"));
        segments.extend(match rest {
            Some(name) if written.peek().is_none() => {
                argument(name, node, scope).map(Segment::Rest)
            }
            _ => segment(text, node, scope),
        });
    }
    segments
}

fn segment(text: &str, node: &Node, scope: &mut Scope) -> Option<Segment> {
    if matches!(&*percent_decode_str(text).decode_utf8_lossy(), "." | "..") {
        return node.fail("the path has a `.` or `..` segment", "write the path that it leads to");
    }
    if let Some(name) =
        text.strip_prefix(':').filter(|name| scope.params.iter().any(|param| param.name == *name))
    {
        scope.place(name, node);
        return node
            .fail(format!("`:{name}` would be sent as written"), format!("write {{{name}}}"));
    }
    let mut parts = Vec::new();
    for piece in Text::read(text, node, Place::Url, &mut scope.mentions)?.0 {
        match piece {
            Piece::Secret(name) => parts.push(Part::Secret(name)),
            Piece::Literal(text) => split_arguments(&text, node, scope, &mut parts)?,
        }
    }
    Some(match parts.as_slice() {
        [] => Segment::Fixed(String::new()),
        [Part::Literal(text)] => Segment::Fixed(text.clone()),
        _ => Segment::Mixed(parts),
    })
}

fn split_arguments(
    text: &str,
    node: &Node,
    scope: &mut Scope,
    parts: &mut Vec<Part>,
) -> Option<()> {
    let unmatched = || node.fail("the path has an unmatched brace", "write an argument as {name}");
    for (position, piece) in text.split('{').enumerate() {
        let literal = match piece.split_once('}') {
            None if position == 0 => piece,
            Some((name, after)) if position > 0 && !after.contains('}') => {
                parts.extend(argument(name, node, scope).map(Part::Argument));
                after
            }
            _ => return unmatched(),
        };
        // A bare % would join up with the first characters of an argument.
        let is_escape = |rest: &str| rest.get(..2).is_some_and(|hex| const_hex::check(hex).is_ok());
        if !literal.split('%').skip(1).all(is_escape) {
            return node.fail("the path has a `%` that begins no escape", "write it as %25");
        }
        if !literal.is_empty() {
            parts.push(Part::Literal(utf8_percent_encode(literal, NOT_IN_PATHS).to_string()));
        }
    }
    Some(())
}

fn argument(name: &str, node: &Node, scope: &mut Scope) -> Option<usize> {
    if let Some(name) = name.strip_suffix('*') {
        scope.place(name, node);
        return node.fail(
            format!("{{{name}*}} must be the whole last segment of the path"),
            format!("for a single segment, write {{{name}}}"),
        );
    }
    let index = scope.place(name.trim(), node)?;
    if scope.params[index].may_be_absent() {
        node.error(
            format!("`{name}` is in the path, so it cannot be optional"),
            "give it a `default`",
        );
    }
    Some(index)
}
