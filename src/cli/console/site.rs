//! The console's routes: what each page is made from, and what each form does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::ensure;
use askama::Template;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::{get, post};
use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};

use super::activity::Activity;
use super::board::{Board, Card};
use super::guard::{self, Guard};
use super::pages::{Content, NAVIGATION, Page};
use super::spending::Spent;
use super::words::Fields;
use super::{expired, tasks};
use crate::broker::Decision;
use crate::cli::admin_client::{AdminClient, KeyChanged};
use crate::cli::suggest;
use crate::gate::ApprovalRequest;
use crate::model::ApprovalId;
use crate::operator::{Intervention, OperatorError, Overview};

const LARGEST_FORM: usize = 16 << 10;
/// A browser has few connections to one host, so a slow API must not keep one.
const DECISION_WAIT: Duration = Duration::from_millis(500);
const SUGGEST_FROM: Duration = Duration::from_secs(7 * 86_400);

/// What a form does. `None` if it lacks a field.
type Action = fn(&Arc<Site>, &Fields) -> Option<Response<String>>;

pub struct Site {
    admin_client: AdminClient,
    guard: Arc<Guard>,
    /// What the operator types to run a command.
    program: String,
    board: Board,
    /// The vault's key has changed. From then on nothing is shown, and the daemon is not asked.
    is_shut_out: AtomicBool,
}

impl Site {
    pub fn new(admin_client: AdminClient, guard: Arc<Guard>, program: String) -> Self {
        let (board, is_shut_out) = Default::default();
        Self { admin_client, guard, program, board, is_shut_out }
    }

    /// The paths are those below the secret one.
    pub fn router(self: Arc<Self>) -> Router {
        let asset =
            |kind, text: &'static str| get(async move || guard::labelled(kind, text.to_owned()));
        let form = |action: Action| {
            post(move |State(site): State<Arc<Self>>, body: Bytes| {
                blocking(move || site.submit(action, &fields(&body)))
            })
        };
        let not_found = async || guard::plain(StatusCode::NOT_FOUND, "There is no such page.");
        let mut router = Router::new()
            .route("/decide", form(Self::decide))
            .route("/dismiss", form(Self::dismiss))
            .route("/intervene", form(Self::intervene))
            .route("/console.css", asset("text/css", include_str!("console.css")))
            .route("/console.js", asset("text/javascript", include_str!("console.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")));
        for (name, _) in NAVIGATION {
            let show = move |State(site): State<Arc<Self>>, head: Parts| {
                let query = fields(head.uri.query().unwrap_or_default().as_bytes());
                let is_refresh = head.headers.contains_key("x-refresh");
                blocking(move || html(&site.page(name, &query, is_refresh)))
            };
            router = router.route(&format!("/{name}"), get(show));
        }
        let router = router.method_not_allowed_fallback(not_found).fallback(not_found);
        router.layer(DefaultBodyLimit::max(LARGEST_FORM)).with_state(self)
    }

    fn page<'a>(&'a self, name: &'a str, query: &Fields, is_refresh: bool) -> Page<'a> {
        let (overview, waiting, trouble) = match self.ask_daemon() {
            Ok((overview, waiting)) => (Some(overview), Some(waiting), None),
            Err(error) => (None, None, Some(format!("{error:#}"))),
        };
        let (layout, count) = (&self.admin_client.layout, waiting.as_ref().map_or(0, Vec::len));
        let content = match (name, &overview) {
            _ if self.is_shut_out.load(Ordering::Relaxed) => Ok(Content::Nothing),
            ("approvals", _) => {
                waiting.into_iter().for_each(|waiting| self.board.update(waiting, layout));
                self.cards(query.get("id"), is_refresh)
            }
            ("activity", _) => Activity::read(layout, query).map(Content::Activity),
            ("spending", _) => Spent::read(layout, query).map(Content::Spending),
            (_, None) => Ok(Content::Nothing),
            ("tasks", _) => tasks::read(layout, query).map(Content::Tasks),
            ("access", _) => Ok(Content::Access),
            ("budgets", _) => Ok(Content::Budgets),
            ("secrets", Some(all)) => expired::read(layout, &all.secrets).map(Content::Secrets),
            // What is copied must be what was read.
            _ if is_refresh => Ok(Content::Nothing),
            (_, Some(Overview { agents, .. })) => {
                let agents = agents.iter().map(|(agent, _)| agent);
                suggest::propose(layout, agents, SUGGEST_FROM, &self.program)
                    .map(Content::Suggestions)
            }
        };
        Page {
            name,
            form_token: &self.guard.form_token,
            waiting: count,
            trouble,
            failure: None,
            overview: overview.unwrap_or_default(),
            content: content.unwrap_or_else(|error| Content::Unreadable(format!("{error:#}"))),
        }
    }

    /// Only an `opened` request is sure to be whole.
    fn cards(&self, opened: Option<&String>, is_refresh: bool) -> anyhow::Result<Content> {
        let mut cards = self.board.cards();
        cards.retain(|card| opened.is_none_or(|id| *id == card.request.id.to_string()));
        if let ([Card { request, fate: None }], Some(_)) = (&mut cards[..], opened)
            && request.is_abridged
            && !is_refresh
            && let Some(whole) = self.admin_client.approval_request(request.id)?
        {
            *request = whole;
        }
        Ok(Content::Approvals { cards, is_opened: opened.is_some() })
    }

    fn ask_daemon(&self) -> anyhow::Result<(Overview, Vec<ApprovalRequest>)> {
        ensure!(!self.is_shut_out.load(Ordering::Relaxed), KeyChanged);
        let overview = self.admin_client.overview().inspect_err(|error| {
            self.is_shut_out.fetch_or(error.is::<KeyChanged>(), Ordering::Relaxed);
        });
        let overview = overview?.ok_or(OperatorError::Locked)?;
        Ok((overview, self.admin_client.approval_requests()?))
    }

    fn submit(self: &Arc<Self>, action: Action, form: &Fields) -> Response<String> {
        let is_ours = form.get("token").is_some_and(|token| self.guard.made_form(token));
        let answer = is_ours.then(|| action(self, form)).flatten();
        answer.unwrap_or_else(|| {
            guard::plain(StatusCode::FORBIDDEN, "This form is not the console's own.")
        })
    }

    /// A browser with no script goes on to a page of this call alone, where no click can meet another.
    fn decide(self: &Arc<Self>, form: &Fields) -> Option<Response<String>> {
        let id: ApprovalId = form.get("id")?.parse().ok()?;
        let decision = match form.get("verdict")?.as_str() {
            "approve" => Decision::Approve,
            "remember" => Decision::Remember,
            "deny" => Decision::Deny { reason: form.get("reason").cloned() },
            _ => return None,
        };
        if self.board.begin(id) {
            let (site, (running, ended)) = (self.clone(), mpsc::channel::<()>());
            std::thread::spawn(move || {
                site.board.end(id, site.admin_client.settle(id, decision, true));
                drop(running);
            });
            let _ = ended.recv_timeout(DECISION_WAIT);
        }
        Some(guard::see_other(&format!("approvals?id={id}")))
    }

    fn dismiss(self: &Arc<Self>, form: &Fields) -> Option<Response<String>> {
        let ids = form.get("id").into_iter().flat_map(|ids| ids.split(','));
        self.board.dismiss(&ids.map(|id| id.parse().ok()).collect::<Option<Vec<_>>>()?);
        Some(guard::see_other("approvals"))
    }

    fn intervene(self: &Arc<Self>, form: &Fields) -> Option<Response<String>> {
        let how: Intervention = serde_json::from_value(form.get("how")?.as_str().into()).ok()?;
        let agent = form.get("agent")?.parse().ok()?;
        Some(match self.admin_client.intervene(how, &agent) {
            Ok(_) => guard::see_other(&format!("access#agent-{agent}")),
            Err(error) => {
                let failure = Some(format!("{agent} may not have been changed: {error:#}"));
                html(&Page { failure, ..self.page("access", &Fields::new(), false) })
            }
        })
    }
}

fn html(page: &Page) -> Response<String> {
    guard::labelled("text/html; charset=utf-8", page.render().expect("a page is plain text"))
}

async fn blocking(work: impl FnOnce() -> Response<String> + Send + 'static) -> Response<String> {
    let failed = |_| guard::plain(StatusCode::INTERNAL_SERVER_ERROR, "An internal error.");
    tokio::task::spawn_blocking(work).await.unwrap_or_else(failed)
}

/// A field that was left empty is not among them.
fn fields(encoded: &[u8]) -> Fields {
    let all =
        form_urlencoded::parse(encoded).map(|(name, value)| (name.into(), value.trim().into()));
    all.filter(|(_, value): &(_, String)| !value.is_empty()).collect()
}
