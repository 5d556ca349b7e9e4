//! Where a service, an issuer or a proxy is.

use http::uri::Authority;

use super::node::Node;
use crate::model::Host;

/// The part of a URL that says where to connect.
#[derive(Clone)]
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// The host, with the port unless it is the scheme's usual one.
    pub authority: Authority,
}

impl Endpoint {
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }

    /// Splits a URL into its endpoint and its path, which loses any final slash.
    pub(super) fn read<'a>(node: &Node<'a>) -> Option<(Self, &'a str)> {
        let wrong = |why: &str| {
            let hint = "for example: \"https://api.example.com/v1\"";
            node.error(format!("`{}` is not valid: {why}", node.key), hint);
        };
        Self::parse(node.text()?.trim()).map_err(wrong).ok()
    }

    pub fn parse(url: &str) -> Result<(Self, &str), &'static str> {
        let (tls, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("it must begin with https://"),
        };
        if rest.contains(['?', '#']) {
            return Err("a query belongs in the `query` table, and a fragment is never sent");
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("a user name and password belong in `auth`");
        }
        if authority.contains('{') {
            return Err("the host must be written out, with no secret or argument in it");
        }
        let usual = if tls { 443 } else { 80 };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, port.ok_or("the port must be a number from 1 to 65535")?)
            }
            _ => (authority, usual),
        };
        if host.contains(':') && !host.starts_with('[') {
            return Err("an IPv6 address needs brackets");
        }
        let host = host.parse::<Host>().map_err(|invalid| invalid.0)?;
        let written =
            if port == usual { host.in_url() } else { format!("{}:{port}", host.in_url()) };
        let authority = written.parse().map_err(|_| "the host cannot be part of a URL")?;
        Ok((Self { tls, host, port, authority }, path.trim_end_matches('/')))
    }
}
