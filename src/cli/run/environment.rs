//! What the program finds in its environment, and what it does not.

use std::env;
use std::fs;
use std::process::Command;

use memchr::memmem;

use super::files::Files;
use super::git;
use super::ports::Ports;
use crate::cli::input::Hidden;
use crate::cli::link::TOKEN_VARIABLE;
use crate::manifest::{Endpoint, Sdk};
use crate::model::Host;

/// They would lead the program to a wider token, or to the vault.
const SIGNPOSTS: [&str; 2] = ["ENIGMAGENT_API_TOKEN_FILE", "ENIGMAGENT_KEY_FILE"];

/// Tools differ in the letter case that they read, so each is set in both.
const PROXIES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];
const ROOTS: [&str; 10] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Our own variables for these secrets are gone already. This removes their copies.
pub fn strip(command: &mut Command, secrets: &[Hidden]) {
    for (name, value) in env::vars_os() {
        let is_inside =
            |secret: &Hidden| memmem::find(value.as_encoded_bytes(), secret.as_bytes()).is_some();
        if SIGNPOSTS.iter().any(|signpost| name == *signpost) || secrets.iter().any(is_inside) {
            command.env_remove(name);
        }
    }
}

pub fn offer(
    command: &mut Command,
    services: &[Sdk],
    Ports { proxy, socket }: &Ports,
    files: &mut Files,
) -> anyhow::Result<()> {
    let (token, port, is_sandboxed) = (&proxy.child.token, proxy.port, files.are_in_sandbox());
    // Most of these variables replace the system's roots, which a program outside a sandbox may need.
    let system =
        (!is_sandboxed).then(|| fs::read_to_string(openssl_probe::probe().cert_file?).ok());
    let roots = proxy.authority.certificate() + &system.flatten().unwrap_or_default();
    let ca_file = files.add("ca.pem", roots)?;

    let origin = format!("http://127.0.0.1:{port}");
    for sdk in services {
        let url = format!("{origin}/proxy/{}", sdk.service);
        let values = [
            ("{url}", url.as_str()),
            ("{real_url}", sdk.url.as_ref().unwrap_or(&sdk.origin)),
            ("{ca_file}", &ca_file.to_string_lossy()),
            ("{token}", token),
        ];
        let fill = |text: &String| {
            values.iter().fold(text.clone(), |text, (place, value)| text.replace(place, value))
        };
        command.envs(sdk.env.iter().map(|(name, value)| (name, fill(value))));
        for (name, text) in &sdk.files {
            if name.starts_with("~/") {
                files.add_to_home(name, text);
            } else {
                command.env(name, files.add(&format!("{name}.conf"), fill(text))?);
            }
        }
    }
    command.env(TOKEN_VARIABLE, &**token).env("ENIGMAGENT_SOCKET", socket);
    command.env("ENIGMAGENT_URL", origin).env("ENIGMAGENT_PORT", port.to_string());

    let url = format!("http://enigmagent:{}@127.0.0.1:{port}", &**token);
    let direct = if is_sandboxed { LOOPBACK.join(",") } else { direct_hosts(services) };
    for (name, value) in PROXIES.map(|name| (name, &url)).into_iter().chain([("NO_PROXY", &direct)])
    {
        command.env(name, value).env(name.to_lowercase(), value);
    }
    command.envs(ROOTS.map(|name| (name, &ca_file))).env("NODE_USE_ENV_PROXY", "1");
    git::offer(command, services, &url);
    Ok(())
}

/// Outside a sandbox: this machine and the user's own exceptions, unless a service is among them.
fn direct_hosts(services: &[Sdk]) -> String {
    let host = |service: &Sdk| Some(Endpoint::parse(&service.origin).ok()?.0.host);
    let hosts = Vec::from_iter(services.iter().filter_map(host));
    let inherited = ["no_proxy", "NO_PROXY"].into_iter().filter_map(|name| env::var(name).ok());
    let inherited =
        inherited.into_iter().find(|hosts| !hosts.trim().is_empty()).unwrap_or_default();
    let mut entries = Vec::new();
    for entry in inherited.split([',', ' ']).chain(LOOPBACK) {
        if !(entry.is_empty()
            || entries.contains(&entry)
            || hosts.iter().any(|it| covers(entry, it)))
        {
            entries.push(entry);
        }
    }
    entries.join(",")
}

/// Whether some client would take an entry of `NO_PROXY` to stand for the host.
fn covers(entry: &str, host: &Host) -> bool {
    let name = entry
        .rsplit_once(':')
        .filter(|(name, _)| !name.contains(':'))
        .map_or(entry, |(name, _)| name);
    let range = entry.parse::<ipnet::IpNet>().ok().zip(host.address());
    host.as_str().ends_with(&name.trim_matches(['*', '.', '[', ']']).to_lowercase())
        || range.is_some_and(|(range, address)| range.contains(&address))
}
