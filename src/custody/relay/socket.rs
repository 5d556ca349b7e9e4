//! A WebSocket, passed on message by message so that none can be split around a secret.

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};

use crate::custody::egress::Activity;
use crate::custody::filter::BodyError;
use crate::custody::filter::scrub::Scrubber;
use crate::model::{Code, Refusal};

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

/// Returns when either side has closed.
pub async fn pump(
    client: impl AsyncRead + AsyncWrite + Unpin,
    api: impl AsyncRead + AsyncWrite + Unpin,
    scrubber: &Scrubber,
    largest: usize,
    activity: &Activity,
) -> Result<(), Refusal> {
    let config = WebSocketConfig::default().read_buffer_size(16 << 10);
    let config = Some(config.max_message_size(Some(largest)).max_frame_size(Some(largest)));
    let (mut to_client, from_client) =
        WebSocketStream::from_raw_socket(client, Role::Server, config).await.split();
    let (mut to_api, from_api) =
        WebSocketStream::from_raw_socket(api, Role::Client, config).await.split();
    let ended = tokio::select! {
        ended = carry(from_api, &mut to_client, |message| scrubbed(message, scrubber), activity) => ended,
        ended = carry(from_client, &mut to_api, |message| message, activity) => ended,
    };
    match ended {
        Ok(()) => {
            // The side that closed is owed an answer, which the library has queued.
            let _ = tokio::join!(to_client.close(), to_api.close());
            Ok(())
        }
        Err(Error::Capacity(_)) => Err(BodyError::TooLarge(largest).into()),
        Err(_) => Err(Code::OperationFailed.because("the WebSocket broke off")),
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
            Message::Ping(_) => to.send(Message::Ping(Default::default())).await?,
            Message::Pong(_) | Message::Frame(_) => {}
        }
    }
    Ok(())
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
