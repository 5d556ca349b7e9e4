//! What the templates are given.

use askama::Template;

use super::activity::{self, Activity};
use super::board::Card;
use super::expired::Expired;
use super::spending::Spent;
use super::tasks::Tasks;
use super::words::{has_passed, is_soon, readable, relative, runs};
use crate::cli::agent::rights;
use crate::cli::approvals::{caveats, protocol_lines, reasons, taint};
use crate::cli::literal::{literal, literal_lines};
use crate::cli::output::{counted, joined};
use crate::gate::Spending;
use crate::model::{AgentName, length_of_time};
use crate::operator::{AgentInfo, Overview};
use crate::sys::process::user_name;

pub const NAVIGATION: [(&str, &str); 8] = [
    ("approvals", "Approvals"),
    ("activity", "Activity"),
    ("tasks", "Tasks"),
    ("access", "Access"),
    ("budgets", "Budgets"),
    ("spending", "Spending"),
    ("secrets", "Secrets"),
    ("suggestions", "Suggestions"),
];

#[derive(Template)]
#[template(path = "page.html")]
pub struct Page<'a> {
    pub name: &'a str,
    pub form_token: &'a str,
    /// How many calls wait.
    pub waiting: usize,
    /// Why the daemon cannot be asked. Then `overview` is empty.
    pub trouble: Option<String>,
    /// Of the form that led here.
    pub failure: Option<String>,
    pub overview: Overview,
    pub content: Content,
}

pub enum Content {
    Nothing,
    Unreadable(String),
    Approvals { cards: Vec<Card>, is_opened: bool },
    Activity(Activity),
    Tasks(Tasks),
    Access,
    Budgets,
    Spending(Spent),
    Secrets(Vec<Expired>),
    Suggestions(String),
}

impl Page<'_> {
    fn title(&self) -> &str {
        NAVIGATION.iter().find(|(name, _)| *name == self.name).map_or("", |(_, title)| title)
    }

    /// The script keeps the cards of Approvals current one by one, and Suggestions not at all.
    fn is_live(&self) -> bool {
        !matches!(self.content, Content::Approvals { .. }) && self.name != "suggestions"
    }

    fn is_suspended(&self, name: &AgentName) -> bool {
        self.overview.agents.iter().any(|(agent, _)| agent.name == *name && agent.suspended)
    }
}

/// Each button of an agent: what it does, its label, and what the operator is told first.
fn interventions(agent: &AgentInfo) -> Vec<(&'static str, &'static str, &'static str)> {
    let first = match agent.suspended {
        true => ("resume", "Resume", "Its calls go through again."),
        false => ("suspend", "Suspend", "Each of its calls is refused until you resume it."),
    };
    let warning = "It is treated as if it had read no untrusted text. Do this only once it has begun a new conversation.";
    let is_marked = agent.tainted == Some(true) || agent.flagged == Some(true);
    [first].into_iter().chain(is_marked.then_some(("untaint", "Untaint", warning))).collect()
}

fn is_nearly_spent(Spending { used, max, .. }: &Spending) -> bool {
    let [used, max] = [used, max].map(|number| number.parse().unwrap_or(0.0));
    used >= 0.8 * max
}
