//! Putting arguments into a path so that each stays inside its segment.

use percent_encoding::percent_decode;

use super::arguments::Arguments;
use super::{Escape, Wire};
use crate::manifest::{Part, Segment};
use crate::model::Refusal;

/// `rest` is for the segments of a `{name*}`. An SDK's, with [`Escape::Path`], may end in a slash.
pub fn write<'a>(
    segments: &'a [Segment],
    arguments: &Arguments,
    rest: Escape,
    out: &mut Wire<'a>,
) -> Result<(), Refusal> {
    if segments.is_empty() {
        out.raw("/");
    }
    for segment in segments {
        match segment {
            Segment::Fixed(text) => {
                out.raw("/");
                out.raw(text);
            }
            Segment::Mixed(parts) => write_mixed(parts, arguments, out)?,
            Segment::Rest(index) => {
                let text = arguments.text(*index, "the path")?.unwrap_or_default();
                let folder = text.strip_suffix('/').filter(|_| matches!(rest, Escape::Path));
                for piece in folder.unwrap_or(&text).split('/') {
                    check(piece).map_err(|why| arguments.refuse(*index, why))?;
                    out.raw("/");
                    out.escaped(piece, rest);
                    out.check_size()?;
                }
                out.raw(folder.map_or("", |_| "/"));
            }
        }
    }
    Ok(())
}

fn write_mixed<'a>(
    parts: &'a [Part],
    arguments: &Arguments,
    out: &mut Wire<'a>,
) -> Result<(), Refusal> {
    out.raw("/");
    // An argument can also complete a dot segment that its neighbours began.
    let mut whole = String::new();
    let mut last_argument = None;
    for part in parts {
        match part {
            Part::Literal(text) => {
                out.raw(text);
                whole.push_str(text);
            }
            Part::Secret(name) => {
                out.secret(name, Escape::Path);
                whole.push('*');
            }
            Part::Argument(index) => {
                let text = arguments.text(*index, "the path")?.unwrap_or_default();
                check(&text).map_err(|why| arguments.refuse(*index, why))?;
                out.escaped(&text, Escape::Percent);
                whole.push_str(&text);
                last_argument = Some(*index);
            }
        }
    }
    match last_argument {
        Some(index) if parts.len() > 1 => check(&whole).map_err(|why| arguments.refuse(index, why)),
        _ => Ok(()),
    }
}

/// Refuses text that some server could read as a step out of the path. Some decode a path before
/// they split it, and a chain of proxies may decode it more than once.
pub fn check(text: &str) -> Result<(), &'static str> {
    if text.trim().is_empty() {
        return Err("goes into the path, where no segment may be empty");
    }
    if text.contains(char::is_control) {
        return Err("goes into the path, so it cannot hold a control character");
    }
    let mut bytes = std::borrow::Cow::from(text.as_bytes());
    for _ in 0..4 {
        let mut pieces = bytes.split(|byte| b"/\\;\0".contains(byte));
        if pieces.any(|piece| matches!(piece.trim_ascii(), b"." | b"..")) {
            return Err("goes into the path, so it cannot have `.` or `..` as a piece");
        }
        match percent_decode(&bytes).into() {
            std::borrow::Cow::Owned(decoded) => bytes = decoded.into(),
            std::borrow::Cow::<[u8]>::Borrowed(_) => return Ok(()),
        }
    }
    Err("goes into the path, so it cannot be percent-encoded again and again")
}
