//! Finding the agent's token where a client puts a key, and keeping it from the API.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION};
use hyper::http::request::Parts;
use memchr::memmem;

use crate::identity::Token;
use crate::manifest::KEY_HEADERS;
use crate::model::{Code, Refusal};

/// The token among the places where SDKs put a key.
pub fn as_key(headers: &HeaderMap) -> Option<Vec<u8>> {
    among(KEY_HEADERS.iter().flat_map(|name| headers.get_all(*name)))
}

/// The token that a client shows to a proxy.
pub fn for_proxy(headers: &HeaderMap) -> Option<Vec<u8>> {
    among(headers.get_all(PROXY_AUTHORIZATION).iter())
}

/// Two different ones count as an empty one.
fn among<'a>(values: impl Iterator<Item = &'a HeaderValue>) -> Option<Vec<u8>> {
    let inside = |value: &HeaderValue| match value.as_bytes().split_at_checked(6) {
        Some((scheme, login)) if scheme.eq_ignore_ascii_case(b"basic ") => {
            let login = BASE64_STANDARD.decode(login.trim_ascii()).unwrap_or_default();
            login.split(|byte| *byte == b':').map(<[u8]>::to_vec).collect()
        }
        // An AWS SDK's access key id, in `Credential=ID/DATE/…`.
        Some((scheme, rest)) if scheme.starts_with(b"AWS4-") => {
            Vec::from_iter(rest.split(|byte| b"=/".contains(byte)).nth(1).map(<[u8]>::to_vec))
        }
        _ => {
            Vec::from_iter(value.as_bytes().rsplit(|byte| *byte == b' ').next().map(<[u8]>::to_vec))
        }
    };
    let is_ours = |text: &Vec<u8>| text.starts_with(Token::AGENT_PREFIX.as_bytes());
    let mut tokens = values.flat_map(inside).filter(is_ours);
    let first = tokens.next()?;
    Some(if tokens.all(|other| other == first) { first } else { Vec::new() })
}

/// A client with a fixed host may send its key as a query parameter, and cannot be told otherwise.
pub fn remove_from_query(token: &[u8], head: &mut Parts) {
    let Some(query) = head.uri.query().filter(|it| memmem::find(it.as_bytes(), token).is_some())
    else {
        return;
    };
    let is_key =
        |pair: &str| pair.split_once('=').is_some_and(|(_, value)| value.as_bytes() == token);
    let rest = Vec::from_iter(query.split('&').filter(|pair| !is_key(pair))).join("&");
    if let Ok(uri) = format!("{}?{rest}", head.uri.path()).parse() {
        head.uri = uri;
    }
}

/// Some SDKs repeat their key, in a WebSocket's subprotocol for one.
pub fn leave_behind(token: &[u8], head: &mut Parts) -> Result<(), Refusal> {
    let finder = memmem::Finder::new(token);
    let carriers = head.headers.iter().filter(|(_, value)| finder.find(value.as_bytes()).is_some());
    for name in carriers.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    match head.uri.path_and_query().and_then(|target| finder.find(target.as_str().as_bytes())) {
        Some(_) => Err(Code::InvalidArguments.because(
            "your token is in the URL, and would reach the API; send it in a header only",
        )),
        None => Ok(()),
    }
}
