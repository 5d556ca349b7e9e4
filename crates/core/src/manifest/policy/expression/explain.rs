//! A fault in words. No literal of the expression is quoted, since one could be a pasted key.

use std::collections::BTreeSet;

use cel::common::ast::{IdedExpr, SourceInfo, operators as op};

use super::facts::plain_path;
use super::findings::{Demand, Fault};
use super::patterns::MATCHES;
use super::types::{Kind, Numeric, Type, Variant};
use crate::model::{closest, quotable};

const MOST_CHOICES: usize = 12;

pub struct Explanation {
    /// The rest of a sentence that begins with the expression's key.
    pub message: String,
    pub hint: String,
}

type Operand<'a> = (&'a IdedExpr, Type);

pub fn explain(Fault { demand, at, operands }: &Fault, source: &SourceInfo) -> Explanation {
    let all = Vec::from_iter(operands.iter().map(describe)).join(" and ");
    let (message, hint) = match (*demand, &operands[..]) {
        (Demand::Result(Kind::Bool), _) => (
            format!("must give true or false, and gives {all}"),
            "compare it with something, as in params.amount > 5000".into(),
        ),
        (Demand::Result(_), _) => (
            format!("must give a number, and gives {all}"),
            "convert text with double(…), count with size(…), or choose with TEST ? 9 : 3".into(),
        ),
        (Demand::Condition, _) => (
            format!("has {all} where true or false is needed"),
            "write out each comparison, as in params.a == 'x' || params.a == 'y'".into(),
        ),
        (Demand::Comparable, [one, other]) => comparison(one, other),
        (Demand::Form(name), _) => (
            format!("calls `{name}` in a way that CEL does not know"),
            "the forms are size(a), int(a), a.contains(b), a.startsWith(b) and a.matches(b)".into(),
        ),
        (Demand::Iterable, _) => (
            format!("looks for items in {all}"),
            "`in`, all, exists, map and filter take a list or a map; for text, use contains".into(),
        ),
        (Demand::Field(name), [(_, container)]) => (
            format!("reads `{}` of {all}, which has no such field", quotable(name)),
            field_hint(name, container),
        ),
        (Demand::Operands(name), _) => {
            let symbol = if name == MATCHES { "matches" } else { name }.replace('_', "");
            (format!("applies `{symbol}` to {all}"), operands_hint(name, operands).into())
        }
        _ => (format!("cannot use {all}"), "compare it with the schemas".into()),
    };
    let before =
        source.offset_for(at.id).and_then(|(start, _)| source.source.get(..start as usize));
    let place = before.map(|text| format!(", near character {}", text.chars().count() + 1));
    Explanation { message: message + &place.unwrap_or_default(), hint }
}

fn comparison(one: &Operand, other: &Operand) -> (String, String) {
    let kinds = [one.1.kinds(), other.1.kinds()];
    if !kinds[0].is_disjoint(&kinds[1]) {
        let (listed, asked) = if one.1.is_choices { (one, other) } else { (other, one) };
        let name = name(listed.0).unwrap_or("a value".into());
        return (
            format!("tests {name} for a value that it never has"),
            choices_hint(listed, asked),
        );
    }
    let has = |kind| kinds.iter().any(|side| side.contains(&kind));
    let hint = if has(Kind::List) {
        "to look for an item in a list, write ITEM in LIST"
    } else if has(Kind::Map) {
        "compare one of the map's fields"
    } else if has(Kind::Bool) {
        "write true or false, with no quotes"
    } else if has(Kind::Number) && has(Kind::Text) {
        "a number has no quotes, and text has them; int(…) and string(…) convert"
    } else {
        "compare values of one type"
    };
    let (one, other) = (describe(one), describe(other));
    (format!("compares {one} with {other}, which are never equal"), hint.into())
}

fn choices_hint((_, listed): &Operand, (_, asked): &Operand) -> String {
    // Each operation has added its own copy of what was typed.
    let typed = BTreeSet::from_iter(texts(asked));
    if let Some(near) = typed.iter().find_map(|typed| closest(typed, texts(listed))) {
        return format!("did you mean '{near}'?");
    }
    let spelled = listed.variants.iter().filter_map(|variant| match variant {
        Variant::ExactText(text) => Some(format!("'{}'", quotable(text))),
        Variant::Number(_, range) => Some(range.low.to_string()),
        Variant::Bool(flag) => Some(flag.to_string()),
        _ => None,
    });
    format!("here it can be {}", some_of(spelled.collect()))
}

fn field_hint(name: &str, container: &Type) -> String {
    let fields = container.variants.iter().filter_map(|variant| match variant {
        Variant::Map(fields, _) => Some(fields.keys().map(String::as_str)),
        _ => None,
    });
    let fields = BTreeSet::from_iter(fields.flatten().filter(|field| *field != name));
    match closest(name, fields.iter().copied()) {
        Some(near) => format!("did you mean `{}`?", quotable(near)),
        None if fields.is_empty() => {
            "check its schema; a length is size(a), and a list is searched with exists".into()
        }
        None => {
            let names = fields.into_iter().map(|field| quotable(field).to_owned());
            format!("its fields are {}", some_of(names.collect()))
        }
    }
}

fn operands_hint(name: &str, operands: &[Operand]) -> &'static str {
    let are_numbers = operands.iter().all(|(_, known)| known.kinds().contains(&Kind::Number));
    match name {
        op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS => {
            "both sides must be numbers, or both text; a number has no quotes, and size(…) gives a length"
        }
        op::MODULO => "it takes whole numbers; int(…) converts",
        op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE if are_numbers => {
            "CEL does no arithmetic across whole numbers and fractions; write double(params.price) * 1.2"
        }
        op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::NEGATE => {
            "a number has no quotes; int(…), double(…) and string(…) convert"
        }
        op::LOGICAL_NOT => "it takes true or false; put a comparison in brackets, or use has(…)",
        op::INDEX => "a list takes a number, and a map a name",
        "size" => "it takes text, a list or a map",
        "contains" | "startsWith" | "endsWith" | "matches" | MATCHES => {
            "it takes text; for a list, write ITEM in LIST or use exists"
        }
        _ => "it converts a number or text",
    }
}

fn describe((at, known): &Operand) -> String {
    let word = |kind| match kind {
        Kind::Bool => "a boolean",
        Kind::Number if known.range(Numeric::Double).is_none() => "a whole number",
        Kind::Number => "a number",
        Kind::Text => "text",
        Kind::Bytes => "bytes",
        Kind::List => "a list",
        Kind::Map => "a map",
        Kind::Other => "a type",
        Kind::Null => "null",
    };
    let words = match known.kinds() {
        kinds if kinds == Type::any().kinds() => "any value".to_owned(),
        kinds => Vec::from_iter(kinds.into_iter().map(word)).join(" or "),
    };
    name(at).map_or(words.clone(), |name| format!("{name} ({words})"))
}

fn name(at: &IdedExpr) -> Option<String> {
    let path = plain_path(at)?;
    // A parameter's name is one that an operation declares.
    let (declared, rest) = path.split_at(if path[0] == "params" { path.len().min(2) } else { 0 });
    let parts = declared.iter().map(String::as_str).chain(rest.iter().map(|part| quotable(part)));
    Some(format!("`{}`", Vec::from_iter(parts).join(".")))
}

fn texts(known: &Type) -> impl Iterator<Item = &str> {
    known.variants.iter().filter_map(|variant| match variant {
        Variant::ExactText(text) => Some(&**text),
        _ => None,
    })
}

fn some_of(all: BTreeSet<String>) -> String {
    let more = if all.len() > MOST_CHOICES { " and more" } else { "" };
    Vec::from_iter(all.into_iter().take(MOST_CHOICES)).join(", ") + more
}
