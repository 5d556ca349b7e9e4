//! Who gets past a door: no web page, which can try any local port, and nobody without a token.

use std::net::IpAddr;

use hyper::Request;
use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;

use super::clients::Client;
use super::http::only;
use crate::broker::{Broker, Refused};
use crate::identity::Bearer;
use crate::manifest::KEY_HEADERS;
use crate::model::{Code, Host, Refusal, RequestContext};

/// Comes before routing and before the body, so that no route can be without it.
pub fn admit<B>(
    broker: &Broker,
    request: &Request<B>,
    token: &[u8],
    context: RequestContext,
    client: &Client,
) -> Result<Bearer, Refused> {
    if let Some(local) = client.local() {
        broker
            .listen(|listen| check(request, local, &listen.hosts))
            .map_err(|refusal| broker.refuse_stranger(&context, refusal))?;
    }
    authenticate(broker, request, token, context, client)
}

/// The token check alone, for a request that names another host than ours.
pub fn authenticate<B>(
    broker: &Broker,
    request: &Request<B>,
    token: &[u8],
    context: RequestContext,
    client: &Client,
) -> Result<Bearer, Refused> {
    let within = client.confinement().map(|confinement| confinement.token);
    let bearer = broker.authenticate(token, context, within).inspect_err(|_| {
        let keys = KEY_HEADERS.iter().flat_map(|name| request.headers().get_all(*name));
        broker.inspect_keys(keys.map(|value| value.as_bytes()), &context);
    })?;
    client.welcome();
    Ok(bearer)
}

/// A page's requests carry `Origin`, or after DNS rebinding the page's own name as `Host`.
fn check<B>(request: &Request<B>, local: IpAddr, names: &[Host]) -> Result<(), Refusal> {
    if request.headers().contains_key(ORIGIN) {
        return Err(Code::BrowserOriginNotAllowed
            .because("requests from web pages are refused; send no Origin header"));
    }
    let is_ours = |authority: &str| is_ours(authority, local, names);
    let host = only(request.headers(), HOST).and_then(|host| host.to_str().ok());
    if host.is_some_and(is_ours)
        && request.uri().authority().map(Authority::as_str).is_none_or(is_ours)
    {
        return Ok(());
    }
    Err(Code::InvalidHost.because(
        "the Host header must be localhost, this address, or a name in `hosts` under [listen]",
    ))
}

/// The port is not compared: a forwarded one differs, and rebinding is about names.
fn is_ours(authority: &str, local: IpAddr, names: &[Host]) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address == local)
        || names.iter().any(|name| name.as_str().eq_ignore_ascii_case(host))
}
