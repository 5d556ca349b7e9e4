//! A WebSocket, passed on message by message so that none can be split around a secret.

use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::SetOnce;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};
use tokio_util::io::InspectReader;

use super::Monitor;
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Activity, Progress};
use crate::custody::filter::scrub::Scrubber;
use crate::gate::MemoryPermit;
use crate::model::{Code, Refusal};
use crate::schedule::offload;

const LAST_WORDS: Duration = Duration::from_secs(1);
/// The answers to pings are queued, so a peer that reads none must not be able to send many.
const PING_PAUSE: Duration = Duration::from_millis(2);

/// Our own handshake with the API. It offers no extension, so nothing comes compressed.
pub struct Handshake(String);

impl Handshake {
    pub fn offer(headers: &mut HeaderMap) -> Self {
        let key = generate_key();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_VERSION, 13.into());
        headers.insert(SEC_WEBSOCKET_KEY, key.parse().expect("base64 fits a header"));
        Self(key)
    }

    pub fn is_accepted(&self, headers: &HeaderMap) -> bool {
        headers
            .get(SEC_WEBSOCKET_ACCEPT)
            .is_some_and(|accept| *accept == derive_accept_key(self.0.as_bytes()))
            && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
    }
}

/// Returns when either side has closed. `largest` is for the client's messages, and the API's.
pub async fn pump(
    client: impl AsyncRead + AsyncWrite + Unpin,
    api: impl AsyncRead + AsyncWrite + Unpin,
    authenticated: &AuthenticatedClient,
    monitor: &impl Monitor,
    largest: [usize; 2],
    Progress { memory, masked, .. }: &mut Progress,
    activity: &Activity,
) -> Result<(), Refusal> {
    let config = |read, written: usize| {
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        let config = config.max_message_size(Some(read)).max_frame_size(Some(read));
        Some(config.max_write_buffer_size(written + (256 << 10)))
    };
    let (meter, refusal) = (Meter::of(memory), SetOnce::new());
    let count = |side| {
        let (meter, refusal) = (&meter, &refusal);
        move |bytes: &[u8]| drop(meter.add(side, bytes.len()).map_err(|why| refusal.set(why)))
    };
    let (client, api) = (InspectReader::new(client, count(0)), InspectReader::new(api, count(1)));
    let client =
        WebSocketStream::from_raw_socket(client, Role::Server, config(largest[0], largest[1]));
    let api = WebSocketStream::from_raw_socket(api, Role::Client, config(largest[1], largest[0]));
    let ((mut to_client, mut from_client), (mut to_api, mut from_api)) =
        (client.await.split(), api.await.split());
    let incoming = async {
        while let Some(message) = receive(&mut from_api, &mut to_client, activity).await? {
            offload(message.len()).await;
            let scrubber = authenticated.scrubber();
            let message = scrubbed(meter.end(1, message), &scrubber);
            *masked += scrubber.masked();
            monitor.review(content(&message), !message.is_binary()).await?;
            if pass(message, &mut to_client).await?.is_break() {
                break;
            }
        }
        Ok(())
    };
    let outgoing = async {
        while let Some(message) = receive(&mut from_client, &mut to_api, activity).await? {
            monitor.catch_up().await?;
            offload(message.len()).await;
            monitor.check_message(content(&message))?;
            if pass(meter.end(0, message), &mut to_api).await?.is_break() {
                break;
            }
        }
        Ok(())
    };
    let ended: Result<(), Refusal> = tokio::select! {
        refusal = refusal.wait() => Err(refusal.clone()),
        ended = incoming => ended,
        ended = outgoing => ended,
    };
    ended?;
    // Reading on sends the answer that one side is owed, and waits for the other's.
    let farewells = async { tokio::join!(from_client.count(), from_api.count()) };
    let _ = tokio::time::timeout(LAST_WORDS, farewells).await;
    Ok(())
}

/// The library's buffers grow to the longest message and stay so, and so does the room.
struct Meter<'a>(Mutex<([usize; 2], &'a mut MemoryPermit)>);

impl<'a> Meter<'a> {
    fn of(memory: &'a mut MemoryPermit) -> Self {
        Self(Mutex::new(([0; 2], memory)))
    }

    fn add(&self, side: usize, bytes: usize) -> Result<(), Refusal> {
        let (unfinished, memory) = &mut *self.0.lock();
        unfinished[side] += bytes;
        memory.receive(unfinished[0] + unfinished[1])
    }

    fn end(&self, side: usize, message: Message) -> Message {
        self.0.lock().0[side] = 0;
        message
    }
}

/// The next message that has content.
async fn receive(
    from: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    to: &mut (impl Sink<Message, Error = Error> + Unpin),
    activity: &Activity,
) -> Result<Option<Message>, Refusal> {
    while let Some(message) = from.next().await.transpose().map_err(broken)? {
        activity.note();
        match message {
            Message::Text(_) | Message::Binary(_) | Message::Close(_) => return Ok(Some(message)),
            // The library answers a ping itself. Passed on empty, it keeps the far side alive too.
            Message::Ping(_) => {
                to.send(Message::Ping(Default::default())).await.map_err(broken)?;
                tokio::time::sleep(PING_PAUSE).await;
            }
            Message::Pong(_) | Message::Frame(_) => offload(0).await,
        }
    }
    Ok(None)
}

async fn pass(
    message: Message,
    to: &mut (impl Sink<Message, Error = Error> + Unpin),
) -> Result<ControlFlow<()>, Refusal> {
    let next = if message.is_close() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    to.send(message).await.map(|()| next).map_err(broken)
}

fn content(message: &Message) -> &[u8] {
    match message {
        Message::Text(text) | Message::Close(Some(CloseFrame { reason: text, .. })) => {
            text.as_bytes()
        }
        Message::Binary(bytes) => bytes,
        _ => &[],
    }
}

fn scrubbed(message: Message, scrubber: &Scrubber) -> Message {
    let text = |text: Utf8Bytes| {
        String::from_utf8_lossy(&scrubber.scrub(text.as_bytes())).into_owned().into()
    };
    match message {
        Message::Text(content) => Message::Text(text(content)),
        Message::Close(frame) => Message::Close(
            frame.map(|CloseFrame { code, reason }| CloseFrame { code, reason: text(reason) }),
        ),
        other => Message::Binary(scrubber.scrub(&other.into_data()).into()),
    }
}

fn broken(error: Error) -> Refusal {
    match error {
        Error::Capacity(_) => Code::OperationResponseTooLarge
            .because("a WebSocket message was over `max_request` or `max_response`"),
        _ => Code::OperationFailed.because("the WebSocket broke off"),
    }
}
