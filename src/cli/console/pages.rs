//! The console's pages, and its one form.

use std::collections::HashMap;

use askama::Template;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::activity::{self, Activity, Filter};
use super::guard::{self, Guard};
use crate::broker::Decision;
use crate::cli::agent::rights;
use crate::cli::approvals::{caveats, literal};
use crate::cli::desk::Desk;
use crate::cli::output::{counted, joined};
use crate::gate::{Petition, Spending};
use crate::operator::Overview;

const NAVIGATION: [(&str, &str); 5] = [
    ("approvals", "Approvals"),
    ("activity", "Activity"),
    ("access", "Access"),
    ("budgets", "Budgets"),
    ("secrets", "Secrets"),
];

pub struct Site {
    desk: Desk,
    pub guard: Guard,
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
    petitions: Vec<Petition>,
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
    pub fn new(desk: Desk, guard: Guard) -> Self {
        Self { desk, guard, news: Mutex::default() }
    }

    /// This blocks.
    pub fn respond(&self, head: &Parts, name: &str, form: &[u8]) -> Response<String> {
        let asset = |kind, text: &str| guard::labelled(kind, text.to_owned());
        match (&head.method, name, NAVIGATION.iter().find(|(page, _)| *page == name)) {
            (&Method::POST, "decide", _) => self.decide(&fields(form)),
            (&Method::GET, "console.css", _) => asset("text/css", include_str!("console.css")),
            (&Method::GET, "console.js", _) => asset("text/javascript", include_str!("console.js")),
            (&Method::GET, "icon.svg", _) => asset("image/svg+xml", include_str!("icon.svg")),
            (&Method::GET, _, Some((_, title))) => {
                let is_refresh = head.headers.contains_key("x-refresh");
                let page = self.page(
                    name,
                    title,
                    &fields(head.uri.query().unwrap_or_default().as_bytes()),
                    is_refresh,
                );
                guard::labelled(
                    "text/html; charset=utf-8",
                    page.render().expect("a page is plain text"),
                )
            }
            _ => guard::plain(StatusCode::NOT_FOUND, "There is no such page."),
        }
    }

    fn page<'a>(
        &'a self,
        name: &'a str,
        title: &'a str,
        query: &HashMap<String, String>,
        is_refresh: bool,
    ) -> Page<'a> {
        let overview = self.desk.overview().and_then(|found| {
            anyhow::Context::context(found, "the vault is locked; run `enigmagent unlock`")
        });
        let petitions =
            overview.is_ok().then(|| self.desk.petitions().ok()).flatten().unwrap_or_default();
        let content = match name {
            "activity" => {
                activity::read(&self.desk.layout, Filter::of(query)).map(Content::Activity)
            }
            "access" => overview.map(Content::Access),
            "budgets" => overview.map(Content::Budgets),
            "secrets" => overview.map(Content::Secrets),
            _ => overview.map(|_| Content::Approvals),
        };
        let content = content.unwrap_or_else(|error| Content::Unavailable(format!("{error:#}")));
        let news = self.news.lock().take_if(|_| !is_refresh);
        Page { name, title, form_token: &self.guard.form_token, news, petitions, content }
    }

    fn decide(&self, form: &HashMap<String, String>) -> Response<String> {
        let field = |name| form.get(name).map_or("", |text| text.trim());
        let decision = match field("verdict") {
            "approve" => Some(Decision::Approve),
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
            Some(self.desk.settle(id, &decision).map_err(|error| format!("{error:#}")));
        guard::see_other("approvals")
    }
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
    let span = counted(seconds.abs() / length, unit);
    if seconds > 0 { format!("in {span}") } else { format!("{span} ago") }
}

fn is_soon(moment: &Timestamp) -> bool {
    moment.duration_since(Timestamp::now()).as_hours() < 7 * 24
}

fn is_nearly_spent(Spending { used, max, .. }: &Spending) -> bool {
    let [used, max] = [used, max].map(|number| number.parse().unwrap_or(0.0));
    used >= 0.8 * max
}
