//! The passthrough door, for a client that composes its own requests. It comes by a base URL,
//! `/proxy/SERVICE/PATH`, or by a service's real URL through the proxy of `enigmagent run`.

mod address;
mod dialect;
mod links;
mod push;
mod token;

use std::sync::Arc;

use axum::body::Body as AnyBody;
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode, Version};
use tokio_tungstenite::tungstenite::handshake::server::create_response;

pub use address::is_for_real_url;
pub use token::for_proxy as proxy_token;

use super::authenticated::Authenticated;
use super::clients::Client;
use super::http::{self, Answer};
use super::origin;
use crate::broker::{Broker, Refused};
use crate::custody::{Relayed, RequestBody, ResponseSender};
use crate::identity::Bearer;
use crate::model::{Code, Refusal, RequestContext};
use crate::request::protocol::git;
use crate::request::{Content, Destination, PassthroughRequest};
use crate::schedule::{COPYING_SPEED, offload};
use address::Address;
use dialect::Dialect;

/// Tells our refusal from an API's answer with the same status.
const ERROR: &str = "enigmagent-error";
const CHALLENGE: HeaderValue = HeaderValue::from_static("Basic realm=\"enigmagent\"");

/// A request with a good token, which has been taken out of it.
struct Admitted {
    bearer: Bearer,
    address: Address,
    head: Parts,
    body: Incoming,
}

pub async fn answer(
    broker: &Arc<Broker>,
    request: Request<Incoming>,
    context: RequestContext,
    client: &Arc<Client>,
) -> Answer {
    let (dialect, is_real) = (Dialect::of(request.headers()), is_for_real_url(&request, client));
    let admit = if is_real { admit_to_real_url } else { admit_to_base_url };
    let answering = async { relay(broker, admit(broker, request, context, client)?, client).await };
    let mut answer = answering.await.unwrap_or_else(|refused| {
        let mut answer = refusal(&refused, dialect);
        if is_real {
            tell_as_proxy(refused.refusal(), client, &mut answer);
        }
        answer
    });
    // `X-Request-Id` is the API's own, if it sent one.
    let id = HeaderValue::from_str(context.id.as_str()).expect("an id is ASCII");
    answer.headers_mut().insert("enigmagent-request-id", id);
    answer
}

fn admit_to_base_url(
    broker: &Broker,
    request: Request<Incoming>,
    context: RequestContext,
    client: &Client,
) -> Result<Admitted, Refused> {
    let token = token::as_key(request.headers()).unwrap_or_default();
    let bearer = origin::admit(broker, &request, &token, context, client)?;
    let (mut head, body) = request.into_parts();
    token::leave_behind(&token, &mut head).map_err(|it| broker.refuse(&bearer, None, it))?;
    Ok(Admitted { bearer, address: Address::BaseUrl, head, body })
}

/// The proxy's token lets the request in. If it has one of ours as its key, that one counts, so a
/// program can give a tool a narrower token.
fn admit_to_real_url(
    broker: &Broker,
    request: Request<Incoming>,
    context: RequestContext,
    client: &Client,
) -> Result<Admitted, Refused> {
    let shown = shown_token(request.headers(), client).unwrap_or_default();
    let mut bearer = origin::authenticate(broker, &request, &shown, context, client)?;
    let key = token::as_key(request.headers()).filter(|key| *key != shown);
    if let Some(key) = &key {
        bearer = origin::authenticate(broker, &request, key, context, client)?;
    }
    let (mut head, body) = request.into_parts();
    let endpoint = address::origin(&head, client).map_err(|it| broker.refuse(&bearer, None, it))?;
    let checked = address::check_names(&head, client, &endpoint).and_then(|()| {
        key.iter().chain([&shown]).try_for_each(|token| {
            token::remove_from_query(token, &mut head);
            token::leave_behind(token, &mut head)
        })
    });
    let (origin, target) = (endpoint.origin(), head.uri.path_and_query());
    let url = || format!("{origin}{}", target.map_or("", |it| it.as_str().trim_end_matches('?')));
    let handed_out_by = broker.handed_out(&bearer, &head.method, url);
    let address = Address::RealUrl { origin, handed_out_by };
    checked.map_err(|refusal| {
        let request = request_of(&address, &head, Content::None, false);
        broker.refuse_request(&bearer, &request, refusal)
    })?;
    Ok(Admitted { bearer, address, head, body })
}

async fn relay(
    broker: &Arc<Broker>,
    Admitted { bearer, address, head, body }: Admitted,
    client: &Arc<Client>,
) -> Result<Answer, Refused> {
    let handshake = check_version(&head).and_then(|()| handshake(&head));
    let handshake = handshake.map_err(|refusal| broker.refuse(&bearer, None, refusal))?;
    let is_websocket = handshake.is_some();
    let bases = match address.split(&head).0 {
        Destination::Service(name) => links::bases(&broker.manifest(), name, &head, client),
        _ => None,
    };
    let (responder, receiver) = ResponseSender::new();
    let agent = Authenticated { broker: broker.clone(), bearer, client: client.clone() };
    // A task of its own, since `lock` and the timeouts must work while the client reads nothing.
    let (lane, broker) = (agent.bearer.root_id(), broker.clone());
    let call = Box::pin(call(agent, address, head, body, is_websocket, responder));
    let call = tokio::spawn(async move { broker.schedule(lane, call).await });
    let Some(answer) = receiver.answer().await else {
        let own = call.await.ok().and_then(Result::transpose);
        return own.expect("a call with no answer from the API has one of ours");
    };
    let (mut head, relayed) = answer.into_parts();
    bases.iter().for_each(|bases| links::redirect(&mut head.headers, bases));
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

/// The API's answer goes to `responder`. One of our own is returned.
async fn call(
    agent: Authenticated,
    address: Address,
    head: Parts,
    mut body: Incoming,
    is_websocket: bool,
    mut responder: ResponseSender,
) -> Result<Option<Answer>, Refused> {
    let Authenticated { broker, bearer, client } = &agent;
    let request = |content| request_of(&address, &head, content, is_websocket);
    let is_push = push::is_push(&head);
    let (start, is_whole, _memory) = match is_push {
        true => Box::pin(push::read_start(&agent, &mut body))
            .await
            .map(|it| (it.bytes, it.is_whole, Some(it.memory)))?,
        false => (Bytes::new(), body.is_end_stream(), None),
    };
    if is_whole && git::is_probe(&start) {
        return Ok(Some(push::answer_probe()));
    }
    let mut upload = (!is_whole).then(|| RequestBody { start: start.clone(), rest: body });
    let mut whole = (is_whole && !start.is_empty()).then(|| (start.clone(), None));
    let begun = request(Content::Unread(&start));
    let is_checked =
        if upload.is_some() { broker.checks_body(bearer, &begun).await } else { Ok(false) };
    if let Some(body) = upload.take_if(|_| matches!(is_checked, Ok(true))) {
        whole =
            Some(agent.read(body, None, broker.listen(|listen| listen.max_checked_body)).await?);
    }
    let request = match (&whole, &upload) {
        (Some((bytes, _)), _) => request(Content::Whole(bytes)),
        (None, Some(_)) => begun,
        (None, None) => request(Content::None),
    };
    let serving = client.serve_until_hangup();
    let relayed = match is_checked {
        Ok(_) => broker.relay(bearer, request, &mut upload, &mut responder).await,
        Err(refused) => Err(refused),
    };
    drop(serving);
    let result = match relayed.map(|()| responder.finish()) {
        Err(refused) if is_push => {
            let _serving = client.serve();
            Box::pin(push::reject(&request, refused.refusal(), upload))
                .await
                .map(Some)
                .ok_or(refused)
        }
        other => other.map(|()| None),
    };
    // The body is wiped as it is freed.
    offload(whole.as_ref().map_or(0, |(bytes, _)| bytes.len() / COPYING_SPEED)).await;
    result
}

fn request_of<'a>(
    address: &'a Address,
    head: &'a Parts,
    content: Content<'a>,
    is_websocket: bool,
) -> PassthroughRequest<'a> {
    let (destination, path) = address.split(head);
    let query = head.uri.query().unwrap_or_default();
    PassthroughRequest {
        method: &head.method,
        destination,
        path,
        query,
        headers: &head.headers,
        content,
        is_websocket,
    }
}

/// HTTP/1.0 ends a stream by closing, so one that was cut would look whole.
fn check_version(head: &Parts) -> Result<(), Refusal> {
    (head.version >= Version::HTTP_11)
        .then_some(())
        .ok_or_else(|| Code::InvalidArguments.because("passthrough needs HTTP/1.1"))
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

fn refusal(refused: &Refused, dialect: Dialect) -> Answer {
    let code = refused.refusal().code;
    let mut answer = http::refusal_as(refused, dialect.tell(refused.refusal()));
    let headers = answer.headers_mut();
    headers.insert(ERROR, code.name().parse().expect("a code is ASCII"));
    if dialect::is_for_long(refused.refusal()) {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    if code == Code::Unauthorized {
        // Git sends a password only once it has been asked for one.
        headers.insert(header::WWW_AUTHENTICATE, CHALLENGE);
    }
    answer
}

/// Many clients show only the status line of an answer that they did not expect.
fn tell_as_proxy(refusal: &Refusal, client: &Client, answer: &mut Answer) {
    if refusal.code == Code::Unauthorized {
        // Git would ask the person at the terminal for a password.
        answer.headers_mut().remove(header::WWW_AUTHENTICATE);
        if client.tunnel().is_none() {
            *answer.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            answer.headers_mut().insert(header::PROXY_AUTHENTICATE, CHALLENGE);
        }
    }
    let is_plain = |c: &char| matches!(c, ' '..='~');
    let message = String::from_iter(refusal.message.chars().filter(is_plain).take(200));
    if let Ok(phrase) = ReasonPhrase::try_from(format!("enigmagent: {message}")) {
        answer.extensions_mut().insert(phrase);
    }
}

/// Each agent's token that a request shows, at this door or as a bearer.
pub fn tokens(headers: &HeaderMap, client: &Client) -> impl Iterator<Item = Vec<u8>> + use<> {
    shown_token(headers, client).into_iter().chain(token::as_key(headers))
}

/// The one that opened its tunnel, or else the one that it shows to a proxy.
fn shown_token(headers: &HeaderMap, client: &Client) -> Option<Vec<u8>> {
    client.tunnel().map(|tunnel| tunnel.token.clone()).or_else(|| token::for_proxy(headers))
}
