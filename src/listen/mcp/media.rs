//! A remote tool's images and sounds, which a model takes in only as blocks of their own.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: ToolResult<'a>,
}

#[derive(Deserialize)]
struct ToolResult<'a> {
    #[serde(borrow)]
    content: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block<'a> {
    r#type: String,
    mime_type: String,
    #[serde(borrow)]
    data: &'a RawValue,
}

/// Moves them out of a reply, which has been filtered. One that the filter has changed is no longer
/// base64, and stays text.
pub fn lift(reply: String) -> (String, Vec<ContentBlock>) {
    let parsed = reply.contains("\"mimeType\"").then(|| serde_json::from_str(&reply).ok());
    let Some(Reply { data }) = parsed.flatten() else { return (reply, Vec::new()) };
    let (mut text, mut copied, mut blocks) = (String::new(), 0, Vec::new());
    for (written, block) in data.content.into_iter().filter_map(read) {
        let start = written.as_ptr().addr() - reply.as_ptr().addr();
        blocks.push(block);
        text += &format!("{}\"(attachment {})\"", &reply[copied..start], blocks.len());
        copied = start + written.len();
    }
    (text + &reply[copied..], blocks)
}

/// With the text of its data.
fn read(block: &RawValue) -> Option<(&str, ContentBlock)> {
    let Block { r#type, mime_type, data } = serde_json::from_str(block.get()).ok()?;
    let encoded =
        serde_json::from_str::<String>(data.get()).ok().filter(|it| STANDARD.decode(it).is_ok())?;
    match (r#type.as_str(), mime_type.split_once('/')?.0) {
        ("image", "image") => Some((data.get(), ContentBlock::image(encoded, mime_type))),
        ("audio", "audio") => Some((data.get(), ContentBlock::audio(encoded, mime_type))),
        _ => None,
    }
}
