//! Whether the time of the bearer check tells anything about a token: Welch's t-test between two
//! classes of input in random order, as in dudect. See docs/robustness.md.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use enigmagent_core::identity::{Pass, TokenDigest, TokenTable};
use enigmagent_core::model::{Peer, RequestContext};

const SAMPLES: usize = 2_000_000;
/// Each round has a new table of this many agents, and tries one guess for each.
const AGENTS: usize = 100;
/// Beyond this, chance is no explanation.
const THRESHOLD: f64 = 4.5;

type Text = [u8; 68];
/// Given an agent's token, makes the pass that the daemon has, and the guess.
type Guess = fn(Text) -> (Pass, Text);

fn main() -> ExitCode {
    let guesses: [(&str, Guess); 5] = [
        ("Other random tokens", |right| (pass(&right), token())),
        ("All but the last character right", |right| (pass(&right), spoilt(right, 67))),
        ("All but the first digit right", |right| (pass(&right), spoilt(right, 4))),
        ("A digest with all but its last digit right", |right| (almost(pass(&right)), right)),
        ("A pinned token, from another user", |right| {
            (Pass { uid: Some(1), ..pass(&right) }, right)
        }),
    ];
    println!("| Against random tokens | Largest t | Difference, ns | Leaks |\n|---|--:|--:|---|");
    let leaks = guesses.map(|(name, guess)| report(name, measure(guess, |_| ())));

    // The same check, after a comparison that ends at the first wrong byte.
    const START: &[u8; 12] = b"eag_01234567";
    let leaky = |token: &Text| {
        black_box(token.iter().zip(START).all(|(given, right)| black_box(given) == right));
    };
    let begun_well = |right| {
        let mut guess = token();
        guess[..START.len()].copy_from_slice(START);
        (pass(&right), guess)
    };
    let is_sensitive =
        report("Control: an early exit, eight digits right", measure(begun_well, leaky));
    ExitCode::from(u8::from(leaks.contains(&true) || !is_sensitive))
}

fn token() -> Text {
    let mut token = [0; 68];
    token.fill_with(|| b"0123456789abcdef"[fastrand::usize(..16)]);
    token[..4].copy_from_slice(b"eag_");
    token
}

fn spoilt<T: AsMut<[u8]>>(mut hex: T, at: usize) -> T {
    let digit = &mut hex.as_mut()[at];
    *digit = if *digit == b'0' { b'1' } else { b'0' };
    hex
}

fn pass(token: &Text) -> Pass {
    Pass { digest: TokenDigest::of(token), expires: None, uid: None, metrics: false }
}

fn almost(pass: Pass) -> Pass {
    let hex = spoilt(serde_json::to_vec(&pass.digest).expect("a digest is plain data"), 64);
    Pass { digest: serde_json::from_slice(&hex).expect("it is still a digest"), ..pass }
}

/// Nanoseconds, and class 0 for a guess or 1 for a random token. No input is used twice: the time
/// does depend a little on where a digest lies in the table, and that must average out.
fn measure(guess: Guess, first: impl Fn(&Text)) -> Vec<(f64, usize)> {
    let context = RequestContext::new(Peer::Socket { uid: 2, pid: None });
    let mut samples = Vec::with_capacity(SAMPLES);
    while samples.len() < SAMPLES {
        let (passes, guesses): (Vec<_>, Vec<_>) = (0..AGENTS).map(|_| guess(token())).unzip();
        let tokens = TokenTable::of_passes(&passes, Arc::default());
        let mut inputs: Vec<_> =
            guesses.iter().flat_map(|guess| [(0, *guess), (1, token())]).collect();
        fastrand::shuffle(&mut inputs);
        for (class, token) in &inputs {
            let start = Instant::now();
            first(token);
            let is_good = black_box(tokens.authenticate(black_box(token), context).is_ok());
            samples.push((start.elapsed().as_nanos() as f64, *class));
            assert!(!is_good);
        }
    }
    samples
}

/// Prints a row, and returns whether the time tells the classes apart.
fn report(name: &str, mut samples: Vec<(f64, usize)>) -> bool {
    // Interruptions make a long tail that would hide a difference, so it is cut at several points.
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    let below = |percent: usize| {
        let cut = samples[SAMPLES * percent / 100].0;
        welch(&samples[..samples.partition_point(|(time, _)| *time <= cut)])
    };
    let results = [50, 75, 90, 99].map(below);
    let (t, difference) =
        results.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are four");
    let leaks = t > THRESHOLD;
    println!("| {name} | {t:.1} | {difference:.2} | {} |", if leaks { "yes" } else { "no" });
    leaks
}

/// The absolute t statistic, and the difference of the means.
fn welch(samples: &[(f64, usize)]) -> (f64, f64) {
    let [(first, first_error), (second, second_error)] = [0, 1].map(|wanted| {
        let times = || samples.iter().filter(|(_, class)| *class == wanted).map(|(time, _)| time);
        let count = times().count() as f64;
        let mean = times().sum::<f64>() / count;
        (mean, times().map(|time| (time - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
    });
    ((first - second).abs() / (first_error + second_error).sqrt(), first - second)
}
