//! Reading the operator's answers back out of an installed file, which may have been edited.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::template::{Answer, condition};
use super::{Ask, Preset};

/// The answer that the most lines agree on. Any other line counts as an edit.
pub fn answer(preset: &Preset, ask: &Ask, text: &str) -> Option<Answer> {
    let (mut votes, mut is_optional) = (Vec::<(Answer, usize)>::new(), false);
    for mut line in preset.manifest.lines() {
        if let Some((name, wants_empty, rest)) = condition(line) {
            is_optional |= name == ask.name;
            if ask.switch && name == ask.name && !wants_empty && text.lines().any(|it| it == rest) {
                return ask.accept("yes").ok();
            }
            line = rest;
        }
        for found in values(line, &ask.name, text).iter().filter_map(|it| ask.accept(it).ok()) {
            match votes.iter_mut().find(|(earlier, _)| earlier.as_str() == found.as_str()) {
                Some((_, count)) => *count += 1,
                None => votes.push((found, 1)),
            }
        }
    }
    // Of equals, the first.
    let chosen = votes.into_iter().rev().max_by_key(|(_, count)| *count).map(|(answer, _)| answer);
    chosen.or_else(|| ask.accept("").ok().filter(|_| is_optional))
}

/// The lines that `<<network>>` became.
pub fn network(text: &str) -> String {
    let line = |start| text.lines().find(|line| line.starts_with(start));
    let lines = ["allow_networks = ", "ca_file = "].into_iter().filter_map(line);
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// What each line of `text` that fits this line of a template has in the holes for `name`.
fn values(template: &str, name: &str, text: &str) -> Vec<String> {
    let (mut pattern, mut filters, mut rest) = (String::from("^"), Vec::new(), template);
    while let Some((before, (hole, after))) =
        rest.split_once("<<").and_then(|(before, hole)| Some((before, hole.split_once(">>")?)))
    {
        let (own, filter) = hole.split_once('|').unwrap_or((hole, ""));
        filters.extend((own == name).then_some(filter));
        pattern.extend([&*regex::escape(before), if own == name { "(.*?)" } else { ".*?" }]);
        rest = after;
    }
    let pattern = (!filters.is_empty()).then(|| format!("{pattern}{}$", regex::escape(rest)));
    let Some(Ok(pattern)) = pattern.as_deref().map(Regex::new) else { return Vec::new() };
    let holes = |line| {
        let found = pattern.captures(line)?;
        let each = found.iter().skip(1).zip(&filters);
        Some(Vec::from_iter(each.filter_map(|(hole, filter)| undo(hole?.as_str(), filter))))
    };
    text.lines().filter_map(holes).flatten().collect()
}

fn undo(written: &str, filter: &str) -> Option<String> {
    let table: BTreeMap<String, String> = toml::from_str(&format!("a = \"{written}\"")).ok()?;
    let text = table.into_values().next()?;
    match filter {
        "" => Some(text),
        "path" | "segment" => Some(percent_decode_str(&text).decode_utf8().ok()?.into_owned()),
        "regex" => Some(Regex::new(r"\\(.)").ok()?.replace_all(&text, "$1").into_owned()),
        _ => None,
    }
}
