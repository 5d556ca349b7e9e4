//! A passthrough request, and its answer as it arrives.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use super::api::{Headers, read_body, read_chunk, read_head};
use super::{Daemon, KEY, Reply};

pub struct Arriving {
    pub status: u16,
    pub headers: Headers,
    pub stream: BufReader<UnixStream>,
}

impl Daemon {
    /// `request` is a method and what follows `/proxy`. `headers` are whole lines.
    pub fn proxy(
        &self,
        token: &str,
        request: &str,
        headers: &str,
        body: impl AsRef<[u8]>,
    ) -> Arriving {
        let (body, mut stream) = (body.as_ref(), self.connect());
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        let bearer = if token.is_empty() {
            String::new()
        } else {
            format!("Authorization: Bearer {token}\r\n")
        };
        let head = format!(
            "{} HTTP/1.1\r\nHost: localhost\r\n{bearer}{length}{headers}\r\n",
            request.replacen(' ', " /proxy", 1)
        );
        // A refusal can come before the body has been read.
        let _ = stream.write_all(&[head.as_bytes(), body].concat());
        Arriving::on(stream)
    }
}

impl Arriving {
    pub fn on(stream: UnixStream) -> Self {
        let mut stream = BufReader::new(stream);
        let (start, headers) = read_head(&mut stream).unwrap();
        assert!(!format!("{start}{headers:?}").contains(KEY), "the key is in {start}{headers:?}");
        Self { status: start[9..12].parse().unwrap(), headers, stream }
    }

    pub fn bytes(&mut self) -> io::Result<Vec<u8>> {
        read_body(&mut self.stream, &self.headers)
    }

    #[track_caller]
    pub fn whole(mut self) -> Reply {
        let text = String::from_utf8_lossy(&self.bytes().unwrap()).into_owned();
        assert!(!text.contains(KEY), "the key is in {text}");
        Reply {
            status: self.status,
            json: serde_json::from_str(&text).unwrap_or_default(),
            headers: self.headers,
            text,
        }
    }

    /// Reads chunks until they make this many bytes.
    pub fn text(&mut self, length: usize) -> String {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend(read_chunk(&mut self.stream).unwrap().unwrap());
        }
        String::from_utf8(bytes).unwrap()
    }

    /// Waits for the connection to end, and asserts that the body did not.
    pub fn assert_cut(mut self) {
        assert_eq!(self.bytes().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert_eq!(self.stream.read(&mut [0]).unwrap(), 0);
    }
}
