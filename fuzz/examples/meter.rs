//! An edited request keeps to its maximum, and an answer reads the same however it is cut.
#![no_main]

use std::borrow::Cow;

use enigmagent_core::request::protocol::prompt::{Api, Prompt};
use enigmagent_core::request::protocol::usage::UsageReader;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for api in [Api::Messages, Api::Chat, Api::Responses, Api::Generate] {
        let prompt = |body: &Map<String, Value>| {
            let members =
                Vec::from_iter(body.iter().map(|(key, it)| (key.clone(), Cow::Borrowed(it))));
            Prompt::read(api, "/models/m:generateContent", &members, input.len())
        };
        let mut body = serde_json::from_slice(input).unwrap_or_default();
        if let Ok(asked) = prompt(&body) {
            body.extend(asked.edits(300));
            let edited = prompt(&body).expect("it is still readable");
            assert_eq!((edited.max_output, edited.lacks_usage), (Some(300), false));
        }

        for label in ["application/json", "text/event-stream"] {
            let read = |step| {
                let (mut reader, label) =
                    (UsageReader::new(api, false), HeaderValue::from_static(label));
                reader
                    .begin(StatusCode::OK, &HeaderMap::from_iter([(header::CONTENT_TYPE, label)]));
                let shown = Vec::from_iter(
                    input.chunks(step).flat_map(|piece| reader.push(piece.to_vec().into())),
                );
                assert!(shown == input && reader.finish().is_empty());
                reader.reported()
            };
            assert_eq!(read(7), read(usize::MAX));
        }
    }
});
