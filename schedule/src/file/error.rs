//! Mistakes in files, and the lines that they are on.

use std::fmt::Display;

/// Causes quote the file, which may hold a token of any length.
const MAX_CAUSE_CHARS: usize = 600;

/// A mistake in a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}{}line {line}: {cause}", if name.is_empty() { "" } else { ": " })]
pub struct FileError {
    /// The file, or nothing if the reader was not told its name.
    pub name: String,
    /// Where the mistake is, from 1.
    pub line: usize,
    /// What is wrong, briefly and on one line.
    pub cause: String,
}

impl FileError {
    /// A mistake on a known line.
    pub fn new(name: &str, line: usize, cause: impl Display) -> Self {
        let mut cause = cause.to_string();
        if let Some((end, _)) = cause.char_indices().nth(MAX_CAUSE_CHARS) {
            cause.replace_range(end.., "…");
        }
        Self { name: name.to_owned(), line, cause: cause.replace(char::is_control, " ") }
    }
}

/// The parser's own words, unless they would leave a person guessing what to change.
pub(super) fn cause(error: &ron::Error) -> String {
    match error {
        ron::Error::Eof => "the file ends before its brackets are closed".to_owned(),
        ron::Error::ExceededRecursionLimit => "values nest too deeply".to_owned(),
        ron::Error::ExpectedString => "expected text in double quotes".to_owned(),
        ron::Error::ExpectedIdentifier => "expected a name, without quotes".to_owned(),
        error => error.to_string(),
    }
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
