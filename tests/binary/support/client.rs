//! What an agent gets back.

use std::io::{BufReader, Read};

use serde_json::Value;

use super::KEY;
use super::api::{read_body, read_head};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub text: String,
    pub json: Value,
}

/// Every reply in every test must be JSON, and must not hold the key.
#[track_caller]
pub fn read_reply(stream: impl Read) -> Reply {
    let mut stream = BufReader::new(stream);
    let (start, headers) = read_head(&mut stream).unwrap();
    let text = String::from_utf8(read_body(&mut stream, &headers).unwrap()).unwrap();
    let json: Value =
        serde_json::from_str(&text).unwrap_or_else(|why| panic!("{why}: {start} {text}"));
    assert!(!format!("{headers:?}{text}{json}").contains(KEY), "the key is in {text}");
    Reply { status: start[9..12].parse().unwrap(), headers, text, json }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// Asserts that the API answered, and returns the data.
    #[track_caller]
    pub fn data(&self) -> &Value {
        assert_eq!(self.status, 200, "{}", self.text);
        &self.json["data"]
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) {
        assert_eq!(self.status, status, "{}", self.text);
    }

    #[track_caller]
    pub fn assert_ok(&self) {
        assert_eq!((self.status, &self.json["ok"]), (200, &true.into()), "{}", self.text);
    }

    /// Asserts a refusal before anything was sent, and returns its message.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> &str {
        assert_eq!(self.json.get("sent"), None, "{}", self.text);
        self.error(status, code)
    }

    /// Asserts a failure after the request may have reached the API, and returns its message.
    #[track_caller]
    pub fn failed(&self, status: u16, code: &str) -> &str {
        assert_eq!(self.json["sent"], true, "{}", self.text);
        self.error(status, code)
    }

    #[track_caller]
    fn error(&self, status: u16, code: &str) -> &str {
        assert_eq!(
            (self.status, self.json["error"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        self.json["message"].as_str().unwrap()
    }
}
