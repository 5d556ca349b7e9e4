//! The `CONNECT` request by which a client asks a proxy for a tunnel.

use std::io;

use http::header::PROXY_AUTHORIZATION;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::Stream;
use crate::identity::TokenDigest;
use crate::listen::proxy_token;

const LONGEST_HEAD: u64 = 16 << 10;
const MALFORMED: &str = "400 enigmagent: send CONNECT HOST:PORT";
const UNAUTHORIZED: &str = "407 enigmagent: the proxy's password is this run's token, as in HTTPS_PROXY\r\n\
                            Proxy-Authenticate: Basic realm=\"enigmagent\"";

/// Reads the request and answers it. Returns the host and port if the client has shown `token`.
pub async fn accept(stream: &mut Stream, token: &str) -> io::Result<Option<String>> {
    let (mut head, mut limited) = (Vec::new(), (&mut *stream).take(LONGEST_HEAD));
    while limited.read_until(b'\n', &mut head).await? > "\r\n".len() {}
    let address = address(&head, token);
    let answer = match address {
        Ok(_) => "HTTP/1.1 200 OK\r\n\r\n".to_owned(),
        Err(status) => {
            format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        }
    };
    stream.write_all(answer.as_bytes()).await.map(|()| address.ok())
}

fn address(head: &[u8], token: &str) -> Result<String, &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    if !request.parse(head).is_ok_and(|it| it.is_complete()) || request.method != Some("CONNECT") {
        return Err(MALFORMED);
    }
    let logins =
        request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("proxy-authorization"));
    let logins = logins
        .filter_map(|it| Some((PROXY_AUTHORIZATION, HeaderValue::from_bytes(it.value).ok()?)));
    let shown = proxy_token(&HeaderMap::from_iter(logins)).unwrap_or_default();
    if !bool::from(TokenDigest::of(&shown).ct_eq(&TokenDigest::of(token.as_bytes()))) {
        return Err(UNAUTHORIZED);
    }
    let address = request.path.and_then(|path| path.parse::<Authority>().ok());
    address.filter(|it| it.port().is_some()).map(|it| it.to_string()).ok_or(MALFORMED)
}
