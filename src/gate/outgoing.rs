//! An operation's `refuse`: kinds of data that must not be sent.

use percent_encoding::percent_decode;

use crate::model::{Code, Refusal};
use crate::request::Draft;
use crate::scan::Checks;

pub fn check(draft: &Draft) -> Result<(), Refusal> {
    let checks = Checks { redact: draft.operation().guard.refuse, injection: false };
    if checks.is_empty() {
        return Ok(());
    }
    let clear = |place: &str, text: &str| {
        match checks.json_or_text(text).redacted().keys().next() {
        None => Ok(()),
        Some(kind) => Err(Code::SensitiveArgument.because(format!(
            "{place} holds data of the kind `{kind}`, which this operation may not send; leave it out"
        ))),
    }
    };
    for (name, value) in draft.named_arguments() {
        // With its name, which helps to tell a phone number from other digits.
        clear(&format!("`{name}`"), &serde_json::json!({ name: value }).to_string())?;
    }
    for part in draft.composed_parts()? {
        let spaced: Vec<u8> =
            part.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        for reading in [String::from_utf8_lossy(&part), percent_decode(&spaced).decode_utf8_lossy()]
        {
            clear("the request", &reading)?;
        }
    }
    Ok(())
}
