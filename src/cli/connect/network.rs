//! The flags for an API on a private network. Only the operator can open one: no source may.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use enigmagent_import::convert::writer;
use ipnet::IpNet;
use serde_json::json;

use crate::model::{Code, Refusal};

#[derive(clap::Args)]
pub struct Network {
    /// A private address or range that the API may be reached at. Repeat for more
    #[arg(long, global = true, value_name = "RANGE", value_parser = range, value_delimiter = ',')]
    allow_network: Vec<IpNet>,
    /// PEM roots to trust for the API, besides the platform's
    #[arg(long, global = true, value_name = "FILE", value_parser = absolute)]
    pub ca_file: Option<String>,
}

impl Network {
    /// Whole lines, for a service's table.
    pub fn lines(&self) -> String {
        let ranges: Vec<String> = self.allow_network.iter().map(IpNet::to_string).collect();
        let ranges =
            (!ranges.is_empty()).then(|| writer::line(&["allow_networks"], &json!(ranges)));
        ranges.into_iter().chain(self.ca_file.as_deref().map(Self::ca_line)).collect()
    }

    /// What to do about a failure that one of these flags would mend.
    pub fn advice(refusal: &Refusal) -> Option<&'static str> {
        match refusal.code {
            Code::DestinationNotAllowed => Some(
                "If the API is on a private network, run this again with --allow-network and its address or range",
            ),
            _ if refusal.bad_certificate => Some(
                "If the API has a private CA, run this again with --ca-file and that CA's certificate",
            ),
            _ => None,
        }
    }

    pub fn ca_line(path: &str) -> String {
        writer::line(&["ca_file"], &json!(path))
    }
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    (text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)))
        .map_err(|_| "give an address or a range, such as 10.1.2.0/24")
}

/// In a manifest, a relative path would start at the manifest's folder.
fn absolute(path: &str) -> io::Result<String> {
    Ok(Path::new(path).canonicalize()?.to_string_lossy().into_owned())
}
