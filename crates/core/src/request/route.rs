//! Whether a path falls under a route, and with what arguments.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::manifest::{Part, Segment};

/// Servers that choose a format by the path's suffix take any of these for the same resource.
const FORMATS: [&str; 10] =
    ["atom", "csv", "git", "html", "js", "json", "txt", "xml", "yaml", "yml"];

/// The text for each parameter, by its position.
pub type PathArguments = Vec<(usize, String)>;

/// The decoded segments, or `None` if one is not UTF-8.
pub fn segments(path: &str) -> Option<Vec<Cow<'_, str>>> {
    path.split('/').skip(1).map(|raw| percent_decode_str(raw).decode_utf8().ok()).collect()
}

pub fn fit(route: &[Segment], segments: &[Cow<str>]) -> Option<PathArguments> {
    let mut arguments = Vec::new();
    for (position, segment) in route.iter().enumerate() {
        let text = segments.get(position)?;
        match segment {
            Segment::Fixed(fixed) => (decode(fixed) == *text).then_some(())?,
            Segment::Mixed(parts) => fit_parts(parts, text, |text| text, &mut arguments)?,
            Segment::Rest(index) => {
                arguments.push((*index, segments[position..].join("/")));
                return Some(arguments);
            }
        }
    }
    (segments.len() == route.len() || route.is_empty() && segments == [""]).then_some(arguments)
}

/// Whether it fits for a server that ignores letter case, a final slash, `;a=b` and `.json`.
pub fn is_near(route: &[Segment], segments: &[Cow<str>]) -> bool {
    let route = Segment::without_final_slash(route);
    let segments = segments.strip_suffix(&["".into()]).unwrap_or(segments);
    let is_alike = |(segment, text): (&Segment, &Cow<str>)| {
        let text = lowered(Cow::Borrowed(text));
        let name = without_parameters(&text);
        match segment {
            Segment::Fixed(fixed) => {
                let fixed = lowered(decode(fixed));
                let fixed = without_parameters(&fixed);
                // The `.delete` of `chat.delete` is no format.
                let bare = fixed.rsplit_once('.').filter(|(_, format)| FORMATS.contains(format));
                let is_it = |name| name == fixed || bare.is_some_and(|(bare, _)| name == bare);
                is_it(name) || is_it(stem(name))
            }
            Segment::Mixed(parts) => [&*text, name, stem(name)]
                .iter()
                .any(|text| fit_parts(parts, text, lowered, &mut Vec::new()).is_some()),
            Segment::Rest(_) => true,
        }
    };
    let takes_more = matches!(route.last(), Some(Segment::Rest(_)));
    (segments.len() == route.len() || takes_more && segments.len() > route.len())
        && route.iter().zip(segments).all(is_alike)
}

/// The segments for a server that decodes a path before it splits it, and drops those that are
/// empty but for `;a=b`. `None` if they are the same.
pub fn split_again<'a>(segments: &'a [Cow<str>]) -> Option<Vec<Cow<'a, str>>> {
    let differs = |text: &Cow<str>| text.contains(['/', '\\']) || text.starts_with(';');
    let pieces = segments.iter().flat_map(|text| text.split(['/', '\\']));
    let pieces = pieces.filter(|piece| !without_parameters(piece).is_empty()).map(Cow::from);
    segments.iter().any(differs).then(|| pieces.collect())
}

/// The same for one that also decodes it several times, and trims its segments.
pub fn decode_again(segments: &[Cow<str>]) -> Option<Vec<Cow<'static, str>>> {
    segments.iter().any(|text| text.contains('%') || text.trim() != text).then(|| {
        let path = (0..3).fold(segments.join("/"), |path, _| decode(&path).into_owned());
        let pieces = path.split(['/', '\\']).map(str::trim);
        pieces
            .filter(|it| !without_parameters(it).is_empty())
            .map(|it| it.to_owned().into())
            .collect()
    })
}

/// Whether no segment of `one` admits more than that of `other`, for routes that fit one path.
pub fn is_within(one: &[Segment], other: &[Segment]) -> bool {
    let breadth = |route: &[Segment], at: usize| {
        let rest = route.last().filter(|last| matches!(last, Segment::Rest(_)));
        route.get(at).or(rest).map_or(0, Segment::breadth)
    };
    (0..one.len().max(other.len())).all(|at| breadth(one, at) <= breadth(other, at))
}

/// An argument ends where the text after it first stands, or the last one where that ends the segment.
fn fit_parts(
    parts: &[Part],
    mut text: &str,
    spelt: fn(Cow<str>) -> Cow<str>,
    arguments: &mut PathArguments,
) -> Option<()> {
    let mut open = None;
    for (position, part) in parts.iter().enumerate() {
        let literal = spelt(match part {
            Part::Literal(text) => decode(text),
            Part::Secret(name) => format!("{{{{{name}}}}}").into(),
            Part::Argument(index) => {
                open = Some(*index);
                continue;
            }
        });
        let (before, after) = match open {
            None => ("", text.strip_prefix(&*literal)?),
            Some(_) if position + 1 == parts.len() => (text.strip_suffix(&*literal)?, ""),
            Some(_) => text.split_once(&*literal)?,
        };
        arguments.extend(open.take().map(|index| (index, before.to_owned())));
        text = after;
    }
    arguments.extend(open.map(|index| (index, text.to_owned())));
    (open.is_some() || text.is_empty()).then_some(())
}

fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or(segment)
}

/// A name without its suffix. The `.1` of a version is none.
fn stem(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((stem, suffix)) if !stem.is_empty() && !suffix.starts_with(char::is_numeric) => stem,
        _ => name,
    }
}

fn decode(written: &str) -> Cow<'_, str> {
    percent_decode_str(written).decode_utf8_lossy()
}

fn lowered(text: Cow<str>) -> Cow<str> {
    if text.contains(char::is_uppercase) { text.to_lowercase().into() } else { text }
}
