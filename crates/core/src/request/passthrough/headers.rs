//! An SDK's headers. Each goes on, is known to change nothing, or has the request refused.

use http::header::{CONTENT_TYPE, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Content, PassthroughRequest, refuse};
use crate::manifest::{Header, Operation, Passthrough, Paths, SHORTEST_KEY, Treatment};
use crate::model::Refusal;
use crate::request::for_message;

/// The text for each parameter that is a header.
pub fn arguments(operation: &Operation, sent: &HeaderMap) -> Result<Vec<(usize, String)>, Refusal> {
    let mut found = Vec::new();
    for (name, header) in &operation.headers {
        let Header::Argument(index) = header else { continue };
        match sent.get_all(name).iter().map(HeaderValue::to_str).collect::<Vec<_>>()[..] {
            [] => {}
            [Ok(text)] => found.push((*index, text.to_owned())),
            _ => return Err(refuse(name.as_str(), "must be given once, in ASCII")),
        }
    }
    Ok(found)
}

/// None of them replaces a header that the operator set.
pub fn forwarded(
    operation: &Operation,
    Passthrough { forward, .. }: &Passthrough,
    request: &PassthroughRequest,
    is_rewritten: bool,
) -> Result<Vec<(HeaderName, HeaderValue)>, Refusal> {
    let auth = operation.service.auth.as_ref();
    let mut all = Vec::new();
    for (name, value) in request.headers {
        let set = operation.headers.iter().find(|(set, _)| set == name).map(|(_, header)| header);
        let goes_on = match set {
            Some(Header::Fixed(fixed)) if fixed != value && !forward.is_replaceable(name) => {
                return Err(refuse(name.as_str(), "is set by the operator; leave it out"));
            }
            // It is the same value, and shows that the client expects a 412.
            Some(Header::Fixed(fixed)) if name == IF_NONE_MATCH => fixed == value,
            Some(Header::Fixed(_) | Header::Secret(_) | Header::Argument(_)) => false,
            _ if auth.is_some_and(|auth| auth.sets(name)) => false,
            _ if is_rewritten && describes_old_body(name, request) => false,
            _ if !is_rewritten && auth.is_some_and(|auth| auth.forwards(name)) => true,
            _ => match forward.treatment(name) {
                Treatment::Forwarded => true,
                Treatment::Withheld => false,
                _ if operation.paths() == Paths::HandedOut => false,
                Treatment::Harmless => operation.is_anonymous(),
                // On an open host, nobody knows which header could be an account's key.
                Treatment::Unknown if operation.is_anonymous() => {
                    operation.paths() == Paths::Declared || value.len() < SHORTEST_KEY
                }
                Treatment::Credential if operation.is_anonymous() => false,
                Treatment::Unknown | Treatment::Credential => return Err(unknown(name, operation)),
            },
        };
        all.extend(goes_on.then(|| (name.clone(), value.clone())));
    }
    Ok(all)
}

fn describes_old_body(name: &HeaderName, request: &PassthroughRequest) -> bool {
    name == "content-md5" || name == CONTENT_TYPE && matches!(request.content, Content::None)
}

fn unknown(name: &HeaderName, operation: &Operation) -> Refusal {
    let quoted = for_message(name.as_str());
    let table = match operation.paths() {
        Paths::Declared => format!("operations.{}", operation.name),
        _ => format!("services.{}", operation.service.name),
    };
    let why = format!(
        "is a header that this route does not pass on, and it could change what the request does; \
         the operator can add forward_headers = [\"{quoted}\"] to [{table}], or list it in `drop_headers`"
    );
    refuse(name.as_str(), &why)
}
