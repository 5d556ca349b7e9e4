//! The command line. Results go to stdout and talk to stderr. Only this module reads the environment.

mod admin_client;
mod agent;
mod approvals;
mod audit;
mod backup;
mod call;
mod check;
mod client;
mod clock;
mod cluster;
mod connect;
mod console;
mod context;
mod control;
mod decoy;
mod demo;
mod doctor;
mod help;
mod import;
mod init;
mod input;
mod keys;
mod link;
mod literal;
mod logging;
mod login;
mod machine_key;
mod manual;
mod mcp;
mod output;
mod programs;
mod reload;
mod run;
mod scan;
mod secret;
mod selftest;
mod serve;
mod service;
mod suggest;
mod tools;
mod unprivileged;
mod usage;
mod vault;

/// For the fuzz target.
pub use import::dotenv::parse as parse_dotenv;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::sys;
use context::Context;
use output::{Reported, say};

/// A credential broker: agents call the operations that you wrote down, and never see a key.
#[derive(Parser)]
#[command(
    name = "enigmagent",
    version,
    after_help = "New here? Run `enigmagent demo`. For more on a command: enigmagent COMMAND --help"
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Keep the manifest, vault, log and sockets in this folder
    #[arg(long, global = true, value_name = "DIR", env = "ENIGMAGENT_HOME")]
    home: Option<PathBuf>,
    /// Open the vault with the machine key in this file
    #[arg(long, global = true, value_name = "FILE", env = "ENIGMAGENT_KEY_FILE")]
    key_file: Option<PathBuf>,
    /// Read the passphrase from this file, and not from ENIGMAGENT_PASS or a prompt
    #[arg(long, global = true, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, with a throwaway vault and a built-in API
    Demo,
    /// Make a vault and a starter manifest
    Init(init::Init),
    /// Add a service: a preset, an OpenAPI description or an MCP server
    ///
    /// With no argument, it lists the presets.
    Connect(Box<connect::Connect>),
    /// Review and accept changes to a remote MCP server's tools
    #[command(subcommand)]
    Tools(tools::ToolsCommand),
    /// Log in to an OAuth2 service, and store its refresh token
    Login(login::Login),
    /// Run the daemon
    Serve(serve::Serve),
    /// Find every mistake in the manifest
    Check(check::Check),
    /// Show whether the daemon is running and unlocked
    Status(output::Format),
    /// Put the edited manifest in force, and show what changed
    Reload(reload::Reload),
    /// Find what weakens this installation, each with its fix
    Doctor(output::Format),
    /// Show, with dry runs, what a fooled agent could still do
    Selftest(selftest::Selftest),
    /// Make the daemon wipe its keys and refuse calls
    Lock,
    /// Give a locked daemon its keys
    Unlock,
    /// Store, list and remove secrets
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Add, list and revoke agents
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// See the calls that wait for a person, and decide them
    #[command(subcommand)]
    Approvals(approvals::ApprovalsCommand),
    /// Open a web page with approvals, activity, grants and budgets
    Console(console::Console),
    /// Call an operation, with the token in ENIGMAGENT_API_TOKEN
    Call(call::Call),
    /// Serve an agent's operations as MCP tools, over stdio
    Mcp(mcp::Mcp),
    /// Run a program in a sandbox, with only what its agent is granted
    Run(run::Run),
    /// Print the operations and grants that would allow refused calls
    Suggest(suggest::Suggest),
    /// Find personal data, keys and signs of injection in a text
    ///
    /// It prints the text redacted. With --mcp, it reports on an MCP server.
    Scan(scan::Scan),
    /// Show the tokens and dollars that models have used
    Usage(usage::Report),
    /// Read and verify the audit log
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Back up, restore or recover the vault, or change its passphrase
    #[command(subcommand)]
    Vault(vault::VaultCommand),
    /// Share agents, budgets and approvals among hosts, on PostgreSQL
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Accept the system clock after it has jumped
    #[command(subcommand)]
    Clock(clock::ClockCommand),
    /// Set the system service up without a package
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Print the completion script for a shell
    Completions(manual::Completions),
    /// Write the manual pages
    Manual(manual::Manual),
    /// Carry out one order from standard input. Root runs this as the daemon's user
    #[command(hide = true)]
    Execute,
    /// Be one of the processes that `run` makes a sandbox of
    #[cfg(target_os = "linux")]
    #[command(hide = true, subcommand)]
    Sandbox(run::SandboxProcess),
}

pub fn main() -> ExitCode {
    // A panic's message is arbitrary text, so it could hold a secret.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        say!("enigmagent: internal error at {place}; please report it");
    }));
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.is::<Reported>() {
                say!("error: {error:#}");
            }
            if error.is::<output::Misuse>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run() -> anyhow::Result<()> {
    sys::process::harden()?;
    let given = help::grouped(Cli::command()).try_get_matches();
    let cli = given.and_then(|given| Cli::from_arg_matches(&given));
    let cli = cli.unwrap_or_else(|error| output::without_stray_values(error).exit());
    let mut context = Context::new(cli.global)?;
    let context = &mut context;
    if !matches!(cli.command, Command::Serve(_)) {
        output::show_warnings();
    }
    match cli.command {
        Command::Demo => demo::run(),
        Command::Init(init) => init.run(context),
        Command::Connect(connect) => connect.run(context),
        Command::Tools(command) => command.run(context),
        Command::Login(login) => login.run(context),
        Command::Reload(reload) => reload.run(context),
        Command::Doctor(format) => doctor::run(context, format),
        Command::Selftest(selftest) => selftest.run(context),
        Command::Vault(command) => command.run(context),
        Command::Cluster(command) => command.run(context),
        Command::Clock(command) => command.run(context),
        Command::Execute => unprivileged::serve(&context.layout),
        #[cfg(target_os = "linux")]
        Command::Sandbox(process) => process.run(),
        Command::Service(command) => command.run(),
        Command::Completions(completions) => completions.run(Cli::command()),
        Command::Manual(manual) => manual.run(Cli::command()),
        Command::Serve(serve) => serve.run(context),
        Command::Check(check) => check.run(context),
        Command::Status(format) => control::status(context, format),
        Command::Lock => control::lock(context),
        Command::Unlock => control::unlock(context),
        Command::Secret(command) => command.run(context),
        Command::Agent(command) => command.run(context),
        Command::Approvals(command) => command.run(context),
        Command::Console(console) => console.run(context),
        Command::Call(call) => call.run(context),
        Command::Mcp(mcp) => mcp.run(context),
        Command::Run(run) => run.run(context),
        Command::Suggest(suggest) => suggest.run(context),
        Command::Usage(report) => report.run(context),
        Command::Scan(scan) => scan.run(context),
        Command::Audit(command) => command.run(context),
    }
}
