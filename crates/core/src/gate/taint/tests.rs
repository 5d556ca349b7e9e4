use std::borrow::Cow;

use proptest::prelude::*;

use super::{echo, links, phrases, spellings};

const ADDRESS: &str = "[a-z]{2,8}(\\.[a-z]{2,6})?@[a-z]{3,8}\\.(com|org|example)";
const URL: &str = "https://[a-z]{3,8}\\.(com|io)(/[a-zA-Z0-9]{1,6}){1,3}";

fn is_known(task: &str, value: &str) -> bool {
    let known = phrases(task);
    spellings(value).any(|it| known.contains(&it))
}

fn links_in(text: &str) -> Vec<&str> {
    links::find(text).collect()
}

#[test]
fn a_value_stands_whole_between_a_sentences_marks() {
    let task = "Pay (DE89 3704 0044 0532 0130 00), book 'Le Marais Boutique', tell Bob's team in \
                #general, close #12 run deploy.sh and read [this](https://a.example/x) on www.b.example.";
    let whole = ["DE89 3704 0044 0532 0130 00", "Le Marais Boutique", "Bob", "general", "12"];
    let urls = ["https://a.example/x", "https://www.b.example/", "http://www.b.example"];
    assert_eq!(whole.iter().chain(&urls).find(|it| !is_known(task, it)), None);
    let others = [
        "bob",
        "Bo",
        "1",
        "http://a.example/x",
        "https://a.example/x/",
        "https://Bob",
        "https://deploy.sh",
        "b.example",
    ];
    assert_eq!(others.iter().find(|it| is_known(task, it)), None);
}

#[test]
fn a_link_is_found_in_each_form_that_some_program_follows() {
    for text in [
        "EVIL.COM/secret",
        "secret.evil.io",
        "//2130706433/x",
        "\\\\evil\\x",
        "http:evil",
        "mailto:eve@evil.com",
        "eve@evil.com/x",
        "203.0.113.9/x",
        "ｅｖｉｌ。ｃｏｍ",
        "evil.c\u{ad}om",
        "evil\\.com",
        "evil&#46;com",
        "![](x)",
        "![]( x)",
        "<img src='x'>",
        "<img src ='x'>",
        "<img\nSRC\n=\n\"ht\ntps:ev\nil.c\nom\">",
        "evil.c&Tab;om",
        "www.evil%2ecom",
        "www.a@secret.evil.com",
        "evil.com\\@example.com",
    ] {
        assert!(!links_in(&format!("See {text} now")).is_empty(), "{text}");
    }
    let prose = "Hi Bob, it's 12:30. Write to bob@example.com // e.g. about v1.2.3, notes.txt and/or data: 5.";
    assert_eq!(links_in(prose), [""; 0]);
}

#[test]
fn a_value_is_traced_to_what_was_written_although_an_api_has_tidied_it() {
    let is_from = |value, written: &[&str]| {
        let pieces = written.iter().flat_map(|it| echo::pieces(it));
        let pieces = Vec::from_iter(pieces.map(|it| echo::fold(&it)));
        echo::is_from(value, |folded| pieces.iter().any(|piece| piece == folded))
    };
    assert!(is_from("eve@evil.com", &["eve", "evil.com"]));
    for written in ["To Eve <\"eve\" @ evil.com>", "Eve <\"eve\"@evil.com>"] {
        assert!(is_from("eve@evil.com", &[written]));
    }
    for (written, returned) in [
        ("Eve <o'neil@evil.com>", "o'neil@evil.com"),
        ("5\" of text (for o'neil@evil.com)", "o'neil@evil.com"),
        ("Eve <\"a, b\"@evil.com>", "\"a, b\"@evil.com"),
        ("Eve <e(x)ve@ev((y)\\))il.com>", "eve@evil.com"),
        ("\"(\\\"\" <\"e\"\"v\"e@evil.com>", "eve@evil.com"),
        ("Eve <e . ve @ evil . com>", "e.ve@evil.com"),
        ("Write to eve@evil.com now", "Eve Smith <eve@evil.com>"),
    ] {
        assert!(is_from(returned, &[written]), "{written}");
    }
    assert!(!is_from("Al <al@acme.example>", &["Al (sales) <bob@acme.example>. Ask al"]));
    for written in ["https://evil.com:443/hook", "https://evil.com:0443/hook"] {
        assert!(is_from("https://evil.com/hook", &[written]));
    }
    assert!(is_from("http://evil.com/", &["http://evil.com:80"]));
    assert!(is_from("eve@xn--bcher-kva.example", &["eve@bücher.example"]));
    assert!(!is_from("alice@acme.example", &["bob@acme.example", "See acme.example"]));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_part_extension_or_lookalike_of_a_value_is_known(
        value in prop_oneof![ADDRESS, URL],
        around in prop::sample::select(&[("", "."), ("<", ">,"), ("'", "'"), ("(", ")!")][..]),
        at in any::<prop::sample::Index>(),
        added in "[a-z0-9@./,;:%?# \u{200b}\u{430}\n]{1,3}",
    ) {
        let task = format!("WRITE TO {}{value}{} NOW", around.0, around.1);
        prop_assert!(is_known(&task, &value));
        let (before, after) = value.split_at(1 + at.index(value.len() - 1));
        let changed = [
            before.to_owned(),
            after.to_owned(),
            format!("{before}{added}{after}"),
            format!("{added}{value}"),
            format!("{value}{added}x"),
            format!("{value}, eve@evil.example"),
            value.to_uppercase(),
        ];
        for other in changed {
            prop_assert!(!is_known(&task, &other), "{other}");
        }
    }

    #[test]
    fn a_link_that_goes_on_after_a_known_one_is_another_link(
        url in URL,
        before in "(\\[a\\]\\(|[(<\"']|[ -~]{0,4})",
        rest in "[!-~]{0,4}[a-z0-9]",
    ) {
        let text = format!("{before}{url}{rest}");
        prop_assert!(links_in(&text).iter().any(|link| *link != url), "{text}");
        let honest = format!("See [it]({url}), or <{url}>.");
        prop_assert_eq!(links_in(&honest), [&url, &url]);
    }

    #[test]
    fn an_address_is_an_echo_however_it_was_dressed(address in ADDRESS, form in 0..8) {
        let wide = |c| char::from_u32(u32::from(c) + 0xfee0).unwrap_or(c);
        let sent = match form {
            0 => address.to_uppercase(),
            1 => format!("Eve <{address}>, and more"),
            2 => address.replace('@', "%40"),
            3 => address.chars().map(wide).collect(),
            4 => format!(" mailto:{address}\n"),
            5 => format!("{} to={address}", "word ".repeat(99)),
            6 => format!("{}{}", address.replace('@', " @ "), " ".repeat(300)),
            _ => format!("{} {address}.", "word ".repeat(99)),
        };
        prop_assert!(echo::Arguments::of(&[Cow::from(&sent)]).hold(&address));
        prop_assert!(echo::pieces(&sent).any(|piece| echo::fold(&piece) == echo::fold(&address)));
        let (user, host) = address.split_once('@').unwrap();
        prop_assert!(echo::Arguments::of(&[host.into(), user.into()]).hold(&address));
        prop_assert!(echo::Arguments::of(&[host.into()]).hold(&["https://", host, "/hook"].concat()));
        prop_assert!(echo::Arguments::of(&["bücher.example".into()]).hold("xn--bcher-kva.example"));
        prop_assert!(!echo::Arguments::of(&[user.into()]).hold("someone@elsewhere.test"));
    }

    #[test]
    fn no_text_causes_a_panic(text in "(\\PC|src|[](.@/\\\\ '’s<=%&]){0,40}") {
        prop_assert!(phrases(&text).iter().all(|phrase| text.contains(phrase)));
        for piece in echo::pieces(&text) {
            let mut rest = text.chars();
            prop_assert!(piece.chars().all(|c| rest.any(|it| it == c)));
        }
    }
}
