//! `enigmagent mcp --print-config`. What it prints never holds a token.

use std::path::absolute;

use heck::ToKebabCase;
use serde_json::{Value, json};

use super::Mcp;
use crate::cli::context::Context;
use crate::cli::link::TOKEN_VARIABLE;
use crate::cli::output::{emit, emit_json, say};

const TO_FILL_IN: &str = "PASTE_THE_TOKEN_HERE";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Continue,
    Cline,
    Zed,
    #[value(alias = "vs-code")]
    Vscode,
}

impl Client {
    pub fn print(
        self,
        Mcp { link, allow, server: wrapped, .. }: &Mcp,
        context: &Context,
    ) -> anyhow::Result<()> {
        let mut arguments = vec![json!(if wrapped.is_empty() { "mcp" } else { "run" })];
        let home =
            context.is_chosen.then_some(&context.layout.config).filter(|_| link.socket.is_none());
        for (flag, path) in [
            ("--home", home),
            ("--socket", link.socket.as_ref()),
            ("--token-file", link.token_file.as_ref()),
        ] {
            if let Some(path) = path {
                arguments.extend([flag.into(), absolute(path)?.to_string_lossy().into()]);
            }
        }
        if !allow.is_empty() {
            arguments.extend([json!("--allow"), json!(allow.join(","))]);
        }
        if !wrapped.is_empty() {
            // A client starts a server in any folder, often the home.
            arguments.extend([json!("--no-folder"), json!("--")]);
            arguments.extend(wrapped.iter().map(|word| json!(word)));
        }
        // A desktop program does not have the shell's PATH.
        let mut server =
            json!({ "command": std::env::current_exe()?.to_string_lossy(), "args": arguments });
        let token = link.token_file.is_none().then(|| self.token());
        if let Some(token) = token {
            server["env"] = json!({ TOKEN_VARIABLE: token });
        }
        self.emit(&name(wrapped), server)?;
        say!("Put this in {}.", self.place());
        if !wrapped.is_empty() {
            say!(
                "The server gets its token in the variables that its service's `env` names. It sees none of your files without --read or --write."
            );
        }
        match token {
            Some(TO_FILL_IN) => say!(
                "Fill in the token from `enigmagent agent add`, or run this again with --token-file."
            ),
            Some(_) if !matches!(self, Self::Vscode) => {
                say!("Start the client with the agent's token in {TOKEN_VARIABLE}.")
            }
            _ => {}
        }
        Ok(())
    }

    fn emit(self, name: &str, mut server: Value) -> anyhow::Result<()> {
        if matches!(self, Self::ClaudeCode | Self::Cursor | Self::Vscode) {
            server["type"] = "stdio".into();
        }
        match self {
            Self::Continue => {
                // JSON values are YAML too.
                let lines = server
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| format!("\n    {key}: {value}"));
                let head = format!("name: {name}\nversion: {}\nschema: v1", crate::VERSION);
                emit(format_args!(
                    "{head}\nmcpServers:\n  - name: {name}{}",
                    lines.collect::<String>()
                ))
            }
            Self::Zed => emit_json(&json!({ "context_servers": { name: server } })),
            Self::Vscode if server["env"].is_object() => emit_json(&json!({
                "inputs": [{ "type": "promptString", "id": "enigmagent-token", "description": "The agent's token", "password": true }],
                "servers": { name: server },
            })),
            Self::Vscode => emit_json(&json!({ "servers": { name: server } })),
            _ => emit_json(&json!({ "mcpServers": { name: server } })),
        }
    }

    /// A reference where the client has those, since its file may be committed.
    fn token(self) -> &'static str {
        match self {
            Self::ClaudeCode => "${ENIGMAGENT_API_TOKEN}",
            Self::Cursor => "${env:ENIGMAGENT_API_TOKEN}",
            Self::Vscode => "${input:enigmagent-token}",
            Self::ClaudeDesktop | Self::Continue | Self::Cline | Self::Zed => TO_FILL_IN,
        }
    }

    fn place(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".mcp.json, at the top of your project",
            Self::ClaudeDesktop => "claude_desktop_config.json (Settings, Developer, Edit Config)",
            Self::Cursor => "~/.cursor/mcp.json, or a project's .cursor/mcp.json",
            Self::Continue => ".continue/mcpServers/enigmagent.yaml",
            Self::Cline => "cline_mcp_settings.json (MCP Servers, Configure)",
            Self::Zed => "Zed's settings.json",
            Self::Vscode => ".vscode/mcp.json",
        }
    }
}

/// What the client is to call the server: `server-slack` for `npx -y @acme/server-slack@2`.
fn name(command: &[String]) -> String {
    const LAUNCHERS: [&str; 9] =
        ["npx", "uvx", "uv", "pipx", "run", "bunx", "node", "python", "python3"];
    let names = command.iter().filter(|word| !word.starts_with('-')).filter_map(|word| {
        let name = word.rsplit('/').next()?.split(['@', '=', '.']).next()?;
        Some(name.to_kebab_case())
            .filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
    });
    let mut names = names.filter(|name| !LAUNCHERS.contains(&name.as_str()));
    names.next().unwrap_or_else(|| "enigmagent".into())
}
