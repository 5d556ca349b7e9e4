//! Following the redirects of a read by name.

use fluent_uri::{Uri, UriRef};
use http::header::LOCATION;
use http::uri::PathAndQuery;
use http::{HeaderMap, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::Custody;
use super::authenticated::AuthenticatedClient;
use super::egress::{Download, Lease, Outgoing, Progress};
use super::response::discard;
use crate::manifest::Endpoint;
use crate::model::Refusal;
use crate::request::Draft;

const MOST_HOPS: usize = 5;
/// Servers leave these unescaped, as in `?page[size]=5`.
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'[').add(b']').add(b'|');

type Sent = (Response<Download>, Lease);

impl Custody {
    /// Returns the first answer that is no redirect, or one that may not be followed. `request` makes
    /// the one that got `sent`.
    pub(super) async fn follow(
        &self,
        mut sent: Sent,
        (draft, authenticated): (&Draft<'_>, &AuthenticatedClient),
        request: impl Fn() -> Result<Outgoing, Refusal>,
        progress: &mut Progress,
    ) -> Result<Sent, Refusal> {
        let (operation, origin) = (draft.operation(), draft.operation().service.endpoint.origin());
        let first = request()?.target;
        let mut at = Uri::parse(format!("{origin}{}", first.path())).ok();
        let mut has_left = false;
        for _ in 0..MOST_HOPS {
            at = at.and_then(|at| location(&sent.0, &at));
            let Some((url, to)) = at.as_ref().and_then(|url| Some((url, origin_of(url)?))) else {
                break;
            };
            let (path, query) = (url.path().as_str(), url.query().map_or("", |it| it.as_str()));
            let hosts = self.manifest.storage.get(&operation.service.name).into_iter().flatten();
            // A server that repeats the whole request would hand on a key in its path or query.
            let has_secret = || {
                authenticated.scrubber().scrub(url.as_str().as_bytes()) != url.as_str().as_bytes()
            };
            let storage = (hosts.map(|it| &it.service).find(|it| it.endpoint.origin() == to))
                .filter(|_| draft.may_leave_for(path) && !has_secret());
            let is_within = to == origin && !has_left && draft.may_follow(first.path(), path);
            let query =
                if is_within { joined(first.query(), query, draft) } else { Some(query.into()) };
            let target =
                query.map(|it| if it.is_empty() { path.into() } else { format!("{path}?{it}") });
            let Some(Ok(target)) = target.map(PathAndQuery::try_from) else { break };
            let again = || Ok(Outgoing { target: target.clone(), ..request()? });
            let next = match storage {
                _ if is_within => authenticated.send(again, progress).await?,
                Some(service) => {
                    let bare =
                        || again().map(|it| Outgoing { headers: harmless(&it.headers), ..it });
                    has_left = true;
                    self.local_upstream(service)?.pool.send(bare, progress).await?
                }
                None => break,
            };
            let (response, lease) = std::mem::replace(&mut sent, next);
            discard(response.into_body(), lease, &authenticated.upstream);
        }
        Ok(sent)
    }
}

fn location(response: &Response<Download>, base: &Uri<String>) -> Option<Uri<String>> {
    let status = Some(response.status()).filter(StatusCode::is_redirection)?;
    let written =
        response.headers().get(LOCATION).filter(|_| status != StatusCode::NOT_MODIFIED)?;
    let escaped = percent_encode(written.as_bytes(), NOT_IN_URLS).to_string();
    UriRef::parse(escaped).ok()?.resolve_against(&base.strip_fragment()).ok()
}

/// The query that was checked, and the server's further pairs. `None` if those would change it.
fn joined(ours: Option<&str>, theirs: &str, draft: &Draft) -> Option<String> {
    let mut pairs = Vec::from_iter(ours.into_iter().flat_map(|it| it.split('&')));
    let known = Vec::from_iter(form_urlencoded::parse(ours.unwrap_or_default().as_bytes()));
    for written in theirs.split('&') {
        match form_urlencoded::parse(written.as_bytes()).next().filter(|it| !known.contains(it)) {
            Some((key, _)) if draft.governs_query(&key) => return None,
            Some(_) => pairs.push(written),
            None => {}
        }
    }
    Some(pairs.join("&"))
}

fn origin_of(url: &Uri<String>) -> Option<String> {
    let start = format!("{}://{}", url.scheme(), url.authority()?).to_lowercase();
    Endpoint::parse(&start).ok().map(|(endpoint, _)| endpoint.origin())
}

/// What another host may see of a request's headers.
fn harmless(headers: &HeaderMap) -> HeaderMap {
    let is_harmless = |name: &str| matches!(name, "range" | "user-agent");
    let kept =
        headers.iter().filter(|(name, value)| is_harmless(name.as_str()) && !value.is_sensitive());
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
