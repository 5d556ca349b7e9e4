//! Who may use the console: the one browser that opened its link.
//!
//! That browser gets a cookie and a secret path, and needs both. Browsers send a cookie to every
//! port of a host, and an agent may have a server on one; this cookie goes to its path alone.

use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, Response, StatusCode};
use subtle::ConstantTimeEq;

use crate::sys;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                      img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Guard {
    link: String,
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
            Self { link: link.clone(), is_used: AtomicBool::new(false), path, cookie, form_token },
            link,
        )
    }

    /// The name of the page that is asked for, or else the whole answer.
    pub fn admit(&self, head: &Parts) -> Result<String, Box<Response<String>>> {
        let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let host = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = host.filter(|host| matches!(host.host(), "127.0.0.1" | "localhost"));
        let is_own = host.is_some_and(|host| match text(header::ORIGIN) {
            Some(origin) => origin == format!("http://{host}"),
            None => true,
        });
        if is_own
            && head.method == Method::GET
            && same(head.uri.path(), &self.link)
            && !self.is_used.swap(true, Ordering::Relaxed)
        {
            let mut welcome = see_other(&format!("/{}/approvals", self.path));
            let cookie = format!("{}; Path=/{}/; HttpOnly; SameSite=Lax", self.cookie, self.path);
            welcome
                .headers_mut()
                .insert(header::SET_COOKIE, cookie.parse().expect("hex fits a header"));
            return Err(Box::new(welcome));
        }
        let has_cookie = text(header::COOKIE)
            .is_some_and(|all| all.split(';').any(|one| same(one.trim(), &self.cookie)));
        match head.uri.path().trim_start_matches('/').split_once('/') {
            Some((path, page)) if is_own && same(path, &self.path) && has_cookie => {
                Ok(page.to_owned())
            }
            _ => Err(Box::new(plain(
                StatusCode::FORBIDDEN,
                "A link to the console works once. Run `enigmagent console` for a new one.",
            ))),
        }
    }

    pub fn made_form(&self, token: &str) -> bool {
        same(token, &self.form_token)
    }
}

pub fn harden(mut response: Response<String>) -> Response<String> {
    let headers = [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    headers.into_iter().for_each(|(name, value)| {
        drop(response.headers_mut().insert(name, HeaderValue::from_static(value)))
    });
    response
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

fn same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}
