//! The console's pages, and its one form.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use askama::Template;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::activity::{self, Activity, Filter, Recent};
use super::guard::{self, Guard};
use crate::broker::Decision;
use crate::cli::admin_client::AdminClient;
use crate::cli::agent::rights;
use crate::cli::approvals::{caveats, literal, protocol_lines, reasons, taint};
use crate::cli::output::{counted, joined};
use crate::gate::{ApprovalRequest, Spending};
use crate::operator::Overview;

const NAVIGATION: [(&str, &str); 5] = [
    ("approvals", "Approvals"),
    ("activity", "Activity"),
    ("access", "Access"),
    ("budgets", "Budgets"),
    ("secrets", "Secrets"),
];

const LARGEST_FORM: usize = 16 << 10;

pub struct Site {
    admin_client: AdminClient,
    guard: Arc<Guard>,
    recent: Mutex<Option<Recent>>,
    /// What came of the last decision, for the next page to say.
    news: Mutex<Option<Result<String, String>>>,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    name: &'a str,
    title: &'a str,
    form_token: &'a str,
    news: Option<Result<String, String>>,
    approval_requests: Vec<ApprovalRequest>,
    /// The id of the one request to show, in place of the list.
    opened: Option<String>,
    content: Content,
}

enum Content {
    /// The daemon is locked or away.
    Unavailable(String),
    Approvals,
    Activity(Activity),
    Access(Overview),
    Budgets(Overview),
    Secrets(Overview),
}

impl Site {
    pub fn new(admin_client: AdminClient, guard: Arc<Guard>) -> Self {
        Self { admin_client, guard, recent: Mutex::default(), news: Mutex::default() }
    }

    /// The paths are those below the secret one.
    pub fn router(self: Arc<Self>) -> Router {
        let asset =
            |kind, text: &'static str| get(async move || guard::labelled(kind, text.to_owned()));
        let not_found = async || guard::plain(StatusCode::NOT_FOUND, "There is no such page.");
        let decide = async |State(site): State<Arc<Self>>, form: Bytes| {
            blocking(move || site.decide(&fields(&form))).await
        };
        let mut router = Router::new()
            .route("/decide", post(decide))
            .route("/console.css", asset("text/css", include_str!("console.css")))
            .route("/console.js", asset("text/javascript", include_str!("console.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")));
        for (name, title) in NAVIGATION {
            let show = move |State(site): State<Arc<Self>>, head: Parts| {
                blocking(move || site.show(name, title, &head))
            };
            router = router.route(&format!("/{name}"), get(show));
        }
        let router = router.method_not_allowed_fallback(not_found).fallback(not_found);
        router.layer(DefaultBodyLimit::max(LARGEST_FORM)).with_state(self)
    }

    fn show(&self, name: &str, title: &str, head: &Parts) -> Response<String> {
        let query = fields(head.uri.query().unwrap_or_default().as_bytes());
        let page = self.page(name, title, &query, head.headers.contains_key("x-refresh"));
        guard::labelled("text/html; charset=utf-8", page.render().expect("a page is plain text"))
    }

    fn page<'a>(
        &'a self,
        name: &'a str,
        title: &'a str,
        query: &HashMap<String, String>,
        is_refresh: bool,
    ) -> Page<'a> {
        let opened = query.get("id").filter(|_| !is_refresh).cloned();
        let (overview, approval_requests) = match self.ask_daemon(opened.as_deref()) {
            Ok((overview, approval_requests)) => (Ok(overview), approval_requests),
            Err(error) => (Err(error), Vec::new()),
        };
        let content = match name {
            "activity" => self.activity(Filter::of(query)).map(Content::Activity),
            "access" => overview.map(Content::Access),
            "budgets" => overview.map(Content::Budgets),
            "secrets" => overview.map(Content::Secrets),
            _ => overview.map(|_| Content::Approvals),
        };
        let content = content.unwrap_or_else(|error| Content::Unavailable(format!("{error:#}")));
        let news = self.news.lock().take_if(|_| !is_refresh);
        Page {
            name,
            title,
            form_token: &self.guard.form_token,
            news,
            approval_requests,
            opened,
            content,
        }
    }

    fn activity(&self, filter: Filter) -> anyhow::Result<Activity> {
        let mut kept = self.recent.lock();
        let recent = Recent::update(kept.take(), &self.admin_client.layout)?;
        Ok(activity::summarise(kept.insert(recent), filter))
    }

    /// Only the `opened` request is sure to be whole.
    fn ask_daemon(&self, opened: Option<&str>) -> anyhow::Result<(Overview, Vec<ApprovalRequest>)> {
        let overview = self
            .admin_client
            .overview()?
            .context("the vault is locked; run `enigmagent unlock`")?;
        let mut requests = self.admin_client.approval_requests()?;
        if let Some(listed) = requests.iter_mut().find(|held| Some(&*held.id.to_string()) == opened)
            && let Some(whole) = self.admin_client.approval_request(listed.id)?
        {
            *listed = whole;
        }
        Ok((overview, requests))
    }

    fn decide(&self, form: &HashMap<String, String>) -> Response<String> {
        let field = |name| form.get(name).map_or("", |text| text.trim());
        let decision = match field("verdict") {
            "approve" => Some(Decision::Approve),
            "remember" => Some(Decision::Remember),
            "deny" => Some(Decision::Deny {
                reason: Some(field("reason").to_owned()).filter(|text| !text.is_empty()),
            }),
            _ => None,
        };
        let (true, Ok(id), Some(decision)) =
            (self.guard.made_form(field("token")), field("id").parse(), decision)
        else {
            return guard::plain(StatusCode::FORBIDDEN, "This form is not the console's own.");
        };
        *self.news.lock() =
            Some(self.admin_client.settle(id, &decision).map_err(|error| format!("{error:#}")));
        guard::see_other("approvals")
    }
}

impl Page<'_> {
    fn listed(&self) -> Vec<&ApprovalRequest> {
        let is_listed = |held: &&ApprovalRequest| {
            self.opened.as_ref().is_none_or(|id| *id == held.id.to_string())
        };
        self.approval_requests.iter().filter(is_listed).collect()
    }
}

async fn blocking(work: impl FnOnce() -> Response<String> + Send + 'static) -> Response<String> {
    let failed = |_| guard::plain(StatusCode::INTERNAL_SERVER_ERROR, "An internal error.");
    tokio::task::spawn_blocking(work).await.unwrap_or_else(failed)
}

/// An agent's text in pieces, each with whether it is ASCII. A letter that is not may pass for one.
fn runs(text: &str) -> Vec<(String, bool)> {
    let text = literal(text);
    let pieces = text.as_bytes().chunk_by(|a, b| a.is_ascii() == b.is_ascii());
    pieces.map(|piece| (String::from_utf8_lossy(piece).into_owned(), piece.is_ascii())).collect()
}

fn fields(encoded: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(encoded).into_owned().collect()
}

/// Such as `in 59 minutes` or `2 days ago`.
fn relative(moment: &Timestamp) -> String {
    let seconds = moment.duration_since(Timestamp::now()).as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds.abs() >= 2 * length).unwrap_or((1, "second"));
    let span = counted((seconds.abs() + length / 2) / length, unit);
    if seconds > 0 { format!("in {span}") } else { format!("{span} ago") }
}

fn is_soon(moment: &Timestamp) -> bool {
    moment.duration_since(Timestamp::now()).as_hours() < 7 * 24
}

fn is_nearly_spent(Spending { used, max, .. }: &Spending) -> bool {
    let [used, max] = [used, max].map(|number| number.parse().unwrap_or(0.0));
    used >= 0.8 * max
}
