//! The passthrough door: `/proxy/SERVICE/PATH`, for an SDK whose base URL points here.

use std::sync::Arc;

use axum::body::Body as AnyBody;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Request, Response, Version};
use memchr::memmem;
use tokio_tungstenite::tungstenite::handshake::server::create_response;

use super::authenticated::Authenticated;
use super::clients::Client;
use super::dialect::Dialect;
use super::http::{self, Answer};
use super::origin;
use crate::broker::{Broker, Refused};
use crate::custody::{Relayed, ResponseSender};
use crate::identity::{Bearer, Token};
use crate::manifest::{KEY_HEADERS, Manifest};
use crate::model::{Code, Peer, Refusal, RequestContext};
use crate::request::{Content, PassthroughRequest};
use crate::schedule::{COPYING_SPEED, offload};

pub async fn answer(
    broker: &Arc<Broker>,
    request: Request<Incoming>,
    context: RequestContext,
    client: &Arc<Client>,
) -> Answer {
    let dialect = Dialect::of(request.headers());
    let answering = async {
        let token = token(request.headers());
        let bearer = origin::admit(broker, &request, &token, context, client)?;
        let (mut head, body) = request.into_parts();
        check_version(&head)
            .and_then(|()| leave_behind(&token, &mut head))
            .map_err(|refusal| broker.refuse(&bearer, None, refusal))?;
        relay(broker, bearer, head, body, client).await
    };
    let mut answer = answering.await.unwrap_or_else(|refused| refusal(&refused, dialect));
    // `X-Request-Id` is the API's own, if it sent one.
    let id = HeaderValue::from_str(context.id.as_str()).expect("an id is ASCII");
    answer.headers_mut().insert("enigmagent-request-id", id);
    answer
}

async fn relay(
    broker: &Arc<Broker>,
    bearer: Bearer,
    head: Parts,
    body: Incoming,
    client: &Arc<Client>,
) -> Result<Answer, Refused> {
    let handshake = handshake(&head).map_err(|refusal| broker.refuse(&bearer, None, refusal))?;
    let (is_websocket, bases) = (handshake.is_some(), bases(&broker.manifest(), &head, client));
    let (responder, receiver) = ResponseSender::new();
    let agent = Authenticated { broker: broker.clone(), bearer, client: client.clone() };
    // A task of its own, since `lock` and the timeouts must work while the client reads nothing.
    let (lane, broker) = (agent.bearer.root_id(), broker.clone());
    let call = Box::pin(call(agent, head, body, is_websocket, responder));
    let call = tokio::spawn(async move { broker.schedule(lane, call).await });
    let Some(answer) = receiver.answer().await else {
        return Err(call
            .await
            .ok()
            .and_then(Result::err)
            .expect("a call with no answer was refused"));
    };
    let (mut head, relayed) = answer.into_parts();
    bases.iter().for_each(|bases| redirect_links(&mut head.headers, bases));
    let body = match relayed {
        Relayed::Whole(bytes) => bytes.into(),
        Relayed::Stream(flow) => AnyBody::new(flow),
        Relayed::Socket(far_end) => {
            head.headers.extend(handshake.unwrap_or_default());
            client.switch_to(far_end);
            AnyBody::empty()
        }
    };
    Ok(Response::from_parts(head, body))
}

async fn call(
    agent: Authenticated,
    head: Parts,
    body: Incoming,
    is_websocket: bool,
    mut responder: ResponseSender,
) -> Result<(), Refused> {
    let Authenticated { broker, bearer, client } = &agent;
    let (whole, upload) = match body {
        body if body.is_end_stream() => (None, None),
        body if broker
            .checks_body(bearer, &request_of(&head, Content::Unread, is_websocket))? =>
        {
            let limit = broker.listen(|listen| listen.max_checked_body);
            (Some(agent.read(body, None, limit).await?), None)
        }
        body => (None, Some(body)),
    };
    let content = match (&whole, &upload) {
        (Some((bytes, _)), _) => Content::Whole(bytes),
        (None, Some(_)) => Content::Unread,
        (None, None) => Content::None,
    };
    let serving = client.serve_until_hangup();
    let request = request_of(&head, content, is_websocket);
    let relayed = broker.relay(bearer, request, upload, &mut responder).await;
    drop(serving);
    let result = relayed.map(|()| responder.finish());
    // The body is wiped as it is freed.
    offload(whole.as_ref().map_or(0, |(bytes, _)| bytes.len() / COPYING_SPEED)).await;
    result
}

fn request_of<'a>(
    head: &'a Parts,
    content: Content<'a>,
    is_websocket: bool,
) -> PassthroughRequest<'a> {
    let rest = head.uri.path().strip_prefix("/proxy/").unwrap_or_default();
    let (service, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let query = head.uri.query().unwrap_or_default();
    PassthroughRequest {
        method: &head.method,
        service,
        path,
        query,
        headers: &head.headers,
        content,
        is_websocket,
    }
}

/// The one token among the places where SDKs put a key. Two different ones count as none.
fn token(headers: &HeaderMap) -> Vec<u8> {
    let inside = |value: &HeaderValue| match value.as_bytes().split_at_checked(6) {
        Some((scheme, login)) if scheme.eq_ignore_ascii_case(b"basic ") => {
            let login = BASE64_STANDARD.decode(login.trim_ascii()).unwrap_or_default();
            login.split(|byte| *byte == b':').map(<[u8]>::to_vec).collect()
        }
        // An AWS SDK's access key id, in `Credential=ID/DATE/…`.
        Some((scheme, rest)) if scheme.starts_with(b"AWS4-") => {
            Vec::from_iter(rest.split(|byte| b"=/".contains(byte)).nth(1).map(<[u8]>::to_vec))
        }
        _ => {
            Vec::from_iter(value.as_bytes().rsplit(|byte| *byte == b' ').next().map(<[u8]>::to_vec))
        }
    };
    let offered = KEY_HEADERS.iter().flat_map(|name| headers.get_all(*name)).flat_map(inside);
    let mut tokens = offered.filter(|text| text.starts_with(Token::AGENT_PREFIX.as_bytes()));
    tokens.next().filter(|first| tokens.all(|other| other == *first)).unwrap_or_default()
}

/// HTTP/1.0 ends a stream by closing, so one that was cut would look whole.
fn check_version(head: &Parts) -> Result<(), Refusal> {
    (head.version >= Version::HTTP_11)
        .then_some(())
        .ok_or_else(|| Code::InvalidArguments.because("passthrough needs HTTP/1.1"))
}

/// The service's own URL, and the one by which this client reaches it.
fn bases(manifest: &Manifest, head: &Parts, client: &Client) -> Option<[String; 2]> {
    let service = request_of(head, Content::None, false).service;
    let real = manifest.passthrough.get(service)?.first()?.service.url.clone()?;
    let is_tls = manifest.listen.tls.is_some() && matches!(client.peer, Peer::Tcp { .. });
    let host = Authority::try_from(head.headers.get(header::HOST)?.as_bytes()).ok()?;
    Some([
        real + "/",
        format!("{}://{host}/proxy/{service}/", if is_tls { "https" } else { "http" }),
    ])
}

/// An SDK that followed a link to the next page would take its token to the API itself.
fn redirect_links(headers: &mut HeaderMap, [real, ours]: &[String; 2]) {
    for name in [header::LINK, header::LOCATION, header::CONTENT_LOCATION] {
        let header::Entry::Occupied(mut values) = headers.entry(name) else { continue };
        for value in values.iter_mut() {
            let rewritten =
                value.to_str().ok().and_then(|text| text.replace(real, ours).parse().ok());
            *value = rewritten.unwrap_or_else(|| value.clone());
        }
    }
}

/// Some SDKs repeat their key, in a WebSocket's subprotocol for one.
fn leave_behind(token: &[u8], head: &mut Parts) -> Result<(), Refusal> {
    let finder = memmem::Finder::new(token);
    let carriers = head.headers.iter().filter(|(_, value)| finder.find(value.as_bytes()).is_some());
    for name in carriers.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    match head.uri.path_and_query().and_then(|target| finder.find(target.as_str().as_bytes())) {
        Some(_) => Err(Code::InvalidArguments.because(
            "your token is in the URL, and would reach the API; send it in a header only",
        )),
        None => Ok(()),
    }
}

/// If the request is for a WebSocket, the headers that accept it. Any other upgrade is ignored.
fn handshake(head: &Parts) -> Result<Option<HeaderMap>, Refusal> {
    if !head
        .headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        return Ok(None);
    }
    match create_response(&Request::from_parts(head.clone(), ())) {
        Ok(accepted) => Ok(Some(accepted.into_parts().0.headers)),
        Err(_) => Err(Code::InvalidArguments.because("this is not a valid WebSocket handshake")),
    }
}

/// The header tells our refusal from an API's answer with the same status.
fn refusal(refused: &Refused, dialect: Dialect) -> Answer {
    let code = refused.refusal().code;
    let mut answer = http::refusal_as(refused, dialect.tell(refused.refusal()));
    let headers = answer.headers_mut();
    headers.insert("enigmagent-error", code.name().parse().expect("a code is ASCII"));
    if code == Code::Unauthorized {
        // Git sends a password only once it has been asked for one.
        headers.insert(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static("Basic realm=\"enigmagent\""),
        );
    }
    answer
}
