//! Links in the headers of an answer, for a client that came by a base URL.

use hyper::HeaderMap;
use hyper::header;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::listen::clients::Client;
use crate::manifest::Manifest;
use crate::model::Peer;

/// The service's own URL, and the one by which this client reaches it.
pub fn bases(
    manifest: &Manifest,
    service: &str,
    head: &Parts,
    client: &Client,
) -> Option<[String; 2]> {
    let real = manifest.passthrough.get(service)?.first()?.service.url.clone()?;
    let is_tls = manifest.listen.tls.is_some() && matches!(client.peer, Peer::Tcp { .. });
    let host = Authority::try_from(head.headers.get(header::HOST)?.as_bytes()).ok()?;
    Some([
        real + "/",
        format!("{}://{host}/proxy/{service}/", if is_tls { "https" } else { "http" }),
    ])
}

/// An SDK that followed a link to the next page would take its token to the API itself.
pub fn redirect(headers: &mut HeaderMap, [real, ours]: &[String; 2]) {
    for name in [header::LINK, header::LOCATION, header::CONTENT_LOCATION] {
        let header::Entry::Occupied(mut values) = headers.entry(name) else { continue };
        for value in values.iter_mut() {
            let rewritten =
                value.to_str().ok().and_then(|text| text.replace(real, ours).parse().ok());
            *value = rewritten.unwrap_or_else(|| value.clone());
        }
    }
}
