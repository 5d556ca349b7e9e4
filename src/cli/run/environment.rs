//! What the program finds in its environment, and what it does not.

use std::env;
use std::process::Command;

use memchr::memmem;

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
    let mut git = Vec::new();
    for sdk in services {
        let url = format!("{origin}/proxy/{}", sdk.service);
        let fill = |value: &String| value.replace("{url}", &url).replace("{token}", token);
        command.envs(sdk.env.iter().map(|(name, value)| (name, fill(value))));
        git.extend(
            sdk.git.iter().map(|(real, path)| (format!("url.{url}{path}.insteadOf"), real.clone())),
        );
    }
    if !git.is_empty() {
        // The empty value clears the headers that the user has set for other hosts.
        let header = format!("http.{origin}/.extraHeader");
        git.extend([
            (header.clone(), String::new()),
            (header, format!("Authorization: Bearer {}", **token)),
        ]);
        git.push((format!("http.{origin}/.proxy"), String::new()));
        add_git_settings(command, git);
    }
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

/// They go after those of the inherited settings that [`strip`] has left whole.
fn add_git_settings(command: &mut Command, ours: Vec<(String, String)>) {
    let kept = |name: String| {
        env::var(&name).ok().filter(|_| !command.get_envs().any(|(removed, _)| *removed == *name))
    };
    let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse::<u16>().ok());
    let inherited = (0..count.unwrap_or(0)).filter_map(|at| {
        kept(format!("GIT_CONFIG_KEY_{at}")).zip(kept(format!("GIT_CONFIG_VALUE_{at}")))
    });
    // Of two rewrites of one URL git takes the first, which would be an outer `run`'s.
    let is_replaced = |(key, real): &(String, String)| {
        key.ends_with(".insteadOf") && ours.iter().any(|(_, ours)| ours == real)
    };
    let all: Vec<_> =
        inherited.filter(|setting| !is_replaced(setting)).chain(ours.iter().cloned()).collect();
    command.env("GIT_CONFIG_COUNT", all.len().to_string());
    for (at, (key, value)) in all.into_iter().enumerate() {
        command
            .env(format!("GIT_CONFIG_KEY_{at}"), key)
            .env(format!("GIT_CONFIG_VALUE_{at}"), value);
    }
}
