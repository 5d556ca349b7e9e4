//! What every kind of `auth` reads alike: its secrets, and the address of its issuer.

use crate::manifest::node::{Node, Table};
use crate::manifest::place::Place;
use crate::manifest::template::Mentions;
use crate::manifest::{Endpoint, Piece, Role, SecretUse, Severity, Text};
use crate::model::{Host, SecretName};

#[derive(Default)]
pub struct Reader<'a> {
    pub(super) sent: Mentions,
    private_keys: Mentions,
    renewed: Mentions,
    /// The service's own URL.
    pub(super) base: String,
    /// The issuer's endpoint and path, and where the manifest names it.
    pub issuer: Option<(Node<'a>, Endpoint, String)>,
}

impl<'a> Reader<'a> {
    pub fn new(base: String) -> Self {
        Self { base, ..Self::default() }
    }

    /// One line, which may or may not be secret, such as a client's id.
    pub(super) fn text(&mut self, node: &Node) -> Option<Text> {
        Text::read(line(node)?, node, Place::Header, &mut self.sent)
    }

    pub(super) fn secret(&mut self, node: &Node) -> Option<Text> {
        self.text(node).inspect(|text| warn_if_plain(text, node))
    }

    /// Text of many lines, which signs and is never sent.
    pub fn private_key(&mut self, node: &Node) -> Option<Text> {
        let text = Text::read(node.text()?, node, Place::Body, &mut self.private_keys)?;
        warn_if_plain(&text, node);
        Some(text)
    }

    /// A secret that the daemon replaces when its issuer sends a successor.
    pub(super) fn renewed(&mut self, node: &Node) -> Option<SecretName> {
        match &Text::read(line(node)?, node, Place::Header, &mut self.renewed)?.0[..] {
            [Piece::Secret(name)] => Some(name.clone()),
            _ => node.fail(
                format!("`{}` must be one secret, since its successor is stored there", node.key),
                "write \"{{NAME}}\", with nothing around it",
            ),
        }
    }

    /// The issuer is at the URL under `key`, or else at `usual`; `more` continues its path.
    pub(super) fn issuer(
        &mut self,
        table: &Table<'a>,
        key: &str,
        usual: Option<&str>,
        more: &str,
    ) -> Option<()> {
        let (node, (endpoint, path)) = match (table.get(key), usual) {
            (None, Some(usual)) => (table.node, Endpoint::parse(usual).ok()?),
            _ => {
                let node = table.require(key, "\"https://example.com/oauth/token\"")?;
                (node, url(&node)?)
            }
        };
        let path = if more.is_empty() { path } else { path.trim_end_matches('/') };
        let path = Some([path, more].concat()).filter(|path| !path.is_empty());
        self.issuer = Some((node, endpoint, path.unwrap_or_else(|| "/".to_owned())));
        Some(())
    }

    /// A token is as good as the secret that it was minted with, so the secret must be bound both
    /// to the issuer and to the host that gets the token.
    pub fn uses(self, host: &Host) -> Vec<SecretUse> {
        let issuer = self.issuer.map(|(_, at, _)| at.host).filter(|issuer| issuer != host);
        let mut uses = Vec::new();
        for (mentions, role) in [
            (self.sent, Role::Sent),
            (self.private_keys, Role::PrivateKey),
            (self.renewed, Role::Renewed),
        ] {
            for here in mentions.bound_for(host) {
                let here = SecretUse { role, partner: issuer.clone(), ..here };
                uses.extend(issuer.clone().map(|issuer| SecretUse {
                    host: issuer,
                    partner: Some(host.clone()),
                    ..here.clone()
                }));
                uses.push(here);
            }
        }
        uses
    }
}

/// A URL that is used as it stands, final slash and all.
pub(super) fn url<'a>(node: &Node<'a>) -> Option<(Endpoint, &'a str)> {
    let (endpoint, _) = Endpoint::read(node)?;
    let rest = node.text()?.trim().split_once("://")?.1;
    let path = &rest[rest.find('/').unwrap_or(rest.len())..];
    if path.contains(['{', '}']) || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
        return node.fail(
            format!("`{}` must be written out", node.key),
            "it takes no secret or argument, and a space is %20",
        );
    }
    Some((endpoint, path))
}

/// Text that is sent as it is written.
pub(super) fn plain(node: &Node) -> Option<String> {
    match line(node)? {
        text if text.contains("{{") => {
            node.fail(format!("`{}` takes no secret", node.key), "write it out")
        }
        text => Some(text.to_owned()),
    }
}

/// Text that becomes part of a host name, a path or a signature's scope.
pub(super) fn word(node: &Node) -> Option<String> {
    let text = if node.value.is_integer() { node.json()?.to_string() } else { plain(node)? };
    let fits = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    fits.then_some(text).or_else(|| {
        node.fail(format!("`{}` is not valid", node.key), "use letters, digits and any of - _ .")
    })
}

fn line<'a>(node: &Node<'a>) -> Option<&'a str> {
    let text = node.text()?.trim();
    Some(text).filter(|text| !text.is_empty() && !text.contains(char::is_control)).or_else(|| {
        node.fail(format!("`{}` must be one line of text", node.key), "fill it in, or remove it")
    })
}

fn warn_if_plain(text: &Text, node: &Node) {
    if text.secrets().next().is_none() {
        node.report(
            Severity::Warning,
            format!("`{}` names no secret, so it is neither encrypted nor scrubbed", node.key),
            "store it with `enigmagent secret set NAME`, and write {{NAME}} here",
        );
    }
}
