//! Where a cluster's database is, and how to log in to it. No I/O.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use zeroize::Zeroizing;

use crate::model::Invalid;
use crate::tls;

const NOT_A_URL: Invalid =
    Invalid("this is not a PostgreSQL URL; write it as postgres://USER@HOST:5432/DATABASE");

/// It is kept in the vault.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Address {
    /// It has no password, and neither of the parameters that the next fields stand for.
    pub url: String,
    pub uses_tls: bool,
    /// The file that `sslrootcert` names.
    pub roots_file: Option<String>,
    /// What that held when the host joined, in PEM. With none, the platform's roots are trusted.
    roots: Option<String>,
    /// Unless the URL names one.
    pub user: Option<String>,
    pub password: Option<Zeroizing<String>>,
}

impl Address {
    /// An error never repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, Invalid> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").ok_or(NOT_A_URL)?;
        if !["postgres", "postgresql"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
            return Err(NOT_A_URL);
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut mode, mut roots_file, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            match pair.split_once('=').map(|(key, value)| (decode(key), decode(value))) {
                Some((key, value)) if key == "sslmode" => mode = Some(value),
                Some((key, value)) if key == "sslrootcert" => roots_file = Some(value.into_owned()),
                _ => others.push(pair),
            }
        }
        let separator = if others.is_empty() { "" } else { "?" };
        let url = format!("postgres://{place}{separator}{}", others.join("&"));
        let config: Config = url.parse().map_err(|_| NOT_A_URL)?;
        if config.get_password().is_some() {
            return Err(Invalid(
                "the URL has a password, which other users can see in a command's arguments; \
                 leave it out, and type it at the prompt or set PGPASSWORD",
            ));
        }
        if config.get_hosts().is_empty() {
            return Err(NOT_A_URL);
        }
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let uses_tls = match mode.as_deref() {
            Some("disable" | "allow") if !is_local => {
                return Err(Invalid(
                    "a database on another machine needs TLS; leave `sslmode` out, and name a \
                     private CA with `?sslrootcert=FILE`",
                ));
            }
            Some("disable") => false,
            None | Some("allow" | "prefer") => !is_local || roots_file.is_some(),
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => return Err(Invalid("`sslmode` must be verify-full or disable")),
        };
        let roots_file = roots_file.filter(|file| file != "system");
        Ok(Self { url, uses_tls, roots_file, roots: None, user: None, password: None })
    }

    pub fn set_roots(&mut self, pem: String) -> Result<(), Invalid> {
        let is_empty = roots_in(&pem).is_empty();
        self.roots = Some(pem);
        if is_empty { Err(Invalid("it has no certificate in PEM")) } else { Ok(()) }
    }

    /// One for each server that the URL names before its path.
    pub(super) fn configs(&self) -> Result<Vec<Config>, tokio_postgres::Error> {
        let rest = self.url.strip_prefix("postgres://").unwrap_or_default();
        let (place, after) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, servers) = place.split_at(place.rfind('@').map_or(0, |at| at + 1));
        // Such a list goes with the servers' in order.
        if !self.url.parse::<Config>()?.get_hostaddrs().is_empty() {
            return Ok(vec![self.config(&self.url)?]);
        }
        servers.split(',').map(|it| self.config(&format!("postgres://{user}{it}{after}"))).collect()
    }

    fn config(&self, url: &str) -> Result<Config, tokio_postgres::Error> {
        let mut config: Config = url.parse()?;
        if let (None, Some(user)) = (config.get_user(), &self.user) {
            config.user(user);
        }
        if let Some(password) = &self.password {
            config.password(password.as_bytes());
        }
        config.ssl_mode(if self.uses_tls { SslMode::Require } else { SslMode::Disable });
        // A standby would answer with what may be old.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).application_name("enigmagent");
        Ok(config)
    }

    /// It verifies the chain and the name, whatever `sslmode` said.
    pub(super) fn tls(&self) -> Arc<ClientConfig> {
        match &self.roots {
            Some(pem) => tls::trusting(roots_in(pem), None),
            None if self.uses_tls => tls::usual(),
            None => tls::trusting(RootCertStore::empty(), None),
        }
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn roots_in(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    let text = crate::model::without_bom(pem.as_bytes());
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text).flatten());
    roots
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn tls_is_used_unless_every_host_is_this_machine() {
        for (url, uses_tls) in [
            ("postgres://u@127.0.0.1/d", Some(false)),
            (" PostgreSQL://u@[::1]:5433/d\n", Some(false)),
            ("postgres://u@%2Frun%2Fpostgresql/d", Some(false)),
            ("postgres://u@localhost/d?sslmode=require", Some(true)),
            ("postgres://u@localhost/d?sslrootcert=ca.pem", Some(true)),
            ("postgres://u@db.example.com/d", Some(true)),
            ("postgres://u@db.example.com/d?sslmode=prefer", Some(true)),
            ("postgres://u@127.0.0.1,192.0.2.1/d", Some(true)),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", Some(true)),
            ("postgres://u@localhost/d?host=db.example.com", Some(true)),
            ("postgres://u@localhost.example.com/d", Some(true)),
            ("postgres://u@db.example.com/d?sslmode=disable", None),
            ("postgres://u@db.example.com/d?ssl%6Dode=disable", None),
            ("postgres://u:secret@localhost/d", None),
            ("postgres://u@localhost/d?password=secret", None),
            ("host=localhost", None),
            ("postgres:///d", None),
        ] {
            assert_eq!(Address::parse(url).ok().map(|it| it.uses_tls), uses_tls, "{url}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_url_gives_a_password_or_plain_text_to_another_machine(
            url in "postgres://(u|u:p|u%3Ap)?@?(localhost|db|127.0.0.1|,|:5){1,3}/d[?]((sslmode|host|password|hostaddr)=(disable|prefer|db|192.0.2.1)&){0,3}"
        ) {
            if let Ok(address) = Address::parse(&url) {
                let config = address.configs().unwrap().remove(0);
                let is_local = config.get_hosts().iter().all(is_local) && config.get_hostaddrs().is_empty();
                prop_assert!(config.get_password().is_none());
                prop_assert!(is_local || config.get_ssl_mode() == SslMode::Require);
            }
        }
    }
}
