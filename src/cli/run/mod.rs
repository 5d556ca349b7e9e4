//! `enigmagent run`: a program in a sandbox, whose only way out is a proxy in front of the daemon.

mod environment;
mod files;
mod git;
mod lease;
mod ports;
mod proxy;
mod report;
#[cfg_attr(not(target_os = "linux"), path = "sandbox/unsupported.rs")]
mod sandbox;
mod supervise;

#[cfg(target_os = "linux")]
pub use sandbox::Process as SandboxProcess;

use std::ffi::OsString;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context as _, bail};
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::context::Context;
use super::input::{self, Hidden};
use super::link::{self, Link, TOKEN_VARIABLE};
use super::output::Misuse;
use crate::daemon;
use crate::model::SecretName;
use crate::sys::process;
use files::Files;
use lease::{Lease, Terms};
use ports::Ports;
use proxy::Authority;
use sandbox::{Launcher, Sandbox};

const RESOLVE_TOKEN_VARIABLE: &str = "ENIGMAGENT_RESOLVE_TOKEN";

#[derive(clap::Args)]
pub struct Run {
    /// Which of your operations the program may call
    #[arg(long, value_name = "GLOB", num_args = 1.., value_delimiter = ',', default_value = "*")]
    allow: Vec<String>,
    /// End its token after this long, even if it still runs
    #[arg(long, value_name = "TIME", value_parser = input::lifetime)]
    ttl: Option<Duration>,
    /// Give it the real value of a secret. This takes a token from `agent add --resolve`, in
    /// ENIGMAGENT_RESOLVE_TOKEN or in place of the agent's
    #[arg(long, value_name = "[VARIABLE=]SECRET")]
    env: Vec<String>,
    #[command(flatten)]
    link: link::Options,
    /// The program and its arguments
    #[arg(last = true, value_name = "COMMAND", required_unless_present_any = ["show_saved", "forget_saved"])]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: sandbox::Options,
}

impl Run {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let link = |token| Link::new(context, self.link.socket.as_deref(), token);
        let (agent, resolver) = match (
            self.link.token()?.map(link),
            link::take_token(RESOLVE_TOKEN_VARIABLE)?.map(link),
        ) {
            (Some(only), None) if only.resolves() => (None, Some(only)),
            both => both,
        };
        if agent.is_none() && self.env.is_empty() {
            bail!(
                "set {TOKEN_VARIABLE} to a token from `enigmagent agent add NAME --allow GLOB`, or give --token-file"
            );
        }

        let token_file = self.link.token_file.as_deref();
        let launcher = Launcher { context, agent: agent.as_ref(), token_file };
        let Some((program, arguments)) = self.command.split_first() else {
            return self.sandbox.manage_saved(&launcher);
        };
        let mut command = Command::new(program);
        command.args(arguments);
        // The first key takes 20 ms, in which the TLS library seeds its generator.
        let authority = agent.is_some().then(|| thread::spawn(Authority::new));
        let sandbox = Sandbox::prepare(&self.sandbox, &launcher, &command)?;
        sandbox.iter().for_each(|sandbox| sandbox.strip(&mut command));
        let tokens = agent.iter().chain(&resolver).map(|link| link.token.clone());
        environment::strip(&mut command, &tokens.chain(context.keys.forget()).collect::<Vec<_>>());
        let values = self.values(resolver.as_ref())?;
        let mut files = Files::new(sandbox.is_some())?;
        let serve = |(agent, authority)| {
            self.serve(&agent, authority, sandbox.as_ref(), &mut command, &mut files)
        };
        let lease = agent.zip(authority).map(serve).transpose()?;
        values.into_iter().for_each(|(name, value)| _ = command.env(name, &*value));

        let ended = match sandbox {
            Some(sandbox) => sandbox.run(command, &files.for_sandbox()),
            None => supervise::run(command),
        };
        drop((lease, files));
        supervise::end_like(ended)
    }

    /// Makes the program's token, serves the proxy on a thread of its own, and tells the program.
    fn serve(
        &self,
        agent: &Link,
        authority: JoinHandle<anyhow::Result<Authority>>,
        sandbox: Option<&Sandbox>,
        command: &mut Command,
        files: &mut Files,
    ) -> anyhow::Result<Lease> {
        let runtime = daemon::runtime()?;
        let handle = runtime.handle().clone();
        thread::spawn(move || {
            // On a shared processor, it and the daemon would otherwise switch at every request.
            process::stop_preempting();
            runtime.block_on(std::future::pending::<()>())
        });
        let (task, home) = (self.sandbox.task.as_deref(), self.sandbox.has_lasting_home());
        let (allow, program) = (&self.allow, command.get_program());
        let lease =
            Lease::take(agent, Terms { allow, ttl: self.ttl, task, program, home }, &handle)?;
        let services = lease.services()?;
        let authority = authority.join().ok().context("cannot make a certificate authority")??;
        let ports = Ports::open(&lease, authority, &services, sandbox, &handle)?;
        environment::offer(command, &services, &ports, files).map(|()| lease)
    }

    /// Each variable of `--env`, with its value.
    fn values(&self, resolver: Option<&Link>) -> anyhow::Result<Vec<(&str, Hidden)>> {
        #[derive(Deserialize)]
        struct Resolved {
            value: Hidden,
        }

        let fetch = |(variable, secret): (_, &str)| {
            let secret: SecretName = secret
                .parse()
                .map_err(|why| Misuse(format!("--env takes a secret's name: {why}")))?;
            let resolver = resolver.filter(|link| link.resolves()).with_context(|| {
                format!("--env needs a token from `enigmagent agent add NAME --resolve SECRET`, in {RESOLVE_TOKEN_VARIABLE}")
            })?;
            let question = json!({ "placeholder": secret }).to_string().into_bytes();
            let answer = resolver.request(Method::POST, "/environment", question)?;
            // What follows `=` may be a value typed in the wrong place, so the variable is named.
            let Resolved { value } =
                answer.parse().with_context(|| format!("cannot set {variable}"))?;
            anyhow::ensure!(
                !value.contains('\0'),
                "cannot set {variable}: the value has a NUL character"
            );
            Ok((variable, value))
        };
        self.env
            .iter()
            .map(|wanted| wanted.split_once('=').unwrap_or((wanted, wanted)))
            .map(fetch)
            .collect()
    }
}
