//! `auth.type = "hmac"`: a signature over the parts of a request that the operator names.

use http::HeaderName;

use super::reader::Reader;
use crate::manifest::node::Node;
use crate::manifest::{Text, headers};

pub struct Hmac {
    pub key: Text,
    /// `None` if the key's text is the key.
    pub key_encoding: Option<Alphabet>,
    pub algorithm: Algorithm,
    pub encoding: Alphabet,
    pub message: Pattern,
    pub headers: Vec<(HeaderName, Pattern)>,
}

#[derive(Clone, Copy)]
pub enum Algorithm {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy)]
pub enum Alphabet {
    Hex,
    Base64,
}

/// Pieces of text, each followed by what is filled in after it.
pub struct Pattern(pub Vec<(String, Option<Stamp>)>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stamp {
    Method,
    Host,
    Path,
    Query,
    Target,
    Body,
    BodySha256,
    Timestamp,
    TimestampMs,
    Time,
    Nonce,
    Signature,
}

const ANYWHERE: [(&str, Stamp); 5] = [
    ("timestamp", Stamp::Timestamp),
    ("timestamp_ms", Stamp::TimestampMs),
    ("time", Stamp::Time),
    ("nonce", Stamp::Nonce),
    ("body_sha256", Stamp::BodySha256),
];
const IN_MESSAGE: [(&str, Stamp); 6] = [
    ("method", Stamp::Method),
    ("host", Stamp::Host),
    ("path", Stamp::Path),
    ("query", Stamp::Query),
    ("target", Stamp::Target),
    ("body", Stamp::Body),
];

impl Hmac {
    const KEYS: &[&str] =
        &["type", "key", "key_encoding", "algorithm", "encoding", "message", "headers"];

    pub(super) fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let table = node.table(Self::KEYS)?;
        let (hex, base64) = (Alphabet::Hex, Alphabet::Base64);
        let key_encoding = table.read("key_encoding", |node| {
            node.choice(&[("text", None), ("hex", Some(hex)), ("base64", Some(base64))])?
        });
        let encoding =
            table.read("encoding", |node| node.choice(&[("hex", hex), ("base64", base64)]));
        let algorithms = [
            ("sha256", Algorithm::Sha256),
            ("sha384", Algorithm::Sha384),
            ("sha512", Algorithm::Sha512),
        ];
        let algorithm = table.read("algorithm", |node| node.choice(&algorithms));
        let key = table.require("key", "\"{{NAME}}\"").and_then(|node| reader.secret(&node));
        let message = (table.require("message", "\"{timestamp}{method}{target}{body}\""))
            .and_then(|node| Pattern::read(&node, &IN_MESSAGE));
        let header = |node: &Node| {
            if node.text()?.contains(char::is_control) {
                node.error("a header cannot hold a control character", "keep it on one line");
            }
            let pattern = Pattern::read(node, &[("signature", Stamp::Signature)])?;
            Some((headers::name(node.key, node)?, pattern))
        };
        let headers: Vec<_> = table.entries("headers").iter().map(header).collect::<Option<_>>()?;
        if !headers.iter().any(|(_, pattern)| pattern.has(Stamp::Signature)) {
            node.error(
                "no header carries the signature",
                "for example: headers = { X-Signature = \"{signature}\" }",
            );
        }
        Some(Self {
            key: key?,
            key_encoding,
            algorithm: algorithm.unwrap_or(Algorithm::Sha256),
            encoding: encoding.unwrap_or(hex),
            message: message?,
            headers,
        })
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.headers.iter().map(|(_, pattern)| pattern).chain([&self.message])
    }
}

impl Pattern {
    fn read(node: &Node, own: &[(&str, Stamp)]) -> Option<Self> {
        let known = || own.iter().chain(&ANYWHERE);
        let (mut text, mut pieces) = (node.text()?, Vec::new());
        while let Some((before, after)) = text.split_once('{') {
            let found = after.split_once('}').and_then(|(name, rest)| {
                Some((known().find(|(known, _)| *known == name)?.1, rest))
            });
            let Some((stamp, rest)) = found else {
                let names: Vec<_> = known().map(|(name, _)| format!("{{{name}}}")).collect();
                return node.fail(
                    format!("`{}` has a `{{` that begins nothing known", node.key),
                    format!("it takes no secret, and can have {}", names.join(", ")),
                );
            };
            pieces.push((before.to_owned(), Some(stamp)));
            text = rest;
        }
        pieces.push((text.to_owned(), None));
        Some(Self(pieces))
    }

    fn has(&self, wanted: Stamp) -> bool {
        self.0.iter().any(|(_, stamp)| *stamp == Some(wanted))
    }

    pub(super) fn has_body(&self) -> bool {
        self.has(Stamp::Body) || self.has(Stamp::BodySha256)
    }
}
