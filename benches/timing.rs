//! Whether the time of the bearer check tells anything about a token: Welch's t-test between two
//! classes of input in random order, as in dudect. See docs/robustness.md.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use enigmagent::identity::{Pass, Roster, Token, TokenDigest};
use enigmagent::model::{Peer, Visit};

const SAMPLES: usize = 2_000_000;
const BATCH: usize = 10_000;
/// As many of each class, so that caches treat both alike.
const POOL: usize = 256;
/// Beyond this, chance is no explanation.
const THRESHOLD: f64 = 4.5;

type Text = [u8; 68];

fn main() -> ExitCode {
    let pool = || -> Vec<Text> { (0..POOL).map(|_| token()).collect() };
    let (good, pinned, almost_hashed) = (pool(), pool(), pool());
    let passes: Vec<Pass> = (good.iter().map(|token| pass(TokenDigest::of(token), None)))
        .chain(pinned.iter().map(|token| pass(TokenDigest::of(token), Some(1))))
        .chain(almost_hashed.iter().map(|token| pass(almost(TokenDigest::of(token)), None)))
        .collect();
    let roster = Roster::of_passes(&passes, Arc::default());
    let visit = Visit::new(Peer::Socket { uid: 2, pid: None });
    let check = |token: &Text| roster.authenticate(token, visit).is_ok();
    assert!(good.iter().all(check));

    let wrong_at = |at: usize| -> Vec<Text> {
        let spoil = |mut token: Text| {
            token[at] = if token[at] == b'0' { b'1' } else { b'0' };
            token
        };
        good.iter().copied().map(spoil).collect()
    };
    println!("| Against random tokens | Largest t | Difference, ns | Leaks |\n|---|--:|--:|---|");
    let leaks = [
        compare("All but the last character right", &wrong_at(67), &pool(), check),
        compare("All but the first digit right", &wrong_at(4), &pool(), check),
        compare("A digest with all but its last byte right", &almost_hashed, &pool(), check),
        compare("A pinned token, from another user", &pinned, &pool(), check),
    ];

    // The same check, after a comparison that ends at the first wrong byte.
    let leaky = |token: &Text| {
        black_box(token.iter().zip(&good[0]).all(|(given, right)| black_box(given) == right));
        check(token)
    };
    let mut begun_well = pool();
    begun_well.iter_mut().for_each(|token| token[..12].copy_from_slice(&good[0][..12]));
    let is_sensitive =
        compare("Control: an early exit, with eight digits right", &begun_well, &pool(), leaky);
    ExitCode::from(u8::from(leaks.contains(&true) || !is_sensitive))
}

fn token() -> Text {
    Token::for_agent().as_str().as_bytes().try_into().expect("every token has this length")
}

fn pass(digest: TokenDigest, uid: Option<u32>) -> Pass {
    Pass { digest, expires: None, uid, metrics: false }
}

fn almost(digest: TokenDigest) -> TokenDigest {
    let mut hex: Vec<u8> = serde_json::to_vec(&digest).expect("a digest is plain data");
    hex[64] = if hex[64] == b'0' { b'1' } else { b'0' };
    serde_json::from_slice(&hex).expect("it is still a digest")
}

/// Prints a row, and returns whether the time tells the classes apart.
fn compare(name: &str, first: &[Text], second: &[Text], check: impl Fn(&Text) -> bool) -> bool {
    let mut samples = Vec::with_capacity(SAMPLES);
    while samples.len() < SAMPLES {
        // Copied beforehand, so that where an input lies says nothing of its class.
        let draw = |class: usize| (class, [first, second][class][fastrand::usize(..POOL)]);
        let batch: Vec<_> = (0..BATCH).map(|_| draw(fastrand::usize(..2))).collect();
        for (class, token) in &batch {
            let start = Instant::now();
            let is_good = black_box(check(black_box(token)));
            samples.push((start.elapsed().as_nanos() as f64, *class));
            assert!(!is_good);
        }
    }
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
