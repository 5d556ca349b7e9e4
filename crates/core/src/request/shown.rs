//! A request as a person is shown it, with the names of its secrets in place of their values.

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::protocol::git::Push;
use super::protocol::graphql::Graphql;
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
    /// The commands of a git push. They stand in place of its body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<Push>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graphql: Option<Graphql>,
}

impl Draft<'_> {
    /// It is refused if any field would be out of sight. Only the content of a file may be.
    pub fn shown(&self, limits: &Listen) -> Result<Shown, Refusal> {
        // A push's ids name all that its pack can bring into the refs.
        let (body, bytes_not_shown) =
            if self.push.is_some() { Default::default() } else { self.shown_body(limits)? };
        let header = |(name, value): &(HeaderName, HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        Ok(Shown {
            method: self.operation.method.to_string(),
            url: self.url(),
            headers: self.headers.iter().map(header).collect(),
            body,
            bytes_not_shown,
            websocket: self.is_websocket,
            git: self.push.clone(),
            graphql: self.graphql().map(Graphql::facts),
        })
    }

    /// With the number of bytes that are left out.
    fn shown_body(&self, limits: &Listen) -> Result<(String, usize), Refusal> {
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
        let (mut kept, mut next) = (Vec::new(), 0);
        for range in left_out {
            kept.extend_from_slice(&body[next..range.start]);
            next = range.end;
        }
        kept.extend_from_slice(&body[next..]);
        Ok((String::from_utf8_lossy(&kept).into_owned(), bytes_not_shown))
    }
}
