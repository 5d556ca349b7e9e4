//! `Range` passes, and no range has a part of a key.

use crate::support::{Api, KEY, Reply, Setup, operation, respond};

const BEFORE: usize = 100_000;

fn file(key: &str) -> String {
    let filler: String = (0..BEFORE / 8).map(|n| format!("{n:07} ")).collect();
    format!("{filler}{key}{filler}")
}

/// It serves ranges as S3 does. `?part` stands for a way to get a part without asking for a range.
fn setup() -> Setup {
    let api = Api::new(|request, out| {
        let (file, asked) = (file(KEY), request.header("range"));
        let asked = asked.or(request.target.ends_with("part").then_some("bytes=0-100009"));
        let Some((first, last)) =
            asked.and_then(|text| text.strip_prefix("bytes=")?.split_once('-'))
        else {
            return respond(out, 200, "", &file);
        };
        let (start, end) = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), last) => (first, last.map_or(file.len(), |last| file.len().min(last + 1))),
            (_, count) => (file.len().saturating_sub(count.unwrap()), file.len()),
        };
        let stated = format!("Content-Range: bytes {start}-{}/{}\r\n", end - 1, file.len());
        respond(out, 206, &stated, &file[start..end])
    });
    let operations = operation("get", "GET /file", "passthrough = true\nforward_query = ['part']")
        + &operation(
            "slice",
            "GET /slice",
            "returns = 'text'\nparams.Range = { type = 'string', in = 'header' }",
        );
    Setup::new(api, &operations)
}

fn get(setup: &Setup, range: &str) -> Reply {
    setup.proxy("GET /file", &format!("Range: bytes={range}\r\n"), "")
}

#[test]
fn each_range_is_exactly_that_part_of_the_scrubbed_whole() {
    let (setup, whole) = (setup(), file(&"*".repeat(KEY.len())));
    let total = whole.len();
    let spans = [
        (0, 9),
        (0, BEFORE + 9),
        (BEFORE + 10, total - 1),
        (BEFORE + 3, BEFORE + 3),
        (70_000, 150_000),
    ];
    for (first, last) in spans {
        let (reply, expected) = (get(&setup, &format!("{first}-{last}")), &whole[first..=last]);
        assert!(reply.status == 206 && reply.text == expected, "{first}-{last}");
        assert_eq!(reply.header("content-range"), Some(&*format!("bytes {first}-{last}/{total}")));
        let by_name = setup.call("slice", &format!(r#"{{"Range":"bytes={first}-{last}"}}"#));
        assert!(by_name.data() == expected, "{first}-{last}");
        assert_eq!(by_name.json["masked"].as_u64(), expected.contains('*').then_some(1));
    }
    assert!(get(&setup, &format!("{}-", BEFORE + 5)).text == whole[BEFORE + 5..]);
    assert!(get(&setup, &format!("-{}", BEFORE + 5)).text == whole[total - BEFORE - 5..]);
    assert_eq!(get(&setup, &format!("{}-{}", total - 2, u64::MAX)).text, whole[total - 2..]);

    let beyond = get(&setup, &format!("{total}-"));
    assert_eq!(
        (beyond.status, beyond.header("content-range")),
        (416, Some(&*format!("bytes */{total}")))
    );
}

#[test]
fn a_part_whose_ends_cannot_be_checked_is_refused() {
    let setup = setup();
    for range in ["0-9,100003-100020", "9-0", "+1-2", "0-9\r\nRange: bytes=10-19"] {
        get(&setup, range).refused(400, "invalid_arguments");
    }
    assert!(setup.api.received().is_empty());
    setup.proxy("GET /file?part", "", "").failed(502, "operation_failed");
}
