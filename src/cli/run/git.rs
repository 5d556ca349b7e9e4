//! The settings that send git through the proxy, for remotes that name ssh too.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::process::Command;

use crate::manifest::{Endpoint, Sdk};
use crate::sys;

pub fn offer(command: &mut Command, services: &[Sdk], proxy: &str) {
    // Of the services on one host, git's has the shortest URL.
    let mut hosts = BTreeMap::<String, &String>::new();
    let urls = services.iter().filter(|it| !it.git.is_empty()).filter_map(|it| it.url.as_ref());
    for (url, (endpoint, _)) in urls.filter_map(|url| Some((url, Endpoint::parse(url).ok()?))) {
        let known = hosts.entry(endpoint.host.in_url()).or_insert(url);
        *known = std::cmp::min_by_key(*known, url, |url| url.len());
    }
    let named = if hosts.is_empty() { String::new() } else { named_remotes(command) };
    let rewrites = hosts.iter().flat_map(|(host, url)| {
        ssh_starts(host, &named)
            .into_iter()
            .map(move |start| (format!("url.{url}/.insteadOf"), start))
    });
    let connection = [
        // The user's own would come before the variables.
        ("http.proxy", proxy),
        ("http.proxyAuthMethod", "basic"),
        // Over HTTP/2, git with libcurl 7.88 now and then stops for good at the end of a long push.
        ("http.version", "HTTP/1.1"),
    ];
    let connection = connection.map(|(key, value)| (key.to_owned(), value.to_owned()));
    add_settings(command, rewrites.chain(connection).collect());
}

/// The text in which a remote's URL may stand: the command, and the working folder's repository.
fn named_remotes(command: &Command) -> String {
    let folder = env::current_dir().unwrap_or_default();
    let config = folder.ancestors().map(|it| it.join(".git/config")).find(|it| it.is_file());
    let config =
        config.and_then(|path| sys::read_limited(std::fs::File::open(path).ok()?, 1 << 20).ok());
    let arguments = command.get_args().map(OsStr::to_string_lossy);
    Vec::from_iter(arguments.chain(config.as_deref().map(String::from_utf8_lossy))).join("\n")
}

/// Git rewrites a URL by its start, with no wildcard. So another user than `git`, or a port, is
/// covered only if it is a usual one or is `named`.
fn ssh_starts(host: &str, named: &str) -> BTreeSet<String> {
    let usual = ["", ":22", ":2222"].map(|port| format!("ssh://git@{host}{port}/"));
    let name = regex::escape(host);
    let pattern = format!(r"(?-u)ssh://(?:[\w.-]+@)?{name}(?::\d+)?/|\b[\w.-]+@{name}:");
    let found = regex::Regex::new(&pattern).expect("the host is escaped");
    let found = found.find_iter(named).map(|start| start.as_str().to_owned()).take(16);
    usual.into_iter().chain([format!("git@{host}:")]).chain(found).collect()
}

/// They go after those of the inherited settings that have not been stripped.
fn add_settings(command: &mut Command, ours: Vec<(String, String)>) {
    let stripped: BTreeSet<_> = command.get_envs().map(|(name, _)| name.to_owned()).collect();
    let kept =
        |name: String| env::var(&name).ok().filter(|_| !stripped.contains(OsStr::new(&name)));
    let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse::<u16>().ok());
    let inherited = (0..count.unwrap_or(0)).filter_map(|at| {
        kept(format!("GIT_CONFIG_KEY_{at}")).zip(kept(format!("GIT_CONFIG_VALUE_{at}")))
    });
    // Of two rewrites of one URL git takes the first, which would be an outer `run`'s.
    let rewritten: BTreeSet<_> = ours.iter().map(|(_, real)| real).collect();
    let is_replaced =
        |(key, real): &(String, String)| key.ends_with(".insteadOf") && rewritten.contains(real);
    let all: Vec<_> =
        inherited.filter(|setting| !is_replaced(setting)).chain(ours.iter().cloned()).collect();
    command.env("GIT_CONFIG_COUNT", all.len().to_string());
    for (at, (key, value)) in all.into_iter().enumerate() {
        command
            .env(format!("GIT_CONFIG_KEY_{at}"), key)
            .env(format!("GIT_CONFIG_VALUE_{at}"), value);
    }
}
