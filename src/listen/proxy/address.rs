//! Where a passthrough request is meant to go: a base URL of ours, or a service's real URL.

use hyper::Request;
use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::listen::clients::Client;
use crate::listen::confinement::endpoint_of;
use crate::listen::http::only;
use crate::manifest::Endpoint;
use crate::model::{Code, OperationName, Refusal};
use crate::request::Destination;

pub enum Address {
    /// The path begins with `/proxy/SERVICE`.
    BaseUrl,
    RealUrl {
        origin: String,
        handed_out_by: Option<OperationName>,
    },
}

/// Whether the request came through the proxy of `enigmagent run`: in a tunnel, or with a whole URL
/// that is not the proxy's own.
pub fn is_for_real_url<B>(request: &Request<B>, client: &Client) -> bool {
    let is_elsewhere = |authority: &Authority| {
        let port = client.confinement().and_then(|confinement| confinement.port);
        port.is_some_and(|port| *authority != *format!("127.0.0.1:{port}"))
    };
    client.tunnel().is_some() || request.uri().authority().is_some_and(is_elsewhere)
}

/// The origin that a request through the proxy is for.
pub fn origin(head: &Parts, client: &Client) -> Result<Endpoint, Refusal> {
    match (client.tunnel(), head.uri.scheme_str().zip(head.uri.authority())) {
        (Some(tunnel), _) => Ok(tunnel.endpoint.clone()),
        (None, Some((scheme, authority))) => endpoint_of(&format!("{scheme}://{authority}")),
        (None, None) => {
            Err(Code::InvalidHost.because("CONNECT must be the first request on its connection"))
        }
    }
}

/// Only the origin decides where a request goes. A client that names two hosts means no good.
pub fn check_names(head: &Parts, client: &Client, origin: &Endpoint) -> Result<(), Refusal> {
    let is_it = |authority: &str| {
        let scheme = if origin.tls { "https" } else { "http" };
        origin.authority == authority
            || endpoint_of(&format!("{scheme}://{authority}"))
                .is_ok_and(|it| it.authority == origin.authority)
    };
    let host = only(&head.headers, HOST).and_then(|host| host.to_str().ok());
    let agree = host.is_some_and(is_it)
        && head.uri.authority().is_none_or(|authority| is_it(authority.as_str()))
        && client.tunnel().is_none_or(|tunnel| !tunnel.is_misnamed);
    if !agree {
        return Err(Code::InvalidHost.because(
            "the Host header, the TLS server name and the CONNECT target must name the same host",
        ));
    }
    match head.uri.path().starts_with('/') {
        true => Ok(()),
        false => Err(Code::InvalidArguments.because("the request's target must be a path")),
    }
}

impl Address {
    /// The destination, and the path there.
    pub fn split<'a>(&'a self, head: &'a Parts) -> (Destination<'a>, &'a str) {
        let path = head.uri.path();
        match self {
            Self::BaseUrl => {
                let rest = path.strip_prefix("/proxy/").unwrap_or_default();
                let (service, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (Destination::Service(service), path)
            }
            Self::RealUrl { origin, handed_out_by: None } => (Destination::Origin(origin), path),
            Self::RealUrl { origin, handed_out_by: Some(by) } => {
                (Destination::HandedOut { origin, by: by.as_str() }, path)
            }
        }
    }
}
