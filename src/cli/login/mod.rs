//! `enigmagent login`

mod callback;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};

use super::context::Context;
use super::output::{joined, say};
use crate::custody::vault::Vault;
use crate::custody::{Custody, DeviceCode, Entered, Polled, Session, SignIn};
use crate::daemon;
use crate::manifest::{self, Auth, Loaded, OAuth2};
use crate::model::Refusal;
use crate::operator::{Change, Command, Keeping, NewSecret};
use callback::Callback;

/// How long a person has to finish in the browser.
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(clap::Args)]
pub struct Login {
    /// A service whose `auth` is "oauth2", with `authorize_url` or `device_url`
    service: String,
    /// Enter a code on any device, where no browser can reach this machine
    #[arg(long)]
    device: bool,
    /// The port of the redirect to http://127.0.0.1:PORT/callback [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true, conflicts_with = "device")]
    port: u16,
    /// Name `localhost` in that redirect, for a server that takes no address
    #[arg(long, conflicts_with = "device")]
    localhost: bool,
}

impl Login {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let Loaded { manifest, problems, .. } = manifest::load(&context.layout);
        let manifest =
            Arc::new(manifest.ok_or_else(|| anyhow!("the manifest has errors:\n{problems}"))?);
        let service = manifest.services.get(&self.service).with_context(|| {
            format!(
                "there is no such service; there are: {}",
                joined(&Vec::from_iter(manifest.services.keys()))
            )
        })?;
        let Some(Auth::OAuth2(oauth2 @ OAuth2 { refresh_token: Some(name), .. })) = &service.auth
        else {
            bail!(
                "{} needs no login: that is for an \"oauth2\" `auth` with a `refresh_token`",
                service.name
            );
        };
        let device_path = match (&oauth2.authorize_url, &oauth2.device_path) {
            (Some(_), _) if !self.device => None,
            (_, Some(path)) => Some(path),
            _ if self.device => bail!("the service's `auth` has no `device_url`"),
            _ => bail!("the service's `auth` has neither `authorize_url` nor `device_url`"),
        };

        // Listing opens the vault the usual way, which refuses one that has been rolled back.
        let listed = context.secrets()?;
        // Other services may have the same token, and keep the domains that it had.
        let had = listed.iter().filter(|old| old.name == *name && old.depositor.is_none());
        let uses = service.secrets.iter().filter(|wanted| wanted.name == *name);
        let mut domains: Vec<_> = had.flat_map(|old| old.binding.domains.clone()).collect();
        domains.extend(uses.map(|wanted| wanted.host.clone()));
        domains.sort();
        domains.dedup();
        let hosts = joined(&domains);
        say!("{name}, and the tokens that are minted with it, will go only to {hosts}.");

        let content = Arc::new(Vault::read(&context.layout.vault())?.open(&context.key()?)?);
        let custody = Custody::new(content.clone(), manifest.clone(), Session::new(&content));
        let value = daemon::runtime()?.block_on(async {
            let sign_in = SignIn::new(&custody, service, oauth2).await.map_err(failure)?;
            match device_path {
                Some(path) => by_device(&sign_in, path).await,
                None => {
                    by_browser(&sign_in, Callback::listen(self.port, self.localhost).await?).await
                }
            }
        })?;

        let secret = NewSecret { name: name.clone(), value, domains };
        context
            .order(Command::Change(Change::SetSecret { secret, keeping: Keeping::default() }))?;
        say!("Logged in. Stored {name}.");
        Ok(())
    }
}

async fn by_browser(sign_in: &SignIn<'_>, callback: Callback) -> anyhow::Result<Entered> {
    let link = sign_in.link(&callback.uri, &callback.state).context("there is no link to open")?;
    say!("Open this link, and approve. The client must be allowed to redirect to {}", callback.uri);
    super::output::emit(link)?;
    let code = tokio::time::timeout(PATIENCE, callback.code()).await;
    let code = code.map_err(|_| anyhow!("nobody approved within 15 minutes"))??;
    sign_in.redeem(&code, &callback.uri).await.map_err(failure)
}

async fn by_device(sign_in: &SignIn<'_>, path: &str) -> anyhow::Result<Entered> {
    let device = sign_in.device_code(path).await.map_err(failure)?;
    let DeviceCode { user_code, url, interval, life, .. } = &device;
    say!("Open this link on any device, and enter the code below it.");
    [url, user_code]
        .into_iter()
        .try_for_each(|line| super::output::emit(crate::model::printable(line)))?;
    let polling = async {
        let mut interval = *interval.max(&Duration::from_secs(1));
        loop {
            tokio::time::sleep(interval).await;
            match sign_in.poll(&device).await.map_err(failure)? {
                Polled::Pending => {}
                Polled::SlowDown => interval += Duration::from_secs(5),
                // RFC 8628, section 3.5.
                Polled::Unanswered(why) => {
                    say!("warning: still waiting, though {}", why.message);
                    interval *= 2;
                }
                Polled::Granted(token) => return Ok(token),
            }
        }
    };
    tokio::time::timeout(*life, polling).await.map_err(|_| anyhow!("the code has expired"))?
}

fn failure(refusal: Refusal) -> anyhow::Error {
    anyhow!("{}", refusal.message).context("the login failed, and nothing was stored")
}
