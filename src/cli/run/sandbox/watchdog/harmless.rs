//! The git settings and hooks that run nothing of an agent's, and that `git init` and `git clone` write.

use super::git::{Setting, split_key};

const PLAIN: &[&str] = &[
    "commit.gpgsign",
    "core.autocrlf",
    "core.bare",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "lfs.repositoryformatversion",
    "pull.ff",
    "pull.rebase",
    "tag.gpgsign",
    "user.email",
    "user.name",
];

/// `is_shared` says whether a path, relative to the repository, is one that has been checked too.
/// A push to a repository on this machine runs that one's hooks.
pub fn is_harmless(
    (key, value): &Setting,
    all: &[Setting],
    is_shared: impl Fn(&str) -> bool,
) -> bool {
    match split_key(key) {
        ("core", None, "worktree") => is_shared(value),
        ("remote" | "submodule", Some(_), "url") => {
            is_network_url(value) || value.starts_with('/') && is_shared(value)
        }
        ("remote", Some(_), "fetch" | "tagopt" | "promisor" | "partialclonefilter") => true,
        ("submodule", _, "active") | ("branch", Some(_), "rebase") => true,
        ("branch", Some(_), "merge") => is_ref(value),
        ("branch", Some(_), "remote") => {
            let url = format!("remote.{value}.url");
            value == "." || all.iter().any(|(key, _)| *key == url)
        }
        _ => PLAIN.contains(&key.as_str()),
    }
}

/// Its message differs by version, and may be any text that a shell leaves alone.
pub fn is_lfs_hook(script: &[u8]) -> bool {
    let pattern = concat!(
        r"(?-u)\A#!/bin/sh\n",
        r#"command -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2( "([\w %.,'/()-]|\\n)*")+; exit 2; \}\n"#,
        r#"git lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n?\z"#,
    );
    regex::bytes::Regex::new(pattern).is_ok_and(|hook| hook.is_match(script))
}

pub fn is_ref(value: &str) -> bool {
    value.starts_with("refs/") && !value.contains(|c: char| c.is_control() || " :".contains(c))
}

/// Git would run a program for `ext::…`, and ssh would take a host that begins with `-` for an option.
fn is_network_url(url: &str) -> bool {
    let schemes = ["https://", "http://", "ssh://"];
    let rest = schemes.iter().find_map(|scheme| url.strip_prefix(scheme));
    let is_plain = |part: &str| part.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_like_scp =
        url.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
    rest.or(is_like_scp.then_some(url)).is_some_and(|rest| rest.split('@').all(is_plain))
        && url.chars().all(|c| c.is_ascii_alphanumeric() || "-._~/:@+".contains(c))
        && !url.contains("::")
}

#[cfg(test)]
mod tests {
    use super::{is_lfs_hook, is_network_url};

    #[test]
    fn a_hook_of_git_lfs_may_differ_only_in_its_message() {
        let hook = |said: &str, end: &str| {
            let test = format!("command -v git-lfs >/dev/null 2>&1 || {{ {said}; exit 2; }}");
            is_lfs_hook(format!("#!/bin/sh\n{test}\ngit lfs pre-push \"$@\"\n{end}").as_bytes())
        };
        assert!(hook(r#"echo >&2 "\nNo 'git-lfs' here (see .git/hooks).\n""#, ""));
        assert!(hook(r#"printf >&2 "\n%s\n" "It is missing.""#, ""));
        for said in [r#"echo >&2 "$(id)""#, r#"echo >&2 "`id`""#, r#"echo >&2 "a"; id; echo "b""#] {
            assert!(!hook(said, ""), "{said}");
        }
        assert!(!hook(r#"echo >&2 "a""#, "id\n"));
    }

    #[test]
    fn only_plain_addresses_are_network_urls() {
        for url in [
            "https://git.test/a/b.git",
            "git@git.test:a/b",
            "alice@srv:r.git",
            "ssh://git@git.test:22/a",
        ] {
            assert!(is_network_url(url), "{url}");
        }
        for url in [
            "ext::sh -c id",
            "ssh://-oProxyCommand=id/a",
            "file:///a",
            "../a",
            "git@a/b",
            "a@-b:c",
            "-a@b:c",
            "a@b/c:d",
        ] {
            assert!(!is_network_url(url), "{url}");
        }
    }
}
