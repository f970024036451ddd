//! What every kind of file forgives and refuses, and the schedule file of version 1.

use rondel_schedule::dump::read_ron;
use rondel_schedule::file::{self, FileError, Located, Size, Version};
use rondel_schedule::{Operands, Placement, compile, verify};
use serde::Deserialize;

const VERSION_1: &str = include_str!("../schedules/version1.ron");

#[test]
fn a_schedule_file_of_version_1_is_read_and_proved() {
    let file = read_ron(VERSION_1).unwrap();
    assert_eq!((&*file.algorithm, file.needs_commutative), ("sample", true));
    let plans = file.schedules.iter().map(|it| compile(it, Placement::Apart).unwrap());
    verify(&plans.collect::<Vec<_>>(), Operands::AnyOrder).unwrap();
}

#[test]
fn letter_case_changes_nothing_in_a_schedule_file() {
    let clean = read_ron(VERSION_1).unwrap();
    let upper = VERSION_1.to_uppercase().replace("SAMPLE", "sample");
    let mixed = VERSION_1.replacen("Send(peer", "sEND(Peer", 2).replacen("Recv", "recv", 1);
    for text in [upper, VERSION_1.to_lowercase(), mixed] {
        assert_eq!(read_ron(&text).as_ref(), Ok(&clean), "{text}");
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    version: Version,
    name: Located<String>,
    size: Option<Size>,
    #[serde(default)]
    rate: f64,
}

fn sample(fields: &str) -> Result<Sample, FileError> {
    file::parse("a.ron", &format!("(\nversion: 1,\n{fields})")).map(|(sample, _)| sample)
}

#[test]
fn a_size_is_a_number_or_has_a_unit_in_quotes_or_not() {
    for text in
        ["65536", "65_536", "0x10000", "64K", "64k", "64KiB", "64 KiB", "\"64 kib\"", "some(64K)"]
    {
        let read = sample(&format!("name: \"\", size: {text}, rate: 1e-3")).unwrap();
        assert_eq!((read.version, read.size, read.rate), (Version, Some(Size(65536)), 1e-3));
    }
    for (text, cause) in [("64Q", "64KiB"), ("-1", "64KiB"), ("99999999999G", "too large")] {
        let error = sample(&format!("name: \"\",\nsize: {text}")).unwrap_err().to_string();
        assert!(error.starts_with("a.ron: line 4: ") && error.contains(cause), "{error}");
    }
    for bytes in [0, 1000, 1024, 1536, 3 << 20, usize::MAX] {
        assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
    }
}

#[test]
fn strings_and_comments_are_never_respelled() {
    for (written, name) in
        [(r#""NAME: \" 4K TRUE""#, "NAME: \" 4K TRUE"), ("r#\"\" 4K\"#", "\" 4K")]
    {
        let read = sample(&format!("/* \" /* ∘ */ */ // \"\nNAME: {written}, Size: 1K")).unwrap();
        assert_eq!((&*read.name.value, read.size), (name, Some(Size(1024))));
    }
}

#[test]
fn a_slip_of_syntax_says_what_to_change() {
    for (text, line, cause) in [
        ("", 1, "the file is empty"),
        ("\u{feff} // later\n", 1, "only comments"),
        ("(version: 1,\n", 2, "ends before"),
        ("(version: 1,\nname: bare)", 2, "in double quotes"),
        ("(version: 1,\nsize: 8 name: \"\")", 2, "comma"),
    ] {
        let error = file::parse::<Sample>("a.ron", text).unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_field_in_two_letter_cases_is_a_duplicate() {
    let error = sample("name: \"a\",\nNAME: \"b\"").unwrap_err();
    assert!(error.line == 4 && error.cause.contains("duplicate"), "{error}");
}

#[test]
fn a_mistake_found_after_parsing_has_its_line() {
    let text = "\u{feff}( // odd\r\nVersion: 1, size: 1K,\r\nname: // here\r\n\"Odd\")";
    let (read, source) = file::parse::<Sample>("a.ron", text).unwrap();
    let error = source.error(&read.name, "no\x1b[2J");
    assert_eq!(error.to_string(), "a.ron: line 4: no [2J");
}

#[test]
fn an_endless_file_or_one_that_is_not_text_is_refused() {
    let endless = file::read_text(std::io::repeat(b' ')).unwrap_err().to_string();
    assert!(endless.contains("32 MiB"), "{endless}");
    let binary = file::read_text(&b"(\n\n\xff"[..]).unwrap_err().to_string();
    assert_eq!(binary, "line 3: the text is not UTF-8");
}
