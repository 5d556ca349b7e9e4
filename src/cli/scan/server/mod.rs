//! `enigmagent scan --mcp`: what can be told of a server from outside. No tool is called.

mod oauth;

use enigmagent_import::convert::brief;
use enigmagent_import::mcp::concerns;
use enigmagent_import::mcp::offer::{Offer, Summary};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::cli::connect::install::Secrets;
use crate::cli::connect::mcp::server::{Address, Server, explained, wait_for};
use crate::cli::connect::{Network, service_name};
use crate::cli::context::Context;
use crate::cli::output::{Reported, counted, emit, emit_escaped_json, joined, time};
use crate::custody::{Handshake, Listing};
use crate::model::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Scanning an MCP server")]
pub struct Target {
    /// Report on this server's tools, TLS and OAuth metadata, and not on a text
    #[arg(long, value_name = "URL", conflicts_with_all = ["text", "file", "jsonl"])]
    pub mcp: Option<String>,
    /// List its tools with a credential: bearer, basic, header:NAME or query:NAME
    #[arg(long, value_name = "SCHEME", requires = "mcp")]
    auth: Option<String>,
    /// Take the credential from the vault, where `connect` stored it for this name
    #[arg(long, value_parser = service_name, requires = "auth")]
    name: Option<String>,
    /// A pair for the URL's query that is no secret. Repeat for more
    #[arg(long, value_name = "NAME=VALUE", requires = "mcp")]
    query: Vec<String>,
    #[command(flatten)]
    network: Network,
}

const EXPIRES_SOON: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(Default, Serialize)]
struct Report<'a> {
    url: &'a str,
    tls: Option<Tls>,
    oauth: Option<oauth::Metadata>,
    revision: Option<&'a str>,
    /// `None` if they could not be listed.
    tools: Option<Vec<Summary<'a>>>,
    findings: Findings,
}

#[derive(Serialize)]
struct Tls {
    version: &'static str,
    expires: Option<Timestamp>,
}

#[derive(Default, Serialize)]
struct Findings(Vec<Finding>);

#[derive(Serialize)]
struct Finding {
    severity: Severity,
    code: &'static str,
    message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    /// It makes the exit status 1.
    Problem,
    Warning,
}

impl Target {
    pub fn run(&self, url: &str, as_json: bool, context: &mut Context) -> anyhow::Result<()> {
        let address = Address::new(url, &self.query, &self.network)?;
        let name = self.name.clone().unwrap_or_else(|| address.name());
        let stranger = Server::new(&address, &name, "none", context)?;
        let server = Server::new(&address, &name, self.auth.as_deref().unwrap_or("none"), context)?;
        let secrets = server.ask_for_secrets(self.name.is_some(), false, context)?;

        let mut report = Report { url: &address.url, ..Report::default() };
        let survey = stranger.survey(&Secrets::none(), context)?;
        let mut listing = None;
        if report.check_tls(wait_for(survey.handshake())?) {
            let knock = wait_for(survey.knock())?.ok();
            let findings = &mut report.findings;
            report.oauth = oauth::check(&address, knock.as_ref(), &self.network, findings, context);
            match server.tools(&secrets, context)? {
                Ok(listed) => listing = Some(listed),
                Err(refusal) => {
                    let advice = if refusal.status == Some(401) { "; see --auth" } else { "" };
                    let why = explained(refusal);
                    findings
                        .problem("tools_not_listed", format!("no tool was scanned: {why}{advice}"));
                }
            }
        }
        let offers = listing.as_ref().map(Offer::all).unwrap_or_default();
        if let Some(listing) = &listing {
            if self.auth.is_none() {
                report.findings.warn("no_authentication", "it lists its tools to anyone".into());
            }
            report.check_tools(listing, &offers);
        }

        report.findings.0.sort_by_key(|finding| finding.severity);
        if as_json {
            emit_escaped_json(&report)?
        } else {
            emit(report.text())?
        }
        let is_bad = report.findings.0.iter().any(|finding| finding.severity == Severity::Problem);
        if is_bad { Err(Reported.into()) } else { Ok(()) }
    }
}

impl<'a> Report<'a> {
    /// Returns whether a request could be sent.
    fn check_tls(&mut self, handshake: Result<Option<Handshake>, String>) -> bool {
        let findings = &mut self.findings;
        match handshake {
            Ok(Some(Handshake { version, expires })) => {
                if version != "1.3" {
                    findings.warn("old_tls", format!("it speaks TLS {version}, and not 1.3"));
                }
                if let Some(end) =
                    expires.filter(|end| Timestamp::now().duration_until(*end) < EXPIRES_SOON)
                {
                    findings
                        .warn("certificate_expires_soon", format!("it expires at {}", time(end)));
                }
                self.tls = Some(Tls { version, expires });
            }
            Ok(None) => findings.warn("no_tls", "it speaks plain HTTP".into()),
            Err(why) => {
                findings.problem("no_secure_connection", why);
                return false;
            }
        }
        true
    }

    fn check_tools(&mut self, listing: &'a Listing, offers: &'a [Offer]) {
        let findings = &mut self.findings;
        let signs = concerns::signs(&listing.instructions.as_deref().into());
        if !signs.is_empty() {
            findings.problem("poisoned_instructions", format!("they show {}", joined(&signs)));
        }
        let (tools, mut seen) =
            (Vec::from_iter(offers.iter().map(Offer::summary)), foldhash::HashSet::default());
        for Summary { name, signs, dangers, .. } in &tools {
            if !seen.insert(*name) {
                findings.problem("duplicate_tool", format!("{} is listed twice", brief(name)));
            }
            if !signs.is_empty() {
                findings.problem("poisoned_tool", format!("{}: {}", brief(name), joined(signs)));
            }
            if !dangers.is_empty() {
                findings.warn("dangerous_tool", format!("{}: {}", brief(name), joined(dangers)));
            }
        }
        (self.revision, self.tools) = (Some(listing.revision.as_str()), Some(tools));
    }

    fn text(&self) -> String {
        let tls = self.tls.as_ref().map(|Tls { version, expires }| {
            format!("{version}; the certificate expires {}", expires.map_or("never".into(), time))
        });
        let tools = (self.tools.as_ref().zip(self.revision))
            .map(|(tools, revision)| format!("{revision}, {}", counted(tools.len(), "tool")));
        let facts = [
            ("TLS", tls),
            ("OAuth", self.oauth.as_ref().map(oauth::Metadata::text)),
            ("MCP", tools),
        ];
        let facts = facts.map(|(what, is)| format!("{what:7}{}", is.as_deref().unwrap_or("none")));
        let findings = self.findings.0.iter().map(|Finding { severity, code, message }| {
            let severity = if *severity == Severity::Problem { "problem" } else { "warning" };
            format!("{severity}: {code}: {message}")
        });
        Vec::from_iter(facts.into_iter().chain(findings).map(|line| printable(&line))).join("\n")
    }
}

impl Findings {
    fn problem(&mut self, code: &'static str, message: String) {
        self.0.push(Finding { severity: Severity::Problem, code, message });
    }

    fn warn(&mut self, code: &'static str, message: String) {
        self.0.push(Finding { severity: Severity::Warning, code, message });
    }
}
