//! What models have used in the last 30 days, by day, agent and model.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::chart::Chart;
use super::words::Fields;
use crate::cli::literal::literal;
use crate::cli::usage::{self, Key, Sum};
use crate::sys::Layout;

const DAYS: u32 = 30;
const DAY: Duration = Duration::from_secs(86_400);
/// The last stands for all the others, if there are more.
const MOST_SERIES: usize = 6;

pub struct Spent {
    pub in_tokens: bool,
    /// Oldest first, in UTC.
    pub days: Vec<String>,
    pub breakdowns: Vec<Breakdown>,
    /// Newest first.
    pub rows: Vec<(Key, Sum)>,
}

pub struct Breakdown {
    pub by: &'static str,
    /// Each with its total, the largest first.
    pub series: Vec<(String, f64)>,
    pub chart: Chart,
}

impl Spent {
    pub fn read(layout: &Layout, asked: &Fields) -> anyhow::Result<Self> {
        let now = Timestamp::now();
        let days =
            Vec::from_iter((0..DAYS).rev().map(|ago| (now - DAY * ago).strftime("%F").to_string()));
        let mut rows = Vec::from_iter(usage::sums(layout, DAY * DAYS, None)?);
        rows.retain(|(key, _)| days.contains(&key.day));
        rows.sort_by(|one, other| other.0.day.cmp(&one.0.day));
        let is_priced = rows.iter().any(|(_, sum)| sum.dollars.is_some());
        let in_tokens = !is_priced || asked.get("unit").is_some_and(|unit| unit == "tokens");
        let mut spent = Self { in_tokens, days, breakdowns: Vec::new(), rows };
        spent.breakdowns = vec![
            spent.breakdown("agent", |key| key.agent.to_string()),
            spent.breakdown("model", |key| literal(&key.model)),
        ];
        Ok(spent)
    }

    /// With its unit.
    pub fn amount(&self, amount: &f64) -> String {
        if self.in_tokens { format!("{amount:.0} tokens") } else { Self::dollars(amount) }
    }

    pub fn dollars(amount: &f64) -> String {
        format!("${amount:.0$}", if *amount < 1.0 { 4 } else { 2 })
    }

    fn breakdown(&self, by: &'static str, name: fn(&Key) -> String) -> Breakdown {
        let amount = |sum: &Sum| match self.in_tokens {
            true => sum.tokens.total() as f64,
            false => sum.dollars.unwrap_or(0.0),
        };
        let mut totals = BTreeMap::<_, f64>::new();
        self.rows
            .iter()
            .for_each(|(key, sum)| *totals.entry(name(key)).or_default() += amount(sum));
        let mut series = Vec::from_iter(totals);
        series.sort_by(|one, other| other.1.total_cmp(&one.1));
        if series.len() > MOST_SERIES {
            let rest = series.drain(MOST_SERIES - 1..).map(|(_, total)| total).sum();
            series.push(("all others".into(), rest));
        }
        let mut columns = vec![[0.0; MOST_SERIES]; self.days.len()];
        for (key, sum) in &self.rows {
            let Ok(day) = self.days.binary_search(&key.day) else { continue };
            let place = series.iter().position(|(it, _)| *it == name(key));
            columns[day][place.unwrap_or(MOST_SERIES - 1)] += amount(sum);
        }
        Breakdown { by, series, chart: Chart::of(&columns) }
    }
}
