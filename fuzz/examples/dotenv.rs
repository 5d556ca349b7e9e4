//! Line ends change nothing, an error quotes no value, and any value can be written and read back.
#![no_main]

use enigmagent::cli::parse_dotenv;

const MARK: &str = "s3cr/et";

fn read(text: &str) -> Result<Vec<(String, String)>, String> {
    let found = parse_dotenv(text).map_err(|mistake| mistake.to_string())?;
    Ok(found.into_iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let result = read(text);
    assert!(text.contains('\r') || result == read(&text.replace('\n', "\r\n")));
    assert!(result.is_ok() || !result.unwrap_err().contains(MARK));

    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("\r", "\\r")];
    let quoted = escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    let expected = [("A", text), ("B", "b")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(read(&format!("A=\"{quoted}\"\nB=b")), Ok(expected.into()));
});
