//! An operation's `refuse`: kinds of data that must not be sent.

use percent_encoding::percent_decode;

use crate::model::{Code, Refusal};
use crate::request::Draft;
use crate::scan::{Checks, Kinds};

pub fn check(draft: &Draft) -> Result<(), Refusal> {
    let kinds = draft.refused_kinds();
    if kinds.is_empty() {
        return Ok(());
    }
    for (name, value) in draft.matches().flat_map(|found| found.arguments()) {
        // With its name, which helps to tell a phone number from other digits.
        let text = serde_json::json!({ name: value }).to_string();
        clear(kinds, &format!("`{name}`"), &text).map_err(|refusal| refusal.about(name))?;
    }
    draft.other_parts()?.iter().try_for_each(|part| check_part(kinds, part))
}

/// For a part of an SDK's request, or a WebSocket's message.
pub fn check_part(kinds: Kinds, part: &[u8]) -> Result<(), Refusal> {
    if kinds.is_empty() {
        return Ok(());
    }
    clear(kinds, "the request", &String::from_utf8_lossy(part))?;
    if memchr::memchr2(b'+', b'%', part).is_none() {
        return Ok(());
    }
    let spaced: Vec<u8> = part.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    clear(kinds, "the request", &percent_decode(&spaced).decode_utf8_lossy())
}

fn clear(kinds: Kinds, place: &str, text: &str) -> Result<(), Refusal> {
    let checks = Checks { redact: kinds, injection: false };
    let Some(kind) = checks.json_or_text(text).redacted().into_keys().next() else { return Ok(()) };
    Err(Code::SensitiveArgument.because(format!(
        "{place} holds data of the kind `{kind}`, which this operation may not send; leave it out"
    )))
}
