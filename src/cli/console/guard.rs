//! Who may use the console: the one browser that opened its link.
//!
//! That browser gets a cookie and a secret path, and needs both. Browsers send a cookie to every
//! port of a host, and an agent may have a server on one; this cookie goes to its path alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use hmac::{Hmac, KeyInit, Mac};
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, Response, StatusCode};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tower::ServiceBuilder;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::cli::output::say;
use crate::sys;

/// A link that nobody opened must not stay good in a terminal's scrollback.
pub const LINK_LIFE: Duration = Duration::from_secs(600);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                      img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Guard {
    link: String,
    link_ends: SystemTime,
    is_used: AtomicBool,
    path: String,
    cookie: String,
    /// Every form carries it.
    pub form_token: String,
}

impl Guard {
    /// Also returns the path of the one-time link.
    pub fn new() -> (Self, String) {
        let [link, path, cookie, form_token] =
            [(); 4].map(|()| const_hex::encode(sys::random::<16>()));
        let (link, cookie) = (format!("/open/{link}"), format!("console={cookie}"));
        (
            Self {
                link: link.clone(),
                link_ends: SystemTime::now() + LINK_LIFE,
                is_used: AtomicBool::new(false),
                path,
                cookie,
                form_token,
            },
            link,
        )
    }

    /// The name of the page that is asked for, or else the whole answer.
    fn admit(&self, head: &Parts) -> Result<String, Box<Response<String>>> {
        // Another program's cookie for this host comes along, and need not be ASCII.
        let text =
            |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let host = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let is_own = host.is_some_and(|host| {
            matches!(host.host(), "127.0.0.1" | "localhost")
                && text(header::ORIGIN).is_none_or(|origin| origin == format!("http://{host}"))
        });
        if is_own && head.method == Method::GET && same(head.uri.path(), &self.link) {
            return Err(Box::new(self.open()));
        }
        if is_own && head.uri.path() == "/proof" {
            return Err(Box::new(self.proof(head.uri.query().unwrap_or_default())));
        }
        let has_cookie = text(header::COOKIE)
            .is_some_and(|all| all.split(';').any(|one| same(one.trim(), &self.cookie)));
        match head.uri.path().trim_start_matches('/').split_once('/') {
            Some((path, page)) if is_own && same(path, &self.path) && has_cookie => {
                Ok(page.to_owned())
            }
            _ => Err(Box::new(turn_away(
                "Only the browser that opened the link may use the console.",
            ))),
        }
    }

    fn open(&self) -> Response<String> {
        if SystemTime::now() > self.link_ends && !self.is_used.load(Ordering::Relaxed) {
            return turn_away("This link has expired.");
        }
        if self.is_used.swap(true, Ordering::Relaxed) {
            say!(
                "warning: the link was tried again; if you did not open it first, press Ctrl-C now"
            );
            return turn_away("This link has been used. If not by you, end the console now.");
        }
        say!("A browser has opened the link.");
        let mut welcome = see_other(&format!("/{}/approvals", self.path));
        let cookie = format!("{}; Path=/{}/; HttpOnly; SameSite=Lax", self.cookie, self.path);
        welcome
            .headers_mut()
            .insert(header::SET_COOKIE, cookie.parse().expect("hex fits a header"));
        welcome
    }

    /// While the console is out of reach, another program can take its port. So a page that has lost
    /// it asks for this, with neither cookie nor path, before it sends those again.
    fn proof(&self, challenge: &str) -> Response<String> {
        let mac = Hmac::<Sha256>::new_from_slice(self.form_token.as_bytes());
        let mac = mac.expect("HMAC takes any key").chain_update(challenge).finalize();
        plain(StatusCode::OK, &const_hex::encode(mac.into_bytes()))
    }

    pub fn made_form(&self, token: &str) -> bool {
        same(token, &self.form_token)
    }
}

/// Puts the guard in front of every route, and the browser's restrictions on every answer.
pub fn protect(routes: Router, guard: Arc<Guard>) -> Router {
    let guarded = ServiceBuilder::new().layer(from_fn_with_state(guard, check)).service(routes);
    let headers = [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    headers.into_iter().fold(Router::new().fallback_service(guarded), |router, (name, value)| {
        let (name, value) = (HeaderName::from_static(name), HeaderValue::from_static(value));
        router.layer(SetResponseHeaderLayer::overriding(name, value))
    })
}

async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    match guard.admit(&head) {
        Ok(page) => {
            let target = format!("/{page}?{}", head.uri.query().unwrap_or_default());
            head.uri = target.parse().unwrap_or_default();
            next.run(Request::from_parts(head, body)).await
        }
        Err(turned_away) => turned_away.map(Body::from),
    }
}

pub fn labelled(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn plain(status: StatusCode, text: &str) -> Response<String> {
    let mut response = labelled("text/plain; charset=utf-8", format!("{text}\n"));
    *response.status_mut() = status;
    response
}

pub fn see_other(place: &str) -> Response<String> {
    let mut response = plain(StatusCode::SEE_OTHER, "");
    response.headers_mut().insert(header::LOCATION, place.parse().expect("our paths fit a header"));
    response
}

fn turn_away(why: &str) -> Response<String> {
    plain(StatusCode::FORBIDDEN, &format!("{why} Run `enigmagent console` for a new link."))
}

fn same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_nobody_opened_in_time_has_expired() {
        let (mut guard, _) = Guard::new();
        guard.link_ends -= LINK_LIFE + Duration::from_secs(1);
        let answer = guard.open();
        assert!(answer.body().contains("expired") && !answer.headers().contains_key("set-cookie"));
    }
}
