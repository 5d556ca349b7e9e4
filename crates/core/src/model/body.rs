//! Reading the body of one of our own routes.

use serde::Deserialize;

use super::{Code, Refusal, without_bom};

/// `shape` says what would work. The parser's own message is not used, since it can quote the body.
pub fn json_object<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    shape: &'static str,
) -> Result<T, Refusal> {
    let body = without_bom(body).trim_ascii_start();
    match serde_json::from_slice(body) {
        // Serde would also fill a struct from an array.
        Ok(parsed) if body.starts_with(b"{") => Ok(parsed),
        Err(error) if !error.is_data() => Err(Code::InvalidJson.because(shape)),
        _ => Err(Code::InvalidArguments.because(shape)),
    }
}
