//! A program under `enigmagent run`, and a client of its proxy.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::api::{read_body, read_head};
use super::{Home, KEY, Reply, read_reply};

/// It shows its environment, and then runs until its input is closed.
pub struct Program {
    pub run: Child,
    pub env: HashMap<String, String>,
}

pub type Secured = StreamOwned<ClientConnection, TcpStream>;

impl Home {
    pub fn under_run(&self, token: &str, options: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run --no-sandbox {options} -- /bin/sh -c"));
        command.arg(script).env("ENIGMAGENT_API_TOKEN", token).stderr(Stdio::piped());
        command
    }

    pub fn program(&self, token: &str, options: &str) -> Program {
        Program::start(&mut self.under_run(token, options, Program::SCRIPT))
    }
}

impl Program {
    pub const SCRIPT: &str = "trap 'exit 42' USR1; /usr/bin/env; echo; read line";

    pub fn start(command: &mut Command) -> Self {
        let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(run.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let pair =
            |line: String| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Self { env: lines.map_while(pair).collect(), run }
    }

    pub fn token(&self) -> &str {
        &self.env["ENIGMAGENT_API_TOKEN"]
    }

    /// Returns what `run` has said.
    pub fn finish(self) -> String {
        String::from_utf8(self.run.wait_with_output().unwrap().stderr).unwrap()
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(format!("127.0.0.1:{}", self.env["ENIGMAGENT_PORT"])).unwrap()
    }

    pub fn send(&self, message: &str) -> Reply {
        let mut stream = self.connect();
        stream.write_all(message.as_bytes()).unwrap();
        read_reply(stream)
    }

    /// The header that a client makes of `HTTPS_PROXY`, as a whole line.
    pub fn login(&self) -> String {
        let login = self.env["HTTPS_PROXY"].strip_prefix("http://").unwrap().split('@').next();
        format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login.unwrap()))
    }

    /// Returns the status of the `CONNECT` too.
    pub fn tunnel(&self, address: &str, headers: &str) -> (u16, TcpStream) {
        let mut stream = self.connect();
        write!(stream, "CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n").unwrap();
        let (status, _) = read_head(&mut BufReader::new(&stream)).unwrap();
        (status[9..12].parse().unwrap(), stream)
    }

    /// It trusts only the first certificate in `SSL_CERT_FILE`, which is the run's.
    pub fn tls(&self, protocol: &str) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.env["SSL_CERT_FILE"]).unwrap()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        config.into()
    }

    pub fn secure(&self, address: &str) -> Secured {
        let (status, stream) = self.tunnel(address, &self.login());
        assert_eq!(status, 200);
        let name = address.rsplit_once(':').unwrap().0.to_owned().try_into().unwrap();
        StreamOwned::new(ClientConnection::new(self.tls("http/1.1"), name).unwrap(), stream)
    }

    /// As a client with `HTTPS_PROXY` and `HTTP_PROXY` would. `request` is a method and a whole URL.
    pub fn fetch(&self, request: &str, headers: &str, body: &str) -> Reply {
        let (method, url) = request.split_once(' ').unwrap();
        let (scheme, rest) = url.split_once("://").unwrap();
        let (host, target) = rest.split_at(rest.find('/').unwrap());
        let length = if body.is_empty() {
            String::new()
        } else {
            format!("Content-Length: {}\r\n", body.len())
        };
        let rest = format!("HTTP/1.1\r\nHost: {host}\r\n{length}{headers}");
        if scheme == "http" {
            return exchange(
                self.connect(),
                &format!("{method} {url} {rest}{}\r\n{body}", self.login()),
            );
        }
        let address = if host.contains(':') { host.to_owned() } else { format!("{host}:443") };
        exchange(self.secure(&address), &format!("{method} {target} {rest}\r\n{body}"))
    }

    pub fn get(&self, url: &str) -> Reply {
        self.fetch(&format!("GET {url}"), "", "")
    }
}

/// The answer may be any text, and must not hold the key.
pub fn exchange(mut stream: impl Read + Write, message: &str) -> Reply {
    stream.write_all(message.as_bytes()).unwrap();
    let mut stream = BufReader::new(stream);
    let (start, mut headers) = read_head(&mut stream).unwrap();
    let text = String::from_utf8(read_body(&mut stream, &headers).unwrap()).unwrap();
    headers.push((":reason".into(), start[13..].into()));
    assert!(!format!("{headers:?}{text}").contains(KEY), "the key is in {headers:?} {text}");
    let json = serde_json::from_str(&text).unwrap_or_default();
    Reply { status: start[9..12].parse().unwrap(), headers, text, json }
}
