//! A request as a person is shown it, with the names of its secrets in place of their values.

use serde::{Deserialize, Serialize};

use super::{Draft, Payload};

/// No call by name has a larger body, unless the operator raised the limit.
const LONGEST_BODY: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub method: String,
    pub url: String,
    /// Only those that the agent chose.
    pub headers: Vec<(String, String)>,
    pub body: String,
    /// How many bytes follow `body`.
    pub bytes_not_shown: usize,
    /// It opens a WebSocket, whose messages cannot be known beforehand.
    pub websocket: bool,
}

impl Draft<'_> {
    pub fn shown(&self) -> Shown {
        let (operation, text) =
            (self.operation(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        let built;
        let body: &[u8] = match &self.body {
            Payload::Built(wire) => {
                built = wire.with_names();
                &built
            }
            Payload::Given(bytes) => bytes,
            Payload::Streamed => &[],
        };
        let (body, rest) = body.split_at(body.len().min(LONGEST_BODY));
        Shown {
            method: operation.method.to_string(),
            url: operation.service.endpoint.origin() + &text(&self.target.with_names()),
            headers: self
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
                .collect(),
            body: text(body),
            bytes_not_shown: rest.len(),
            websocket: self.is_websocket,
        }
    }
}
