//! The files in a project that are hidden or protected, by name. Names are in lower case here,
//! since some file systems ignore case.

use std::path::Path;

use super::placeholder::Placeholder::{self, Folder, Socket};

/// Settings from which a shell, an editor or an agent runs commands. They cannot be made either.
pub const RESERVED: &[(&str, Placeholder)] = &[
    (".aider.conf.yml", Socket("{}\n")),
    (".claude", Folder),
    (".codex", Folder),
    (".cursor", Folder),
    (".devcontainer", Folder),
    (".envrc", Socket("")),
    (".gemini", Folder),
    (".idea", Folder),
    (".mcp.json", Socket("{\"mcpServers\":{}}\n")),
    (".opencode", Folder),
    (".vscode", Folder),
    (".zed", Folder),
    ("opencode.json", Socket("{}\n")),
];

/// Settings that are protected only where they exist.
const READ_ONLY: &[&str] = &[
    ".continue",
    ".direnv",
    ".husky",
    ".kiro",
    ".mise.toml",
    ".pre-commit-config.yaml",
    ".roo",
    ".windsurf",
    "lefthook.yml",
    "mise.toml",
];

/// Packages come with settings and `.env` files of their own, and must stay removable.
pub const DEPENDENCIES: &[&str] = &["node_modules", "site-packages"];

const EXAMPLES: &[&str] = &["example", "sample", "template", "dist", "defaults", "schema"];

/// `None` if the name is not reserved.
pub fn placeholder(path: &Path) -> Option<Placeholder> {
    let name = path.file_name()?;
    RESERVED.iter().find(|(reserved, _)| name.eq_ignore_ascii_case(reserved)).map(|(_, it)| *it)
}

pub fn is_setting(name: &str) -> bool {
    RESERVED.iter().any(|(reserved, _)| *reserved == name) || READ_ONLY.contains(&name)
}

pub fn is_setting_at(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_setting(&name.to_ascii_lowercase().to_string_lossy()))
}

pub fn is_dotenv(name: &str) -> bool {
    let rest = name.strip_prefix(".envrc").or(name.strip_prefix(".env"));
    let fits =
        name.ends_with(".env") || rest.is_some_and(|it| !it.starts_with(char::is_alphanumeric));
    fits && !name.split(['.', '-', '_']).any(|word| EXAMPLES.contains(&word))
}

/// Whether a file in a subfolder is worth searching for a token of ours.
pub fn may_hold_token(name: &str) -> bool {
    name.contains("token") || name.ends_with("mcp.json")
}

#[cfg(test)]
mod tests {
    use super::is_dotenv;

    #[test]
    fn examples_are_not_dotenv_files() {
        for name in [".env", ".env.local", ".env-prod", ".env~", "prod.env", ".envrc"] {
            assert!(is_dotenv(name), "{name}");
        }
        for name in [".env.example", ".env.local.sample", "example.env", ".envoy", "env.rs"] {
            assert!(!is_dotenv(name), "{name}");
        }
    }
}
