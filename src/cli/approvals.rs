//! `enigmagent approvals`

use anyhow::{Context as _, ensure};
use serde_json::Value;

use super::admin_client::AdminClient;
use super::context::Context;
use super::literal::{literal, literal_lines};
use super::output::{Format, counted, emit, emit_json, say, time};
use crate::broker::{Decided, Decision};
use crate::gate::ApprovalRequest;
use crate::gate::taint::{Cause, UnknownTarget};
use crate::model::{ApprovalId, Refusal, printable};
use crate::request::protocol::git::{Action, Push, Ref};
use crate::request::protocol::graphql::{Graphql, Kind};

/// The listing shows no more of a value, and says so.
const GLIMPSE: usize = 200;

#[derive(clap::Subcommand)]
pub enum ApprovalsCommand {
    /// List the calls that wait, oldest first
    List(Format),
    /// Show the whole request of one
    Show { id: ApprovalId },
    /// Send the request, once, if its grant, rules and limits still allow it
    Approve {
        id: ApprovalId,
        /// Also make its targets known, so that this task can use them again unasked
        #[arg(long)]
        remember: bool,
    },
    /// Refuse the request
    Deny {
        id: ApprovalId,
        /// Tell the agent why
        #[arg(long)]
        reason: Option<String>,
    },
}

impl ApprovalsCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let admin_client = AdminClient::open(context)?;
        let (id, decision) = match self {
            Self::List(format) => return list(&admin_client, format),
            Self::Show { id } => {
                let gone = "no call with this id is waiting; see `enigmagent approvals list`";
                return emit(describe(
                    &admin_client.approval_request(id)?.context(gone)?,
                    usize::MAX,
                ));
            }
            Self::Approve { id, remember: false } => (id, Decision::Approve),
            Self::Approve { id, remember: true } => (id, Decision::Remember),
            Self::Deny { id, reason } => (id, Decision::Deny { reason }),
        };
        let decided = admin_client.settle(id, decision, false)?;
        let text = outcome(&decided, &format!(" {id}"));
        ensure!(!matches!(decided, Decided::Failed(_)), text);
        say!("{text}");
        Ok(())
    }
}

/// What came of a decision. `which` follows the first word.
pub fn outcome(decided: &Decided, which: &str) -> String {
    let rest = match decided {
        Decided::Denied => return format!("Denied{which}. Nothing was sent."),
        Decided::Failed(Refusal { sent, message, .. }) => {
            let fate = if *sent { "failed, and may have reached the API" } else { "was not sent" };
            return format!("Approved{which}, but it {fate}: {message}");
        }
        Decided::HandedOver => {
            "This host cannot send it now. The first that can does so, and its log has the result"
                .into()
        }
        Decided::Released => "The request that was waiting goes on".into(),
        Decided::Answered { ok: true, status: Some(status) } => {
            format!("The API answered {status}")
        }
        Decided::Answered { ok: false, status: Some(status) } => {
            format!("The API answered {status}, and the call has failed")
        }
        Decided::Answered { ok: true, .. } => "The API reported success".into(),
        Decided::Answered { ok: false, .. } => "The API reported failure".into(),
    };
    format!("Approved{which}. {rest}.")
}

fn list(admin_client: &AdminClient, format: Format) -> anyhow::Result<()> {
    let approval_requests = admin_client.approval_requests()?;
    if format.json {
        let whole = |listed: ApprovalRequest| match listed.is_abridged {
            true => admin_client.approval_request(listed.id).transpose(),
            false => Some(Ok(listed)),
        };
        let all: anyhow::Result<Vec<_>> = approval_requests.into_iter().filter_map(whole).collect();
        return emit_json(&all?);
    }
    if approval_requests.is_empty() {
        say!("No call is waiting.");
        return Ok(());
    }
    approval_requests.iter().try_for_each(|held| emit(describe(held, GLIMPSE) + "\n"))?;
    say!("Decide with `enigmagent approvals approve ID` or `deny ID`.");
    if approval_requests.iter().any(|held| !held.unknown_targets.is_empty()) {
        say!("With `approve ID --remember`, the task can use those targets again unasked.");
    }
    Ok(())
}

/// Each of the agent's values stays on its own line, in quotes, so none can pass for another.
fn describe(held: &ApprovalRequest, longest: usize) -> String {
    let ApprovalRequest { id, agent, operation, rule, request, .. } = held;
    let line = |label: &str, text: &str| {
        let shown = literal(text);
        let (shown, rest) = shown.split_at(shown.floor_char_boundary(longest));
        let more = if rest.is_empty() {
            String::new()
        } else if held.is_abridged {
            format!("… and more: see `approvals show {id}`")
        } else {
            format!("… and {} more: see `approvals show {id}`", counted(rest.len(), "byte"))
        };
        format!("\n    {label} {shown}{more}")
    };
    let taint = taint(held).map(|taint| format!(" (it {taint})")).unwrap_or_default();
    let mut text = format!(
        "{id}  {agent}{taint} asks for {operation}, held by `{}` until {}",
        printable(rule),
        time(held.expires)
    );
    reasons(held).iter().for_each(|reason| text += &line("why:", reason));
    text += &line(&request.method, &request.url);
    held.arguments
        .iter()
        .for_each(|(name, value)| text += &line(&format!("{name} ="), &value.to_string()));
    request.headers.iter().for_each(|(name, value)| {
        text += &line(&format!("header {name}:"), &Value::from(value.as_str()).to_string())
    });
    protocol_lines(held).iter().for_each(|(label, value)| text += &line(label, value));
    if !request.body.is_empty() {
        // The list has room for one line.
        match longest {
            GLIMPSE => text += &line("body", &request.body.replace('\n', " ")),
            _ => literal_lines(&request.body).iter().for_each(|it| text += &line("body", it)),
        }
    }
    if held.is_abridged {
        text += &format!("\n    ! It is too long for the list: see `approvals show {id}`.");
    }
    caveats(held).iter().fold(text, |text, caveat| format!("{text}\n    ! {caveat}"))
}

/// The rest of a sentence that begins with the agent.
pub fn taint(held: &ApprovalRequest) -> Option<String> {
    let source = held.tainted_by.as_ref().map(|name| format!(" from {name}"));
    held.tainted.then(|| format!("has read untrusted text{}", source.unwrap_or_default()))
}

/// Why the taint rule holds a call, and the targets that can be remembered. It has the agent's text.
pub fn reasons(held: &ApprovalRequest) -> Vec<String> {
    let target = |UnknownTarget { name, value, is_link }: &UnknownTarget| {
        let verb = if *is_link { "links to" } else { "is" };
        let is_plain = value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"');
        let value = if is_plain { value.clone() } else { Value::from(value.as_str()).to_string() };
        format!("`{name}` {verb} {value}, which no trusted source gave")
    };
    let others = held.causes.iter().filter(|cause| !matches!(cause, Cause::UnknownTarget(_)));
    others.map(Cause::describe).chain(held.unknown_targets.iter().map(target)).collect()
}

/// What a git push or a GraphQL request would do, as labels and the agent's text.
pub fn protocol_lines(held: &ApprovalRequest) -> Vec<(&'static str, String)> {
    if let Some(Graphql { kind, fields, .. }) = &held.request.graphql {
        let label = if *kind == Kind::Mutation { "mutation" } else { "query" };
        return fields.iter().map(|field| (label, field.clone())).collect();
    }
    let Some(Push { refs, options, .. }) = &held.request.git else { return Vec::new() };
    let one = |Ref { name, action, old, new, .. }: &Ref| match action {
        Action::Create => ("create", format!("{name} at {new}")),
        Action::Update => ("update", format!("{name} from {old} to {new}")),
        // Git does not always check the old id of a delete.
        Action::Delete => ("delete", name.clone()),
    };
    let option = |text: &String| ("option", Value::from(text.as_str()).to_string());
    refs.iter().map(one).chain(options.iter().map(option)).collect()
}

/// What else an approval would cover.
pub fn caveats(ApprovalRequest { request, rules, .. }: &ApprovalRequest) -> Vec<String> {
    let others =
        rules.iter().skip(1).map(|(name, _)| format!("It is held by `{}` too.", printable(name)));
    let hidden = (request.bytes_not_shown > 0).then(|| {
        format!(
            "The body has {} more of file content, which cannot be shown.",
            counted(request.bytes_not_shown, "byte")
        )
    });
    let socket = request
        .websocket
        .then(|| "It opens a WebSocket, over which the agent can then send anything.".to_owned());
    let updates =
        request.git.iter().flat_map(|push| &push.refs).any(|it| it.action == Action::Update);
    let forced = updates.then(|| {
        "An update may rewrite history: a push does not say whether it is forced.".to_owned()
    });
    others.chain(hidden).chain(socket).chain(forced).collect()
}
