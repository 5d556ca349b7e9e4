//! `enigmagent mcp --print-config`. What it prints never holds a token.

use std::path::absolute;

use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::link::{Options, TOKEN_VARIABLE};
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
    pub fn print(self, link: &Options, context: &Context) -> anyhow::Result<()> {
        let mut arguments = vec![json!("mcp")];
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
        // A desktop program does not have the shell's PATH.
        let mut server =
            json!({ "command": std::env::current_exe()?.to_string_lossy(), "args": arguments });
        let token = link.token_file.is_none().then(|| self.token());
        if let Some(token) = token {
            server["env"] = json!({ TOKEN_VARIABLE: token });
        }
        self.emit(server)?;
        say!("Put this in {}.", self.place());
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

    fn emit(self, mut server: Value) -> anyhow::Result<()> {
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
                let head = format!("name: enigmagent\nversion: {}\nschema: v1", crate::VERSION);
                emit(format_args!(
                    "{head}\nmcpServers:\n  - name: enigmagent{}",
                    lines.collect::<String>()
                ))
            }
            Self::Zed => emit_json(&json!({ "context_servers": { "enigmagent": server } })),
            Self::Vscode if server["env"].is_object() => emit_json(&json!({
                "inputs": [{ "type": "promptString", "id": "enigmagent-token", "description": "The agent's token", "password": true }],
                "servers": { "enigmagent": server },
            })),
            Self::Vscode => emit_json(&json!({ "servers": { "enigmagent": server } })),
            _ => emit_json(&json!({ "mcpServers": { "enigmagent": server } })),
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
