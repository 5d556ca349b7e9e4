//! What CEL's operators and functions give, for operands of known types.

use cel::common::ast::{LiteralValue, operators as op};

use super::ENV;
use super::patterns::{MATCHES, Patterns};
use super::references::KNOWN;
use super::types::{Kind, Numeric, Range, Type, Variant};

/// `None` if it takes no operands of those types.
pub fn apply(name: &str, operands: &[Type], patterns: &Patterns) -> Option<Type> {
    let result = match (name, operands) {
        (op::LOGICAL_NOT, [one]) => not(one),
        (op::NEGATE, [one]) => Type::union([Numeric::Int, Numeric::Double].map(|numeric| {
            let negated = |range: Range| Type::number(numeric, Range::new(-range.high, -range.low));
            one.range(numeric).map(negated).unwrap_or_default()
        })),
        (op::LESS, [one, other]) | (op::GREATER, [other, one]) => less(one, other),
        (op::GREATER_EQUALS, [one, other]) | (op::LESS_EQUALS, [other, one]) => {
            not(&less(one, other))
        }
        (op::ADD, [one, other]) => arithmetic(name, one, other).or(concatenation(one, other)),
        (op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO, [one, other]) => {
            arithmetic(name, one, other)
        }
        (op::INDEX, [container, key]) => return index(container, key),
        ("size", [one]) => Type::union(one.variants.iter().map(size)),
        ("contains" | "startsWith" | "endsWith" | "matches" | MATCHES, [text, part]) => {
            search(name, text, part, patterns)
        }
        ("int" | "uint" | "double" | "string" | "bool" | "bytes", [one]) => convert(name, one),
        (KNOWN, [_]) => Type::boolean(true, true),
        ("dyn", [one]) => one.clone(),
        ("type", [_]) => Variant::Other.into(),
        _ => Type::any(),
    };
    (!result.is_never()).then_some(result)
}

/// Whether the function is called as `name(a)` or `a.name()`, and with how many operands.
pub fn has_form(name: &str, is_method: bool, operands: usize) -> bool {
    if name == KNOWN {
        return !is_method && operands == 1;
    }
    ENV.function(name).is_none_or(|function| {
        let mut forms = function.overloads();
        forms.any(|form| {
            (form.is_member_function(), form.arg_types().len()) == (is_method, operands)
        })
    })
}

pub fn literal(value: &LiteralValue) -> Type {
    match value {
        LiteralValue::Null => Variant::Null.into(),
        LiteralValue::Boolean(flag) => Variant::Bool(*flag.inner()).into(),
        LiteralValue::Int(whole) => Type::number(Numeric::Int, Range::only(*whole.inner() as f64)),
        LiteralValue::UInt(whole) => {
            Type::number(Numeric::Uint, Range::only(*whole.inner() as f64))
        }
        LiteralValue::Double(number) => Type::number(Numeric::Double, Range::only(*number.inner())),
        LiteralValue::String(text) => Variant::ExactText(text.inner().into()).into(),
        LiteralValue::Bytes(_) => Variant::Bytes.into(),
    }
}

pub fn not(one: &Type) -> Type {
    Type::boolean(one.may_be(false), one.may_be(true))
}

pub fn equals(one: &Type, other: &Type) -> Type {
    let may_differ = one.pairs(other).any(|(one, other)| !one.is_always(other));
    Type::boolean(!one.and(other).is_never(), may_differ)
}

/// What a loop or `in` goes over: a list's items, or a map's keys.
pub fn members(container: &Type) -> Option<Type> {
    let of = |variant: &Variant| match variant {
        Variant::List(_, items) => Some(items.get()),
        Variant::Map(fields, rest) if rest.is_never() => {
            let keys = fields.keys().map(|key| Variant::ExactText(key.as_str().into()));
            Some(Type::from_iter(keys).as_choices())
        }
        Variant::Map(..) => Some(Type::any()),
        _ => None,
    };
    container.variants.iter().filter_map(of).reduce(Type::or)
}

pub fn index(container: &Type, key: &Type) -> Option<Type> {
    let at = |pair: (&Variant, &Variant)| match pair {
        (Variant::List(_, items), Variant::Number(..)) => Some(items.get()),
        (Variant::Map(fields, rest), Variant::ExactText(name)) => {
            Some(fields.get(&**name).cloned().unwrap_or_else(|| rest.get()))
        }
        (Variant::Map(fields, rest), Variant::Text(..)) => {
            Some(Type::union(fields.values().cloned()).or(rest.get()))
        }
        (Variant::Map(_, rest), _) if !rest.is_never() => Some(rest.get()),
        _ => None,
    };
    container.pairs(key).filter_map(at).reduce(Type::or).map(bounded)
}

/// Forgets a type that has grown large, so that a chain of operators cannot multiply it.
pub fn bounded(known: Type) -> Type {
    if known.variants.len() > 10_000 { Type::any() } else { known }
}

fn less(one: &Type, other: &Type) -> Type {
    let (mut may_hold, mut may_fail) = (false, false);
    for pair in one.pairs(other) {
        let (holds, fails) = match pair {
            (Variant::Number(_, one), Variant::Number(_, other)) => {
                (one.low < other.high, one.high >= other.low)
            }
            (Variant::Bool(one), Variant::Bool(other)) => (one < other, one >= other),
            (Variant::ExactText(one), Variant::ExactText(other)) => (one < other, one >= other),
            (one, other) => {
                let is_ordered = [Kind::Text, Kind::Bytes].contains(&one.kind());
                let fits = is_ordered && one.kind() == other.kind();
                (fits, fits)
            }
        };
        (may_hold, may_fail) = (may_hold || holds, may_fail || fails);
    }
    Type::boolean(may_hold, may_fail)
}

fn arithmetic(name: &str, one: &Type, other: &Type) -> Type {
    let of = |numeric| {
        let (one, other) = (one.range(numeric)?, other.range(numeric)?);
        let is_positive = one.low >= 0.0 && other.low > 0.0;
        let range = match name {
            op::ADD => corners(one, other, |a, b| a + b),
            op::SUBSTRACT => corners(one, other, |a, b| a - b),
            op::MULTIPLY => corners(one, other, |a, b| a * b),
            op::MODULO if numeric == Numeric::Double => return None,
            op::MODULO if other.low > 0.0 => {
                Range::new(if is_positive { 0.0 } else { 1.0 - other.high }, other.high - 1.0)
            }
            op::DIVIDE if is_positive => Range::new(0.0, one.high / other.low),
            _ => Range::ALL,
        };
        Some(Type::number(numeric, range))
    };
    Type::union(Numeric::ALL.into_iter().filter_map(of))
}

/// For an operation whose extremes are at the ends of its operands' ranges.
fn corners(one: Range, other: Range, operation: fn(f64, f64) -> f64) -> Range {
    let all =
        [one.low, one.high].map(|a| [other.low, other.high].map(|b| operation(a, b))).concat();
    if all.iter().any(|corner| corner.is_nan()) {
        return Range::ALL;
    }
    let all = || all.iter().copied();
    Range::new(all().fold(f64::INFINITY, f64::min), all().fold(f64::NEG_INFINITY, f64::max))
}

fn concatenation(one: &Type, other: &Type) -> Type {
    let items = |of: &Type| {
        let lists = of.variants.iter().filter(|variant| variant.kind() == Kind::List);
        members(&lists.cloned().collect()).unwrap_or_default()
    };
    let of = |kind: &Kind| match kind {
        Kind::Text => Type::text(),
        Kind::Bytes => Variant::Bytes.into(),
        Kind::List => {
            Variant::List(Range::LENGTHS, bounded(items(one).or(items(other))).into()).into()
        }
        _ => Type::default(),
    };
    Type::union(one.kinds().intersection(&other.kinds()).map(of))
}

fn size(variant: &Variant) -> Type {
    let length = match variant {
        Variant::List(_, items) if items.is_never() => Range::only(0.0),
        Variant::Text(length, _) | Variant::List(length, _) => *length,
        Variant::ExactText(text) => Range::only(text.chars().count() as f64),
        Variant::Map(..) | Variant::Bytes => Range::LENGTHS,
        _ => return Type::default(),
    };
    Type::number(Numeric::Int, length)
}

fn search(name: &str, text: &Type, part: &Type, patterns: &Patterns) -> Type {
    let (mut may_hold, mut may_fail) = (false, false);
    let texts = |pair: &(&Variant, &Variant)| [pair.0.kind(), pair.1.kind()] == [Kind::Text; 2];
    for pair in text.pairs(part).filter(texts) {
        let known = match pair {
            (Variant::ExactText(text), Variant::ExactText(part)) => match name {
                "contains" => Some(text.contains(&**part)),
                "startsWith" => Some(text.starts_with(&**part)),
                "endsWith" => Some(text.ends_with(&**part)),
                _ => patterns.get(part).map(|pattern| pattern.is_match(text)),
            },
            _ => None,
        };
        (may_hold, may_fail) = (may_hold || known != Some(false), may_fail || known != Some(true));
    }
    Type::boolean(may_hold, may_fail)
}

fn convert(name: &str, from: &Type) -> Type {
    let to_number = |numeric| {
        let of = |variant: &Variant| match variant {
            Variant::Number(_, range) if numeric == Numeric::Double => {
                Type::number(numeric, *range)
            }
            Variant::Number(_, range) => {
                Type::number(numeric, Range::new(range.low.trunc(), range.high.trunc()))
            }
            Variant::Text(..) | Variant::ExactText(_) => Type::number(numeric, Range::ALL),
            _ => Type::default(),
        };
        Type::union(from.variants.iter().map(of))
    };
    let (takes, gives): (&[Kind], Type) = match name {
        "int" => return to_number(Numeric::Int),
        "uint" => return to_number(Numeric::Uint),
        "double" => return to_number(Numeric::Double),
        "bool" => (&[Kind::Bool, Kind::Text], Type::boolean(true, true)),
        "bytes" => (&[Kind::Bytes, Kind::Text], Variant::Bytes.into()),
        _ if from.kinds() == [Kind::Text].into() => return from.clone(),
        _ => (&[Kind::Bool, Kind::Number, Kind::Text, Kind::Bytes], Type::text()),
    };
    if from.kinds().iter().any(|kind| takes.contains(kind)) { gives } else { Type::default() }
}
