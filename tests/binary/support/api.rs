//! An HTTP/1.1 server whose every byte a test can choose.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Api {
    pub address: SocketAddr,
    is_tls: bool,
    received: Arc<Mutex<Vec<Received>>>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub target: String,
    pub headers: Headers,
    pub body: String,
    pub bytes: Vec<u8>,
    /// Counted from 0, as is the request's number on its connection.
    pub connection: usize,
    pub number: usize,
}

pub type Headers = Vec<(String, String)>;

/// Writes the response. An error closes the connection.
type Script = dyn Fn(&Received, &mut dyn Write) -> io::Result<()> + Send + Sync;

impl Api {
    pub fn ok() -> Self {
        Self::new(|_, out| respond(out, 200, "", "{}"))
    }

    pub fn new(
        script: impl Fn(&Received, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), None, Arc::new(script))
    }

    pub fn on(listener: TcpListener, tls: Option<Arc<ServerConfig>>, script: Arc<Script>) -> Self {
        let api = Self {
            address: listener.local_addr().unwrap(),
            is_tls: tls.is_some(),
            received: Arc::default(),
        };
        let received = api.received.clone();
        thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                stream.set_nodelay(true).unwrap();
                let (tls, script, received) = (tls.clone(), script.clone(), received.clone());
                thread::spawn(move || match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => {
                        converse(StreamOwned::new(tls, stream), connection, &*script, &received)
                    }
                    None => converse(stream, connection, &*script, &received),
                });
            }
        });
        api
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.is_tls { "https" } else { "http" }, self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    pub fn last(&self) -> Received {
        self.received.lock().last().expect("the API has received a request").clone()
    }
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// `headers` are whole lines.
pub fn respond(
    out: &mut dyn Write,
    status: u16,
    headers: &str,
    body: impl AsRef<[u8]>,
) -> io::Result<()> {
    let body = body.as_ref();
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    out.write_all(&[head.as_bytes(), body].concat())
}

/// Reads a start line, and headers with their names in lower case.
pub fn read_head(from: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let start = read_line(from)?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(from)?.split_once(':') {
        headers.push((name.to_lowercase(), value.trim().to_owned()));
    }
    Ok((start, headers))
}

pub fn read_body(from: &mut impl BufRead, headers: &Headers) -> io::Result<Vec<u8>> {
    let header = |wanted| headers.iter().find(|(name, _)| name == wanted);
    if header("transfer-encoding").is_some() {
        let chunks = std::iter::from_fn(|| read_chunk(from).transpose());
        return Ok(chunks.collect::<io::Result<Vec<_>>>()?.concat());
    }
    let mut body =
        vec![0; header("content-length").map_or(0, |(_, length)| length.parse().unwrap())];
    from.read_exact(&mut body).map(|()| body)
}

/// `None` for the last.
pub fn read_chunk(from: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = vec![0; usize::from_str_radix(&read_line(from)?, 16).unwrap()];
    from.read_exact(&mut chunk)?;
    read_line(from).map(|_| Some(chunk).filter(|chunk| !chunk.is_empty()))
}

fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    from.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?
}

fn converse(
    stream: impl Read + Write,
    connection: usize,
    script: &Script,
    log: &Mutex<Vec<Received>>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    for number in 0.. {
        let (start, headers) = read_head(&mut stream)?;
        let bytes = read_body(&mut stream, &headers)?;
        let [method, target, _] = start.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{start}")
        };
        let request = Received {
            method: method.into(),
            target: target.into(),
            headers,
            body: String::from_utf8_lossy(&bytes).into_owned(),
            bytes,
            connection,
            number,
        };
        log.lock().push(request.clone());
        script(&request, stream.get_mut())?;
        stream.get_mut().flush()?;
    }
    Ok(())
}
