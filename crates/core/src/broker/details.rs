//! What the log keeps of a refused request.

use crate::audit::RefusalDetails;
use crate::identity::Token;
use crate::manifest::{Audit, Manifest, Operation};
use crate::model::{Code, Refusal};
use crate::request::{Destination, PassthroughRequest};
use crate::scan::{Checks, Kind, Kinds};

/// Marks a text that was cut. No URL has it.
const CUT: char = '…';
const LONGEST_PATH: usize = 256;
const LONGEST_REASON: usize = 400;
const LONGEST_NAME: usize = 64;
const MOST_QUERY_NAMES: usize = 16;
/// So much is searched beyond a cut, since a key can lie across it.
const MARGIN: usize = 1 << 10;

/// The holder of a tether sees what is left out, so `has_secret` must raise the alarm as it finds one.
pub(super) fn of(
    refusal: &Refusal,
    request: Option<&PassthroughRequest>,
    operation: Option<&Operation>,
    manifest: &Manifest,
    has_secret: impl Fn(&[u8]) -> bool,
) -> RefusalDetails {
    let keep = |text: &str, longest: usize| {
        let text = &text[..text.floor_char_boundary(longest + MARGIN)];
        let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        (!has_secret(text.as_bytes()) && !has_key(&decoded)).then(|| cut(text, longest))
    };
    // A path can hold an argument that the log must not, and a limit's message gives its amount.
    let conceals = operation.is_some_and(|it| it.params.iter().any(|it| it.audit == Audit::Digest));
    let has_leak = matches!(refusal.code, Code::SensitiveArgument | Code::AgentSuspended);
    let Some(request) = request.filter(|_| !has_leak) else {
        // A call's arguments are searched before any message quotes them. Other routes' are not.
        let is_shown = (operation.is_some() || has_leak) && !conceals && !has_key(&refusal.message);
        let reason = is_shown.then(|| cut(&refusal.message, LONGEST_REASON));
        return RefusalDetails { reason, ..Default::default() };
    };
    // The origin is in lower case, in which a key would no longer be found.
    let hosts = request.headers.get_all(http::header::HOST);
    if hosts.iter().any(|host| host.to_str().ok().and_then(|it| keep(it, LONGEST_PATH)).is_none()) {
        return RefusalDetails::default();
    }
    let url = match request.destination {
        Destination::Service(name) => manifest.services.get(name).and_then(|it| it.url.as_deref()),
        Destination::Origin(origin) | Destination::HandedOut { origin, .. } => Some(origin),
    };
    let (scheme, rest) = url.and_then(|url| url.split_once("://")).unwrap_or_default();
    let (host, base) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let names = request.query_names().take(MOST_QUERY_NAMES);
    RefusalDetails {
        method: keep(request.method.as_str(), LONGEST_NAME),
        host: keep(host, LONGEST_PATH).filter(|host| !host.is_empty()),
        plain_http: scheme == "http",
        path: keep(&format!("{base}{}", request.path), LONGEST_PATH).filter(|_| !conceals),
        query: names.filter_map(|name| keep(&name, LONGEST_NAME)).collect(),
        reason: keep(&refusal.message, LONGEST_REASON).filter(|_| !conceals),
    }
}

/// One of our tokens, or what looks like a provider's key.
pub(super) fn has_key(text: &str) -> bool {
    let keys = Checks { redact: Kinds::NONE.with(Kind::Key), injection: false };
    [Token::AGENT_PREFIX, Token::RESOLVER_PREFIX].iter().any(|prefix| {
        let is_token = |(at, _): (usize, _)| {
            let rest = text[at + prefix.len()..].bytes();
            rest.take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count()
                >= 32
        };
        text.match_indices(prefix).any(is_token)
    }) || !keys.text(text).redacted().is_empty()
}

pub(super) fn cut(text: &str, longest: usize) -> String {
    match text.floor_char_boundary(longest) {
        end if end == text.len() => text.to_owned(),
        end => format!("{}{CUT}", &text[..end]),
    }
}
