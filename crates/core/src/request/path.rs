//! Putting arguments into a path so that each stays inside its segment.

use super::arguments::Arguments;
use super::traversal::check;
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
