//! A service's `env` and `files`: what `enigmagent run` gives a program.

use std::collections::BTreeMap;

use super::node::Node;

const PLACEHOLDERS: [&str; 4] = ["{url}", "{real_url}", "{token}", "{ca_file}"];

pub fn read_env(node: &Node) -> Option<BTreeMap<String, String>> {
    let entry = |entry: &Node| {
        let value = entry.text()?.trim();
        let bare = PLACEHOLDERS.iter().fold(value.to_owned(), |text, it| text.replace(it, ""));
        if !is_variable(entry.key) || bare.contains(['{', '}', '\0']) {
            return entry.fail(
                "`env` has names of variables, and text in which only {url}, {real_url}, {token} and {ca_file} are filled in",
                "for example: env = { API_URL = \"{url}/v1\", API_KEY = \"{token}\" }",
            );
        }
        Some((entry.key.to_owned(), value.to_owned()))
    };
    Some(node.entries()?.iter().filter_map(entry).collect())
}

/// Other braces than the placeholders' stay as they are, since many files are JSON.
pub fn read_files(node: &Node) -> Option<BTreeMap<String, String>> {
    let entry = |entry: &Node| {
        let text = entry.text()?;
        match entry.key.strip_prefix("~/") {
            None if is_variable(entry.key) => {}
            Some(path) if path.split('/').all(is_file_name) => {
                if PLACEHOLDERS.iter().any(|placeholder| text.contains(placeholder)) {
                    return entry.fail(
                        "a file in the home outlasts the run, so nothing can be filled in",
                        "put a variable's name in place of the path, or use `env`",
                    );
                }
            }
            _ => {
                return entry.fail(
                    "a key of `files` is a variable's name, or a path in the home that begins with ~/",
                    "for example: files.KUBECONFIG = \"…\" or files.\"~/.tool/settings.json\" = \"…\"",
                );
            }
        }
        Some((entry.key.to_owned(), text.to_owned()))
    };
    Some(node.entries()?.iter().filter_map(entry).collect())
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(char::is_control)
}
