//! Rewrites what people type into what the RON parser takes. Every token stays on its line.

use std::iter;

/// What a word stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It is followed by a colon.
    Field,
    /// A variant or a keyword.
    Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Word,
    Number,
    Comment,
    Space,
    /// A string or a mark.
    Other,
}

const KEYWORDS: [&str; 4] = ["true", "false", "None", "Some"];

/// Quotes the numbers that have units, and gives RON's own words their letter case.
pub(super) fn plain_ron(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for (kind, token, rest) in tokens(text) {
        match kind {
            Kind::Number if has_unit(token) => out.extend(["\"", token, "\""]),
            Kind::Word => match KEYWORDS.iter().find(|word| word.eq_ignore_ascii_case(token)) {
                Some(word) if role_before(rest) == Role::Value => out.push_str(word),
                _ => out.push_str(token),
            },
            _ => out.push_str(token),
        }
    }
    out
}

/// Gives `word` its letter case wherever it has this `role`.
pub(super) fn respell(text: &str, role: Role, word: &str) -> String {
    let spell = |(kind, token, rest)| {
        let matches = kind == Kind::Word && word.eq_ignore_ascii_case(token);
        if matches && role_before(rest) == role { word } else { token }
    };
    tokens(text).map(spell).collect()
}

/// Whether there is nothing but spaces and comments.
pub(super) fn is_blank(text: &str) -> bool {
    tokens(text).all(|(kind, ..)| matches!(kind, Kind::Space | Kind::Comment))
}

fn role_before(rest: &str) -> Role {
    match tokens(rest).find(|(kind, ..)| !matches!(kind, Kind::Space | Kind::Comment)) {
        Some((_, ":", _)) => Role::Field,
        _ => Role::Value,
    }
}

/// `64K`, `1.5 us` and `8GB/s` have one; `1e9`, `0xff` and `5u8` do not.
fn has_unit(number: &str) -> bool {
    let unit = number.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '_');
    let is_other_notation = number.starts_with("0x") || unit.eq_ignore_ascii_case("e");
    !unit.is_empty() && unit.chars().all(is_in_unit) && !is_other_notation
}

fn is_in_unit(c: char) -> bool {
    c.is_alphabetic() || c == ' ' || c == '/'
}

/// The length of a number with its unit. A word after a space is its unit only if the value ends
/// there, so that a missing comma is still reported as one.
fn number(text: &str) -> usize {
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '.' || c == '_');
    let word = rest.trim_start_matches(' ');
    let after = word.trim_start_matches(char::is_alphabetic);
    let is_unit = after.len() < word.len()
        && (after.starts_with("/s") || after.trim_start().starts_with([',', ')']));
    let rest = if is_unit { after } else { rest };
    text.len() - rest.strip_prefix("/s").unwrap_or(rest).len()
}

/// Each token, with the text that follows it. A string or comment that is not closed takes the rest.
fn tokens(mut text: &str) -> impl Iterator<Item = (Kind, &str, &str)> {
    iter::from_fn(move || {
        let first = text.chars().next()?;
        let span = |within: fn(char) -> bool| text.find(|c| !within(c)).unwrap_or(text.len());
        let (kind, length) = match first {
            '/' if text.starts_with("//") => (Kind::Comment, span(|c| c != '\n')),
            '/' if text.starts_with("/*") => (Kind::Comment, block_comment(text)),
            '"' => (Kind::Other, string(text)),
            'r' if text[1..].trim_start_matches('#').starts_with('"') => {
                (Kind::Other, raw_string(text))
            }
            '0'..='9' => (Kind::Number, number(text)),
            c if c.is_alphabetic() => (Kind::Word, span(|c| c.is_alphanumeric() || c == '_')),
            c if c.is_whitespace() => (Kind::Space, span(char::is_whitespace)),
            c => (Kind::Other, c.len_utf8()),
        };
        let token;
        (token, text) = text.split_at(length);
        Some((kind, token, text))
    })
}

/// Block comments nest.
fn block_comment(text: &str) -> usize {
    let (mut depth, mut at) = (1_usize, 2);
    while depth > 0 && at < text.len() {
        (depth, at) = match &text.as_bytes()[at..] {
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    at
}

fn string(text: &str) -> usize {
    let mut at = 1;
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    text.len()
}

fn raw_string(text: &str) -> usize {
    let quote = text.find('"').expect("a raw string opens with a quote");
    let close = format!("\"{}", &text[1..quote]);
    text[quote + 1..].find(&close).map_or(text.len(), |at| quote + 1 + at + close.len())
}
