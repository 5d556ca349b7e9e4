//! Attaching secrets to a request: the one place where their values leave the vault.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue};
use http_body_util::Either;

use super::vault::{Content, Unusable, Version};
use crate::custody::egress::Outgoing;
use crate::manifest::{Header, Login, Operation, Piece, SecretUse, Text, takes_body};
use crate::model::{Code, Host, Refusal, SecretName};
use crate::request::{Draft, Payload, Wire};

/// The secrets that may go to one host.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub content: &'a Content,
    pub uses: &'a [SecretUse],
    pub host: &'a Host,
}

impl<'a> Credentials<'a> {
    pub fn of(operation: &'a Operation, content: &'a Content) -> Self {
        Self { content, uses: &operation.secrets, host: &operation.service.endpoint.host }
    }

    pub fn attach(self, draft: &Draft) -> Result<Outgoing, Refusal> {
        let mut outgoing = self.request(draft.operation(), draft.target(), self.body(draft)?)?;
        // The draft has none that the operator set, so these replace only our usual ones.
        draft.headers().iter().for_each(|(name, _)| drop(outgoing.headers.remove(name)));
        outgoing.headers.extend(draft.headers().iter().cloned());
        Ok(outgoing)
    }

    pub fn body(self, draft: &Draft) -> Result<Bytes, Refusal> {
        Ok(match draft.body() {
            Payload::Built(wire) => wire.filled(|name| self.value(name))?.into(),
            Payload::Given(bytes) => bytes.clone(),
            Payload::Streamed => Bytes::new(),
        })
    }

    /// The parts of a request that the operator wrote, around a body.
    pub fn request(
        self,
        operation: &Operation,
        target: &Wire,
        body: Bytes,
    ) -> Result<Outgoing, Refusal> {
        // Egress adds `Host`.
        let mut headers = HeaderMap::with_capacity(operation.headers.len() + 3);
        for (name, header) in &operation.headers {
            match header {
                Header::Fixed(value) | Header::Usual(value) => headers.insert(name, value.clone()),
                Header::Secret(text) => headers.insert(name, sensitive(self.render(text)?)?),
                Header::Argument(_) => None,
            };
        }

        // Some servers answer 411 to a write that states no length, and hyper states none for this.
        if body.is_empty() && takes_body(&operation.method) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let target = Bytes::from(target.filled(|name| self.value(name))?);
        Ok(Outgoing {
            method: operation.method.clone(),
            target: PathAndQuery::from_maybe_shared(target).map_err(|_| unsendable())?,
            headers,
            body: Either::Left(body.into()),
        })
    }

    pub(super) fn basic(self, login: &Login) -> Result<HeaderValue, Refusal> {
        sensitive(format!("Basic {}", BASE64_STANDARD.encode(self.render(&login.0)?)))
    }

    pub(super) fn render(self, text: &Text) -> Result<String, Refusal> {
        let mut whole = String::with_capacity(128);
        for piece in &text.0 {
            whole.push_str(match piece {
                Piece::Literal(text) => text,
                Piece::Secret(name) => self.value(name)?,
            });
        }
        Ok(whole)
    }

    fn value(self, name: &SecretName) -> Result<&'a str, Refusal> {
        self.version(name).map(|version| version.value.expose())
    }

    /// The binding is checked at every use, against the host that the value is about to go to.
    pub(super) fn version(self, name: &SecretName) -> Result<&'a Version, Refusal> {
        let wanted =
            self.uses.iter().find(|wanted| wanted.name == *name && wanted.host == *self.host);
        (wanted.ok_or(Unusable::Misbound))
            .and_then(|wanted| self.content.secret_for(wanted))
            .and_then(|found| {
                found.binding.reference.is_none().then_some(found).ok_or(Unusable::Elsewhere)
            })
            .map_err(|unusable| unusable.refusal(name))
    }
}

/// A sensitive value is kept out of HTTP/2's compression table, where an agent's own headers
/// could probe for it.
pub fn sensitive(text: impl Into<Vec<u8>>) -> Result<HeaderValue, Refusal> {
    let mut value = HeaderValue::try_from(text.into()).map_err(|_| unsendable())?;
    value.set_sensitive(true);
    Ok(value)
}

fn unsendable() -> Refusal {
    Code::SecretUnavailable
        .because("a secret does not fit its place in the request; tell the operator")
}
