//! The list of commands in `enigmagent --help`, by what they are for.

use std::fmt::Write;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Get started", &["demo", "init", "connect", "agent", "serve"]),
    ("Work as an agent", &["run", "call", "mcp"]),
    ("Watch and decide", &["status", "approvals", "console", "audit", "usage", "suggest"]),
    ("Change the set-up", &["secret", "login", "tools", "check", "reload"]),
    ("Find weaknesses", &["doctor", "selftest", "scan"]),
    (
        "Look after the installation",
        &["lock", "unlock", "vault", "service", "cluster", "clock", "completions", "manual"],
    ),
];

/// clap has headings for options alone.
pub fn grouped(definition: clap::Command) -> clap::Command {
    let styles = definition.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut text = format!("{{about}}\n\n{header}Usage:{header:#} {{usage}}\n");
    for (heading, names) in GROUPS {
        let _ = writeln!(text, "\n{header}{heading}:{header:#}");
        for command in names.iter().filter_map(|name| definition.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            let _ = writeln!(text, "  {literal}{name:13}{literal:#}{about}");
        }
    }
    let _ = write!(text, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    definition.help_template(text)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_listed_once_and_fits_a_narrow_terminal() {
        let definition = crate::cli::Cli::command();
        let help = super::grouped(definition.clone()).render_help().to_string();
        for command in definition.get_subcommands().filter(|it| !it.is_hide_set()) {
            let start = format!("  {} ", command.get_name());
            let lines = Vec::from_iter(help.lines().filter(|line| line.starts_with(&start)));
            assert!(matches!(lines[..], [line] if line.len() <= 80), "{start}: {lines:?}");
        }
    }
}
