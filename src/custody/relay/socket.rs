//! A WebSocket, passed on message by message so that none can be split around a secret.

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

use crate::custody::egress::Activity;
use crate::custody::filter::Watch;
use crate::custody::filter::scrub::Scrubber;
use crate::gate::Room;
use crate::model::{Code, Refusal};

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
    scrubber: &Scrubber,
    watch: &Watch<'_>,
    largest: [usize; 2],
    room: &mut Room,
    activity: &Activity,
) -> Result<(), Refusal> {
    let config = |read, written: usize| {
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        let config = config.max_message_size(Some(read)).max_frame_size(Some(read));
        Some(config.max_write_buffer_size(written + (256 << 10)))
    };
    let (meter, refusal) = (Meter::of(room), SetOnce::new());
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
    let ended = tokio::select! {
        refusal = refusal.wait() => return Err(refusal.clone()),
        ended = carry(&mut from_api, &mut to_client, |message| scrubbed(meter.end(1, message), scrubber, watch), activity) => ended,
        ended = carry(&mut from_client, &mut to_api, |message| meter.end(0, message), activity) => ended,
    };
    match ended {
        Ok(()) => {
            // Reading on sends the answer that one side is owed, and waits for the other's.
            let farewells = async { tokio::join!(from_client.count(), from_api.count()) };
            let _ = tokio::time::timeout(LAST_WORDS, farewells).await;
            Ok(())
        }
        Err(Error::Capacity(_)) => Err(Code::OperationResponseTooLarge
            .because("a WebSocket message was over `max_request` or `max_response`")),
        Err(_) => Err(Code::OperationFailed.because("the WebSocket broke off")),
    }
}

/// The library's buffers grow to the longest message and stay so, and so does the room.
struct Meter<'a>(Mutex<([usize; 2], &'a mut Room)>);

impl<'a> Meter<'a> {
    fn of(room: &'a mut Room) -> Self {
        Self(Mutex::new(([0; 2], room)))
    }

    fn add(&self, side: usize, bytes: usize) -> Result<(), Refusal> {
        let (unfinished, room) = &mut *self.0.lock();
        unfinished[side] += bytes;
        room.receive(unfinished[0] + unfinished[1])
    }

    fn end(&self, side: usize, message: Message) -> Message {
        self.0.lock().0[side] = 0;
        message
    }
}

async fn carry(
    mut from: impl Stream<Item = Result<Message, Error>> + Unpin,
    to: &mut (impl Sink<Message, Error = Error> + Unpin),
    filter: impl Fn(Message) -> Message,
    activity: &Activity,
) -> Result<(), Error> {
    while let Some(message) = from.next().await.transpose()? {
        activity.note();
        match message {
            Message::Text(_) | Message::Binary(_) => to.send(filter(message)).await?,
            Message::Close(_) => return to.send(filter(message)).await,
            // The library answers a ping itself. Passed on empty, it keeps the far side alive too.
            Message::Ping(_) => {
                to.send(Message::Ping(Default::default())).await?;
                tokio::time::sleep(PING_PAUSE).await;
            }
            Message::Pong(_) | Message::Frame(_) => {}
        }
    }
    Ok(())
}

fn scrubbed(message: Message, scrubber: &Scrubber, watch: &Watch) -> Message {
    let text = |text: Utf8Bytes| {
        watch.see(text.as_bytes());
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
