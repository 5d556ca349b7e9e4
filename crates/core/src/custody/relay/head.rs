//! The status and headers of a passthrough answer.

use http::response::Parts;
use http::{HeaderValue, Response};

use crate::custody::filter::scrub::Scrubber;

/// They are credentials, or describe the API's connection or origin and not ours.
const DROPPED: &[&str] = &[
    "alt-svc",
    "authentication-info",
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "proxy-authenticate",
    "proxy-connection",
    "sec-websocket-accept",
    "set-cookie",
    "set-cookie2",
    "strict-transport-security",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "www-authenticate",
];

/// The reason phrase stays behind, and so does a header whose very name holds a secret.
pub fn scrubbed(head: &Parts, scrubber: &Scrubber) -> Response<()> {
    let is_kept = |name: &str| {
        !DROPPED.contains(&name)
            && !name.starts_with("access-control-")
            && !name.starts_with("enigmagent-")
    };
    let kept = || head.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    let mut all = Vec::with_capacity(1024);
    for (name, value) in kept() {
        [name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\0"]
            .iter()
            .for_each(|part| all.extend_from_slice(part));
    }
    let masked = bytes::Bytes::from(scrubber.scrub(&all));

    let mut answer = Response::new(());
    *answer.status_mut() = head.status;
    let mut end = 0;
    for (name, value) in kept() {
        let start = end + name.as_str().len() + 2;
        let is_whole = masked[end..start] == all[end..start];
        end = start + value.len() + 1;
        if let (true, Ok(value)) =
            (is_whole, HeaderValue::from_maybe_shared(masked.slice(start..end - 1)))
        {
            answer.headers_mut().append(name, value);
        }
    }
    answer
}
