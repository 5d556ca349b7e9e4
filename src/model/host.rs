//! Host names, and which hosts a secret's domain covers.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::Invalid;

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

    /// The host as a URL spells it: an IPv6 address gets brackets.
    pub fn in_url(&self) -> String {
        match self.address {
            Some(IpAddr::V6(address)) => format!("[{address}]"),
            _ => self.text.to_string(),
        }
    }

    /// Whether a secret bound to `self` may go to `host`: the same host, or a subdomain of it.
    ///
    /// A single label such as `com` covers only itself.
    pub fn covers(&self, host: &Self) -> bool {
        let is_subdomain = || {
            self.address.is_none()
                && self.text.contains('.')
                && host.text.strip_suffix(&*self.text).is_some_and(|rest| rest.ends_with('.'))
        };
        self == host || is_subdomain()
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
    fn disguised_addresses_and_urls_are_not_hosts() {
        for text in ["2130706433", "0x7f.1", "127.1", "010.0.0.1", "a..b", "", "a b", "a.test:443"]
        {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
