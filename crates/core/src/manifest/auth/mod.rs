//! A service's `auth`: a credential that is computed, and not merely pasted into a header.

mod aws;
mod hmac;
mod minted;
mod reader;

pub use aws::Aws;
pub use hmac::{Algorithm, Alphabet, Hmac, Pattern, Stamp};
pub use minted::{AppRole, GitHubApp, Google, OAuth2};
pub(super) use reader::Reader;

use http::HeaderName;
use http::header::AUTHORIZATION;

use super::Text;
use super::node::Node;
use super::place::Place;
use super::template::Mentions;

pub enum Auth {
    Basic(Login),
    OAuth2(OAuth2),
    GitHubApp(GitHubApp),
    Google(Google),
    Aws(Aws),
    Hmac(Hmac),
    /// A store's own token.
    Token(Text),
    /// A store's login.
    AppRole(AppRole),
}

/// A user name and password, joined by a colon.
pub struct Login(pub Text);

type Kind = for<'a> fn(&Node<'a>, &mut Reader<'a>) -> Option<Auth>;

impl Auth {
    pub(super) fn of_service<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let kinds: [(&str, Kind); 6] = [
            ("basic", |node, reader| Login::read(node, &mut reader.sent).map(Self::Basic)),
            ("oauth2", |node, reader| OAuth2::read(node, reader).map(Self::OAuth2)),
            ("aws", |node, reader| Aws::read(node, reader).map(Self::Aws)),
            ("github_app", |node, reader| GitHubApp::read(node, reader).map(Self::GitHubApp)),
            ("google", |node, reader| Google::read(node, reader).map(Self::Google)),
            ("hmac", |node, reader| Hmac::read(node, reader).map(Self::Hmac)),
        ];
        Self::read(node, reader, &kinds)
    }

    pub(super) fn of_store<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let kinds: [(&str, Kind); 2] = [
            ("token", |node, reader| {
                let token = node.table(&["type", "token"])?.require("token", "\"{{NAME}}\"")?;
                reader.secret(&token).map(Self::Token)
            }),
            ("approle", |node, reader| AppRole::read(node, reader).map(Self::AppRole)),
        ];
        Self::read(node, reader, &kinds)
    }

    /// With no `type`, it is the first of the kinds.
    fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>, kinds: &[(&str, Kind)]) -> Option<Self> {
        match node.entries()?.iter().find(|entry| entry.key == "type") {
            Some(kind) => kind.choice(kinds)?(node, reader),
            None => kinds[0].1(node, reader),
        }
    }

    pub fn sets(&self, header: &HeaderName) -> bool {
        match self {
            Self::Hmac(hmac) => hmac.headers.iter().any(|(name, _)| name == header),
            _ => header == AUTHORIZATION,
        }
    }

    /// Whether a body must have arrived whole before the request can be signed.
    pub fn signs_body(&self) -> bool {
        match self {
            Self::Aws(aws) => !aws.is_s3(),
            Self::Hmac(hmac) => hmac.patterns().any(Pattern::has_body),
            _ => false,
        }
    }

    /// Whether an SDK's header must go on, for the API to read the SDK's body rightly.
    pub fn forwards(&self, header: &HeaderName) -> bool {
        matches!(self, Self::Aws(aws) if aws.is_s3() && aws::describes_object(header.as_str()))
    }
}

impl Login {
    pub(super) fn read(node: &Node, mentions: &mut Mentions) -> Option<Self> {
        let table = node.table(&["type", "username", "password"])?;
        table.read("type", |node| node.choice(&[("basic", ())]));
        let text =
            |node: &Node, mentions: &mut _| Text::read(node.text()?, node, Place::Header, mentions);
        let username = table.require("username", "\"name\"");
        if let Some(node) = username.filter(|node| node.value.as_str().is_some_and(has_bare_colon))
        {
            node.error("a user name cannot contain a colon", "put what follows it in `password`");
        }
        let mut in_username = Mentions::default();
        let username = username.and_then(|node| text(&node, &mut in_username));
        let password = table.read("password", |node| text(node, mentions)).unwrap_or_default();
        mentions.add_user_name(in_username, &password);
        Some(Self(username?.joined(":", password)))
    }
}

fn has_bare_colon(username: &str) -> bool {
    username.contains(':') && !username.contains("{{")
}
