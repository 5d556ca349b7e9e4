//! What the program finds in its environment, and what it does not.

use std::env;
use std::process::Command;

use memchr::memmem;

use super::git;
use super::lease::Lease;
use crate::cli::input::Hidden;
use crate::cli::link::TOKEN_VARIABLE;

/// They would lead the program to a wider token, or to the vault.
const SIGNPOSTS: [&str; 2] = ["ENIGMAGENT_API_TOKEN_FILE", "ENIGMAGENT_KEY_FILE"];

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

pub fn offer(command: &mut Command, Lease { token, socket, port, services, .. }: &Lease) {
    let origin = format!("http://127.0.0.1:{port}");
    let mut rewrites = git::Rewrites::new();
    for sdk in services {
        let url = format!("{origin}/proxy/{}", sdk.service);
        let fill = |value: &String| value.replace("{url}", &url).replace("{token}", token);
        command.envs(sdk.env.iter().map(|(name, value)| (name, fill(value))));
        rewrites.extend(sdk.git.iter().map(|(real, path)| (real.clone(), format!("{url}{path}"))));
    }
    git::offer(command, &rewrites, &origin, token);
    command.env(TOKEN_VARIABLE, &**token).env("ENIGMAGENT_SOCKET", socket);
    command.env("ENIGMAGENT_URL", origin).env("ENIGMAGENT_PORT", port.to_string());

    // A company proxy must not be sent the token.
    let inherited = |name| env::var(name).ok().filter(|hosts| !hosts.trim().is_empty());
    let exempt = match inherited("no_proxy").or(inherited("NO_PROXY")) {
        Some(all) if all.trim() == "*" => all,
        Some(hosts) => format!("{hosts},127.0.0.1"),
        None => "127.0.0.1".to_owned(),
    };
    command.env("no_proxy", &exempt).env("NO_PROXY", exempt);
}
