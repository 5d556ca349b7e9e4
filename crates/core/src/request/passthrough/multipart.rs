//! A passthrough `multipart/form-data` body.
//!
//! Parsers of this format disagree on nearly everything that is optional in it, so only the plain
//! form that browsers, curl and SDKs send is accepted.

use std::ops::Range;

use http::HeaderMap;
use memchr::memmem;

use super::findings::Findings;
use super::format::{Format, is_utf8};
use super::refuse;
use crate::manifest::{Field, Home, Template};
use crate::model::Refusal;
use crate::request::arguments::{Arguments, scalar_text};
use crate::request::{Wire, invalid};

const LONGEST_HEAD: usize = 8 << 10;

pub struct Multipart<'r> {
    whole: &'r [u8],
    delimiter: String,
}

struct Part<'r> {
    name: &'r str,
    /// Not a file, and with no label that would have it read as anything but UTF-8.
    is_text: bool,
    is_file: bool,
    content: &'r [u8],
}

impl<'r> Multipart<'r> {
    pub fn search(
        whole: &'r [u8],
        boundary: &str,
        findings: &mut Findings,
    ) -> Result<Self, Refusal> {
        let odd = || {
            invalid(
                "the multipart body must be in its plain form: CRLF line ends, no preamble, and \
                     for each part a quoted name and at most a file name and a Content-Type"
                    .into(),
            )
        };
        let delimiter = format!("--{boundary}");
        // Every occurrence counts, so that none can be a delimiter to a more lenient parser alone.
        let mut starts = memmem::find_iter(whole, &delimiter);
        let mut rest = starts.next().filter(|at| *at == 0).ok_or_else(odd)? + delimiter.len();
        for start in starts {
            let Part { name, is_text, content, .. } =
                Part::parse(&whole[rest..start]).ok_or_else(odd)?;
            let text = || String::from_utf8(content.to_vec()).ok().filter(|_| is_text);
            if name == "_charset_"
                || findings
                    .pair(Home::Body, name, text)?
                    .is_some_and(|field| field.template.has_secret())
            {
                return Err(refuse(name, "cannot be part of a checked multipart body"));
            }
            rest = start + delimiter.len();
        }
        matches!(&whole[rest..], b"--" | b"--\r\n")
            .then_some(Self { whole, delimiter })
            .ok_or_else(odd)
    }

    pub fn write(
        &self,
        missing: &[&Field],
        arguments: &Arguments,
        out: &mut Wire,
    ) -> Result<(), Refusal> {
        for field in missing {
            let (name, delimiter) = (field.name(), &self.delimiter);
            let value = match &field.template {
                Template::Argument(index) => arguments.get(*index).cloned(),
                fixed => fixed.constant(),
            };
            let text = value.as_ref().and_then(scalar_text);
            let text = text.filter(|text| {
                !text.contains(delimiter) && !name.contains(delimiter) && is_plain(&name)
            });
            let text = text.ok_or_else(|| refuse(&name, "cannot be added to a multipart body"))?;
            out.raw(format!(
                "{delimiter}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n"
            ));
        }
        out.raw(self.whole);
        Ok(())
    }
}

/// Where a request's body has the content of a file, if it is multipart.
pub fn files(headers: &HeaderMap, body: &[u8]) -> Vec<Range<usize>> {
    let Ok(Some(Format::Multipart(boundary))) = Format::of_label(headers) else {
        return Vec::new();
    };
    let delimiter = format!("--{boundary}");
    let starts: Vec<_> = memmem::find_iter(body, &delimiter).collect();
    let file = |&[start, end]: &[usize; 2]| {
        let part = Part::parse(&body[start + delimiter.len()..end]).filter(|part| part.is_file)?;
        Some(end - 2 - part.content.len()..end - 2)
    };
    starts.array_windows().filter_map(file).collect()
}

impl<'r> Part<'r> {
    /// `between` is all from one delimiter to the next.
    fn parse(between: &'r [u8]) -> Option<Self> {
        let part = between.strip_prefix(b"\r\n")?.strip_suffix(b"\r\n")?;
        let end = memmem::find(&part[..part.len().min(LONGEST_HEAD)], b"\r\n\r\n")?;
        let content = &part[end + 4..];
        let (mut disposition, mut is_text, mut seen) = (None, true, Vec::new());
        for line in str::from_utf8(&part[..end]).ok()?.split("\r\n") {
            let (header, value) =
                line.split_once(": ").filter(|_| !line.contains(char::is_control))?;
            let header = header.to_ascii_lowercase();
            match &*header {
                _ if seen.contains(&header) => return None,
                "content-disposition" => disposition = Some(value),
                "content-type" if !has_name(value) => {
                    is_text = value
                        .strip_prefix("text/plain")
                        .is_some_and(|rest| is_utf8(rest.trim_start_matches(';')));
                }
                "content-length" if value == content.len().to_string() => {}
                "content-transfer-encoding" if matches!(value, "binary" | "8bit") => {}
                _ => return None,
            }
            seen.push(header);
        }
        let (name, rest) = disposition?.strip_prefix("form-data; name=\"")?.split_once('"')?;
        if !rest.is_empty() {
            let file = rest.strip_prefix("; filename=\"")?.strip_suffix('"')?;
            (!file.contains(['"', '\\']) && !has_name(file)).then_some(())?;
        }
        is_plain(name).then_some(Self {
            name,
            is_text: is_text && rest.is_empty(),
            // With an empty file name, Go and Django read it as an ordinary field.
            is_file: !rest.is_empty() && !rest.ends_with("=\"\""),
            content,
        })
    }
}

/// Free of all that some parser would unquote or decode.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.contains(['"', '\\', '%', ';', '='])
        && !name.contains(char::is_control)
}

/// Some parsers search all of a part's head for its name.
fn has_name(text: &str) -> bool {
    text.to_ascii_lowercase().replace([' ', '*'], "").contains("name=")
}
