//! Host names, and which hosts a secret's domain covers.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::Invalid;

/// The list can be asked about a name, but not for the suffixes under one. So a warning tries any
/// child, and the labels under which the large clouds put their customers.
const SHARED_SUBDOMAINS: &[&str] = &["a", "s3", "blob", "blob.core", "global.ssl", "members"];

/// A DNS name in lower case, or an IP address in its one canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    text: Arc<str>,
    address: Option<IpAddr>,
}

crate::stored_as_text!(Host);

impl Host {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    /// `localhost`, or a name under it.
    pub fn is_localhost(&self) -> bool {
        self.text.rsplit('.').next() == Some("localhost")
    }

    /// The host as a URL spells it: an IPv6 address gets brackets.
    pub fn in_url(&self) -> String {
        match self.address {
            Some(IpAddr::V6(address)) => format!("[{address}]"),
            _ => self.text.to_string(),
        }
    }

    /// Whether a secret bound to `self` may go to `host`: the same host, or a subdomain of it with
    /// no public suffix in between. So `com` and `github.io` cover only themselves.
    pub fn covers(&self, host: &Self) -> bool {
        self == host || self.is_above(host) && host.public_suffix().len() < self.text.len()
    }

    /// Whether only a public suffix keeps this domain from covering `host`.
    pub fn stops_short_of(&self, host: &Self) -> bool {
        self.is_above(host) && !self.covers(host)
    }

    /// The ending under which unrelated owners have their names, by the Public Suffix List with its
    /// private section. Where the list says nothing, it is the last label.
    pub fn public_suffix(&self) -> &str {
        psl::suffix_str(&self.text).unwrap_or(&self.text)
    }

    /// For whoever binds a secret to this domain, if it covers less than it seems to.
    pub fn coverage_warning(&self) -> Option<String> {
        // Nobody expects `localhost` or an address to cover more.
        psl::suffix(self.text.as_bytes()).filter(|suffix| suffix.is_known())?;
        let below = |labels: &str| format!("{labels}.{self}").parse::<Self>().ok();
        let mut samples = SHARED_SUBDOMAINS.iter().filter_map(|labels| below(labels));
        let uncovered = samples.find(|sample| self.stops_short_of(sample))?;
        Some(match below("a").filter(|child| self.covers(child)) {
            None => format!(
                "{self} covers only that very host, because strangers can have names under it (it \
                 is a public suffix); for a host under it, give that host's full name"
            ),
            Some(_) => format!(
                "{self} does not cover {} or any other public suffix under it, where strangers can \
                 have names; give the full name of each host",
                uncovered.public_suffix()
            ),
        })
    }

    fn is_above(&self, host: &Self) -> bool {
        self.address.is_none()
            && host.text.strip_suffix(&*self.text).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self { text: address.to_string().into(), address: Some(address) });
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let last = name.rsplit('.').next().unwrap_or_default();
        Err(Invalid(if name.contains(['/', ':']) {
            "give the host alone, with no scheme, port or path, such as api.example.com"
        } else if name.contains('*') {
            "a host takes no wildcard: example.com covers its subdomains already"
        } else if !name.is_ascii() {
            "write an international host name in its xn-- form"
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            "a host is a name such as api.example.com, or an IP address"
        } else if last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit()) {
            // Resolvers read 2130706433 and 0x7f.1 as addresses; a person reviewing them does not.
            "write an IPv4 address as four decimal numbers"
        } else {
            return Ok(Self { text: name.into(), address: None });
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(domain: &str, host: &str) -> bool {
        domain.parse::<Host>().unwrap().covers(&host.parse().unwrap())
    }

    #[test]
    fn a_domain_covers_itself_and_its_subdomains() {
        assert!(covers("example.com", "example.com"));
        assert!(covers("Example.COM.", "api.eu.example.com"));
        assert!(covers("::1", "[0:0::1]"));
    }

    #[test]
    fn a_domain_covers_no_lookalike() {
        assert!(!covers("example.com", "badexample.com"));
        assert!(!covers("example.com", "example.com.evil.test"));
        assert!(!covers("api.example.com", "example.com"));
        assert!(!covers("com", "example.com"));
    }

    #[test]
    fn a_domain_covers_nothing_across_a_public_suffix() {
        for (domain, host) in [
            ("co.uk", "shop.co.uk"),
            ("github.io", "stranger.github.io"),
            ("amazonaws.com", "s3.amazonaws.com"),
            ("amazonaws.com", "bucket.s3.eu-west-1.amazonaws.com"),
            ("compute.amazonaws.com", "ec2-1.eu-west-1.compute.amazonaws.com"),
            ("s3.us-east-1.amazonaws.com", "bucket.s3.us-east-1.amazonaws.com"),
            ("kawasaki.jp", "www.city.kawasaki.jp"),
            ("localhost", "app.localhost"),
        ] {
            assert!(!covers(domain, host) && covers(host, host), "{domain} {host}");
        }
        assert!(covers("mine.github.io", "docs.mine.github.io"));
        assert!(covers("corp.internal", "git.corp.internal"));
    }

    #[test]
    fn disguised_addresses_and_urls_are_not_hosts() {
        for text in ["2130706433", "0x7f.1", "127.1", "010.0.0.1", "a..b", "", "a b", "a.test:443"]
        {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
