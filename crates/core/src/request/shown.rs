//! A request as a person is shown it, with the names of its secrets in place of their values.

use serde::{Deserialize, Serialize};

use super::{Draft, invalid, passthrough, unread_body};
use crate::manifest::{Encoding, Listen};
use crate::model::{Code, Refusal};

/// So much of a body is shown, unless `max_request` is larger.
const LONGEST_BODY: usize = 1 << 20;
/// So much of each file in a longer multipart body.
const LONGEST_FILE: usize = 4 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub method: String,
    pub url: String,
    /// Only those that the agent chose.
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// How many bytes of a raw body, or of files in a multipart one, are left out.
    pub bytes_not_shown: usize,
    /// It opens a WebSocket, whose messages cannot be known beforehand.
    pub websocket: bool,
}

impl Draft<'_> {
    /// It is refused if any field would be out of sight. Only the content of a file may be.
    pub fn shown(&self, limits: &Listen) -> Result<Shown, Refusal> {
        let (body, longest) =
            (self.body_with_names().ok_or_else(unread_body)?, limits.max_request.max(LONGEST_BODY));
        let is_raw = self.matches().all(|found| found.operation.encoding == Encoding::Raw);
        if self.is_compressed() && !is_raw {
            return Err(invalid(
                "this call needs an approval, so its body cannot be compressed".into(),
            ));
        }
        let left_out = match body.len() {
            length if length <= longest => Vec::new(),
            length if is_raw => Vec::from_iter(Some(longest..length)),
            _ => passthrough::files(&self.all_headers(), &body)
                .into_iter()
                .map(|file| (file.start + LONGEST_FILE).min(file.end)..file.end)
                .collect(),
        };
        let bytes_not_shown = left_out.iter().map(|range| range.len()).sum();
        if body.len() - bytes_not_shown > longest {
            return Err(Code::RequestTooLarge.because(format!(
                "this call needs an approval, and a body of over {longest} bytes cannot be shown whole; \
                 send less, or have the operator raise `max_request` or, for a file, set encoding = \"raw\""
            )));
        }
        let (text, mut kept, mut next) =
            (|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned(), Vec::new(), 0);
        for range in left_out {
            kept.extend_from_slice(&body[next..range.start]);
            next = range.end;
        }
        kept.extend_from_slice(&body[next..]);
        Ok(Shown {
            method: self.operation.method.to_string(),
            url: self.url(),
            headers: self
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
                .collect(),
            body: text(&kept),
            bytes_not_shown,
            websocket: self.is_websocket,
        })
    }
}
