//! The settings that send git to the daemon for the granted repositories, and for no others.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::process::Command;

/// For each start of a real URL, what git is to put in its place.
pub type Rewrites = BTreeMap<String, String>;

pub fn offer(command: &mut Command, granted: &Rewrites, origin: &str, token: &str) {
    if granted.is_empty() {
        return;
    }
    let rewrite = |(real, new): (String, String)| (format!("url.{new}.insteadOf"), real);
    let rewrites = granted.clone().into_iter().chain(exceptions(granted)).map(rewrite);
    let header = format!("http.{origin}/.extraHeader");
    let connection = [
        // The empty value clears the headers that the user has set for other hosts.
        (header.clone(), String::new()),
        (header, format!("Authorization: Bearer {token}")),
        (format!("http.{origin}/.proxy"), String::new()),
    ];
    add_settings(command, rewrites.chain(connection).collect());
}

/// Git matches a rewrite by prefix, so one for `acme/widgets` would catch `acme/widgets-docs` too.
/// The longest match wins, so each character that could make the name longer gets one that undoes it.
fn exceptions(granted: &Rewrites) -> impl Iterator<Item = (String, String)> {
    let in_names = || ('a'..='z').chain('A'..='Z').chain('0'..='9').chain(['-', '_', '.']);
    let (folders, repositories): (Vec<_>, Vec<_>) =
        granted.iter().partition(|(real, _)| real.ends_with('/'));
    repositories
        .into_iter()
        .flat_map(move |(real, _)| in_names().map(move |next| format!("{real}{next}")))
        .filter(|longer| !granted.contains_key(longer))
        .map(move |longer| {
            // They are sorted, so the last one that fits is the deepest.
            let in_folder = folders.iter().rev().find_map(|(real, new)| {
                longer.strip_prefix(real.as_str()).map(|rest| format!("{new}{rest}"))
            });
            (longer.clone(), in_folder.unwrap_or(longer))
        })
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
