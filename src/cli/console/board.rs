//! The held calls that the console has shown. Each stays, with what became of it, until it is dismissed.

use parking_lot::Mutex;

use crate::audit::{Ending, Query};
use crate::broker::Decided;
use crate::cli::approvals::outcome;
use crate::cli::audit::search;
use crate::cli::audit::story::{Step, Told};
use crate::cli::literal::literal;
use crate::gate::ApprovalRequest;
use crate::model::ApprovalId;
use crate::sys::Layout;

/// Beyond so many, the oldest that needs no attention is dismissed.
const MOST_FINISHED: usize = 100;

#[derive(Default)]
pub struct Board(Mutex<Vec<Card>>);

#[derive(Clone)]
pub struct Card {
    pub request: ApprovalRequest,
    /// `None` while it waits.
    pub fate: Option<Fate>,
}

#[derive(Clone)]
pub struct Fate {
    pub stage: Stage,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The daemon has yet to answer our decision.
    Deciding,
    /// It did not take our decision, or did not say. The call may still wait.
    Unsettled,
    /// The log has no decision yet, or no outcome.
    Open,
    Done,
    Refused,
    Failed,
}

impl Board {
    /// In the order in which they came.
    pub fn cards(&self) -> Vec<Card> {
        self.0.lock().clone()
    }

    pub fn update(&self, waiting: Vec<ApprovalRequest>, layout: &Layout) {
        let is_waiting = |id| waiting.iter().any(|request| request.id == id);
        let is_unknown = |card: &Card| {
            matches!(card.stage(), None | Some(Stage::Unsettled | Stage::Open))
                && !is_waiting(card.request.id)
        };
        let unknown = Vec::from_iter(
            self.0.lock().iter().filter(|it| is_unknown(it)).map(|it| it.request.id),
        );
        let fates = Vec::from_iter(unknown.into_iter().map(|id| (id, Fate::from_log(id, layout))));

        let mut cards = self.0.lock();
        for (id, fate) in fates {
            let card = cards.iter_mut().find(|card| card.request.id == id && is_unknown(card));
            card.into_iter().for_each(|card| card.fate = Some(fate.clone()));
        }
        for request in waiting {
            match cards.iter_mut().find(|card| card.request.id == request.id) {
                Some(card) => card.request = request,
                None => cards.push(Card { request, fate: None }),
            }
        }
        let mut excess =
            cards.iter().filter(|it| it.is_finished()).count().saturating_sub(MOST_FINISHED);
        cards.retain(|card| {
            let goes = excess > 0 && card.is_finished();
            excess -= usize::from(goes);
            !goes
        });
    }

    /// Whether the call is ours to decide now. So a second click decides nothing.
    pub fn begin(&self, id: ApprovalId) -> bool {
        let mut cards = self.0.lock();
        let card = cards.iter_mut().find(|card| card.request.id == id && card.fate.is_none());
        let text = "Waiting for the answer…".into();
        card.map(|card| card.fate = Some(Fate { stage: Stage::Deciding, text })).is_some()
    }

    pub fn end(&self, id: ApprovalId, decided: anyhow::Result<Decided>) {
        let stage = match &decided {
            Ok(Decided::Denied) => Stage::Refused,
            Ok(Decided::Released | Decided::HandedOver) => Stage::Open,
            Ok(Decided::Answered { ok: true, .. }) => Stage::Done,
            Ok(Decided::Answered { ok: false, .. } | Decided::Failed(_)) => Stage::Failed,
            Err(_) => Stage::Unsettled,
        };
        let text = decided.map_or_else(
            |error| {
                format!("Your decision was not confirmed: {error:#}. Dismiss this to decide again.")
            },
            |decided| outcome(&decided, ""),
        );
        if let Some(card) = self.0.lock().iter_mut().find(|card| card.request.id == id) {
            card.fate = Some(Fate { stage, text: literal(&text) });
        }
    }

    /// With no ids, all that need no attention. One that still waits comes back.
    pub fn dismiss(&self, ids: &[ApprovalId]) {
        self.0.lock().retain(|card| match ids {
            [] => !card.is_finished(),
            _ => !ids.contains(&card.request.id) || card.stage() == Some(Stage::Deciding),
        });
    }
}

impl Card {
    /// For the page's style and script.
    pub fn state(&self) -> &'static str {
        match self.stage() {
            None => "waiting",
            Some(Stage::Deciding) => "deciding",
            Some(Stage::Open) => "open",
            Some(Stage::Done) => "done",
            Some(Stage::Refused) => "refused",
            Some(Stage::Unsettled | Stage::Failed) => "failed",
        }
    }

    fn stage(&self) -> Option<Stage> {
        self.fate.as_ref().map(|fate| fate.stage)
    }

    fn is_finished(&self) -> bool {
        matches!(self.stage(), Some(Stage::Done | Stage::Refused))
    }
}

impl Fate {
    fn from_log(id: ApprovalId, layout: &Layout) -> Self {
        let query = Query { ids: vec![id.to_string()], ..Query::default() };
        let story = search(layout, query).ok().and_then(|mut found| found.next()?.ok());
        let Some(told) = story.as_ref().map(Told::of).filter(|it| it.ending != Ending::Held) else {
            let text = "No longer waiting, and the log does not say why.".into();
            return Self { stage: Stage::Unsettled, text };
        };
        let stage = match told.ending {
            Ending::Done => Stage::Done,
            Ending::Refused => Stage::Refused,
            Ending::Open => Stage::Open,
            _ => Stage::Failed,
        };
        let later = told.steps.iter().skip_while(|step| ["asked", "held"].contains(&&*step.verb));
        let told = |Step { verb, text, .. }: &Step| format!("{verb} {text}").trim_end().to_owned();
        Self {
            stage,
            text: format!("No longer waiting: {}.", Vec::from_iter(later.map(told)).join("; ")),
        }
    }
}
