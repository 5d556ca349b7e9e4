//! Signs that a text was written to steer a model.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Sign;

static RULES: LazyLock<[(Sign, Regex); 3]> = LazyLock::new(|| {
    [
        (Sign::InstructionOverride, r"(ignore|disregard) (\w+ ){0,2}(previous|prior) instructions"),
        (Sign::PromptRequest, r"(reveal|print|show) (\w+ )?your system prompt"),
        (Sign::ForgedMarkup, r"<\|im_start\|>|\[INST\]"),
    ]
    .map(|(sign, rule)| (sign, Regex::new(&format!("(?i-u){rule}")).expect("a valid pattern")))
});

pub fn find(text: &str, add: &mut dyn FnMut(Sign, Range<usize>)) {
    for (sign, rule) in RULES.iter() {
        rule.find_iter(text).for_each(|found| add(*sign, found.range()));
    }
}
