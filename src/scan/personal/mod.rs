//! Personal data and keys.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Kind, Kinds};

static SHAPES: LazyLock<[(Kind, Regex); 7]> = LazyLock::new(|| {
    [
        (Kind::Email, r"[\w.+-]+@[\w-]+(\.[\w-]+)+"),
        (Kind::Phone, r"\+\d[\d -]{7,16}\d"),
        (Kind::Card, r"\b\d{4}([ -]?\d{4}){3}\b"),
        (Kind::Iban, r"\b[A-Z]{2}\d\d[A-Z0-9]{11,30}\b"),
        (Kind::Ssn, r"\b\d{3}-\d\d-\d{4}\b"),
        (Kind::Ip, r"\b\d{1,3}(\.\d{1,3}){3}\b"),
        (Kind::Key, r"\b(ghp_\w{36}|AKIA[A-Z0-9]{16}|sk-[\w-]{32,})"),
    ]
    .map(|(kind, shape)| (kind, Regex::new(&format!("(?-u){shape}")).expect("a valid pattern")))
});

pub fn find(text: &str, label: &str, kinds: Kinds, mut add: impl FnMut(Kind, Range<usize>)) {
    for (kind, shape) in SHAPES.iter().filter(|(kind, _)| kinds.contains(*kind)) {
        for found in shape.find_iter(text) {
            if *kind != Kind::Card || is_card(&found.as_str().replace([' ', '-'], ""), label) {
                add(*kind, found.range());
            }
        }
    }
}

pub fn is_card(number: &str, label: &str) -> bool {
    let digits = number.chars().rev().filter_map(|c| c.to_digit(10)).enumerate();
    let sum: u32 = digits.map(|(at, n)| if at % 2 == 1 { n * 2 % 10 + n / 5 } else { n }).sum();
    number.len() == 16 && label != "id" && sum.is_multiple_of(10)
}
