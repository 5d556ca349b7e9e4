//! The values that a part of an expression can have.
//!
//! A [`Type`] may hold values that never occur, but lacks none that does. So what it rules out is
//! impossible, and what is unknown is never an error.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use crate::manifest::Schema;

/// With no variants, there is never a value: evaluation fails.
#[derive(Clone, Default)]
pub struct Type {
    pub variants: Vec<Variant>,
    /// Its values were listed one by one, as in an `enum`, so to ask for another is a typo.
    pub is_choices: bool,
}

#[derive(Clone)]
pub enum Variant {
    Null,
    Bool(bool),
    Number(Numeric, Range),
    ExactText(Rc<str>),
    /// Any text of such a length that meets the schema.
    Text(Range, Option<Arc<Schema>>),
    Bytes,
    /// Its length, and its items.
    List(Range, Inner),
    /// The fields that it may have, and what any other field is.
    Map(Rc<BTreeMap<String, Type>>, Inner),
    /// A type or an optional, as a value.
    Other,
}

/// The type of a list's items or a map's fields. `None` stands for any.
#[derive(Clone, Default)]
pub struct Inner(Option<Rc<Type>>);

/// Values of different kinds are never equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Number,
    Text,
    Bytes,
    List,
    Map,
    Other,
    Null,
}

/// CEL compares these with each other, but does no arithmetic across them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numeric {
    Int,
    Uint,
    Double,
}

/// Both ends are included.
#[derive(Clone, Copy, PartialEq)]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

impl Type {
    pub fn any() -> Self {
        let numbers = Numeric::ALL.map(|numeric| Variant::Number(numeric, Range::ALL));
        let rest = [
            Variant::Null,
            Variant::Bool(true),
            Variant::Bool(false),
            Variant::Text(Range::LENGTHS, None),
            Variant::Bytes,
            Variant::List(Range::LENGTHS, Inner::default()),
            Variant::Map(Rc::default(), Inner::default()),
            Variant::Other,
        ];
        numbers.into_iter().chain(rest).collect()
    }

    pub fn boolean(may_be_true: bool, may_be_false: bool) -> Self {
        let values = [may_be_true.then_some(true), may_be_false.then_some(false)];
        values.into_iter().flatten().map(Variant::Bool).collect()
    }

    pub fn number(numeric: Numeric, range: Range) -> Self {
        let range = if numeric == Numeric::Double { range } else { range.whole() };
        range.if_any().map(|range| Variant::Number(numeric, range)).into_iter().collect()
    }

    pub fn text() -> Self {
        Variant::Text(Range::LENGTHS, None).into()
    }

    /// A map with no fields but these.
    pub fn record(fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        Variant::Map(Rc::new(fields.into_iter().collect()), Self::default().into()).into()
    }

    /// What is equal to this value.
    pub fn exact(value: &Value) -> Self {
        match value {
            Value::Null => Variant::Null.into(),
            Value::Bool(flag) => Variant::Bool(*flag).into(),
            Value::Number(number) => {
                let range = number.as_f64().map_or(Range::ALL, Range::only);
                let double = Self::number(Numeric::Double, range);
                let double = if number.is_f64() { double } else { Self::default() };
                double.or(Self::number(Numeric::Int, range))
            }
            Value::String(text) => Variant::ExactText(text.as_str().into()).into(),
            Value::Array(items) => {
                let length = Range::only(items.len() as f64);
                Variant::List(length, Self::union(items.iter().map(Self::exact)).into()).into()
            }
            Value::Object(fields) => {
                Self::record(fields.iter().map(|(name, field)| (name.clone(), Self::exact(field))))
            }
        }
    }

    pub fn as_choices(&self) -> Self {
        Self { is_choices: true, ..self.clone() }
    }

    pub fn union(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().fold(Self::default(), Self::or)
    }

    pub fn or(mut self, other: Self) -> Self {
        self.is_choices =
            (self.is_choices || self.is_never()) && (other.is_choices || other.is_never());
        self.variants.extend(other.variants);
        self
    }

    /// Those of its values that may be equal to one of the other's.
    pub fn and(&self, other: &Self) -> Self {
        let common = self.pairs(other).flat_map(|(one, other)| one.and(other).variants);
        Self { variants: common.collect(), is_choices: self.is_choices || other.is_choices }
    }

    pub fn pairs<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a Variant, &'a Variant)> {
        self.variants.iter().flat_map(|one| other.variants.iter().map(move |other| (one, other)))
    }

    pub fn is_never(&self) -> bool {
        self.variants.is_empty()
    }

    pub fn may_be(&self, value: bool) -> bool {
        self.variants.iter().any(|variant| matches!(variant, Variant::Bool(own) if *own == value))
    }

    pub fn kinds(&self) -> BTreeSet<Kind> {
        self.variants.iter().map(Variant::kind).collect()
    }

    /// The least range that holds its numbers of this sort, if it has any.
    pub fn range(&self, numeric: Numeric) -> Option<Range> {
        let ranges = self.variants.iter().filter_map(|variant| match variant {
            Variant::Number(own, range) if *own == numeric => Some(*range),
            _ => None,
        });
        ranges.reduce(|one, other| Range::new(one.low.min(other.low), one.high.max(other.high)))
    }
}

impl Variant {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Number(..) => Kind::Number,
            Self::ExactText(_) | Self::Text(..) => Kind::Text,
            Self::Bytes => Kind::Bytes,
            Self::List(..) => Kind::List,
            Self::Map(..) => Kind::Map,
            Self::Other => Kind::Other,
        }
    }

    /// Whether both stand for one value, and for the same.
    pub fn is_always(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(one), Self::Bool(other)) => one == other,
            (Self::Number(_, one), Self::Number(_, other)) => one == other && one.low == one.high,
            (Self::ExactText(one), Self::ExactText(other)) => one == other,
            _ => false,
        }
    }

    fn and(&self, other: &Self) -> Type {
        let common = match (self, other) {
            (Self::Number(numeric, one), Self::Number(others, other)) => {
                let range = one.and(*other);
                let range = if *others == Numeric::Double { range } else { range.whole() };
                return Type::number(*numeric, range);
            }
            (exact @ Self::ExactText(text), Self::Text(length, schema))
            | (Self::Text(length, schema), exact @ Self::ExactText(text)) => {
                let fits = length.and(Range::only(text.chars().count() as f64)).if_any().is_some()
                    && schema.as_ref().is_none_or(|own| own.check(&(**text).into()).is_ok());
                fits.then(|| exact.clone())
            }
            (Self::Text(one, schema), Self::Text(other, others)) => (one.and(*other).if_any())
                .map(|length| Self::Text(length, schema.clone().or(others.clone()))),
            (Self::List(one, items), Self::List(other, others)) => {
                let (length, items) = (one.and(*other), items.and(others));
                let length = if items.is_never() { length.and(Range::only(0.0)) } else { length };
                length.if_any().map(|length| Self::List(length, items))
            }
            (Self::Map(fields, rest), Self::Map(others, others_rest)) => {
                let field = |name: &String| {
                    let one = fields.get(name).cloned().unwrap_or_else(|| rest.get());
                    let other = others.get(name).cloned().unwrap_or_else(|| others_rest.get());
                    (name.clone(), one.and(&other))
                };
                let fields = fields.keys().chain(others.keys()).map(field).collect();
                Some(Self::Map(Rc::new(fields), rest.and(others_rest)))
            }
            (Self::Bytes, Self::Bytes) | (Self::Other, Self::Other) => Some(self.clone()),
            _ => self.is_always(other).then(|| self.clone()),
        };
        common.into_iter().collect()
    }
}

impl Inner {
    pub fn get(&self) -> Type {
        self.0.as_deref().cloned().unwrap_or_else(Type::any)
    }

    pub fn is_never(&self) -> bool {
        self.0.as_ref().is_some_and(|known| known.is_never())
    }

    fn and(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Some(one), Some(other)) => one.and(other).into(),
            (one, other) => Self(one.clone().or(other.clone())),
        }
    }
}

impl Numeric {
    pub const ALL: [Self; 3] = [Self::Int, Self::Uint, Self::Double];
}

impl Range {
    pub const ALL: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
    pub const LENGTHS: Self = Self { low: 0.0, high: f64::INFINITY };
    /// From here on an `f64` cannot hold every whole number, so a bound is not trusted.
    const INEXACT: f64 = (1u64 << 53) as f64;

    pub fn new(low: f64, high: f64) -> Self {
        Self {
            low: if low > -Self::INEXACT { low.min(Self::INEXACT) } else { f64::NEG_INFINITY },
            high: if high < Self::INEXACT { high.max(-Self::INEXACT) } else { f64::INFINITY },
        }
    }

    pub fn only(value: f64) -> Self {
        Self::new(value, value)
    }

    pub fn and(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    pub fn if_any(self) -> Option<Self> {
        (self.low <= self.high).then_some(self)
    }

    fn whole(self) -> Self {
        Self { low: self.low.ceil(), high: self.high.floor() }
    }
}

impl From<Variant> for Type {
    fn from(variant: Variant) -> Self {
        Self::from_iter([variant])
    }
}

impl FromIterator<Variant> for Type {
    fn from_iter<I: IntoIterator<Item = Variant>>(variants: I) -> Self {
        Self { variants: variants.into_iter().collect(), is_choices: false }
    }
}

impl From<Type> for Inner {
    fn from(known: Type) -> Self {
        Self(Some(Rc::new(known)))
    }
}
