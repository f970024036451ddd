//! What the schedule, rules and machine files share: RON that people write by hand.
//!
//! A byte order mark, CRLF line ends, comments, and the letter case of fields and variants make no
//! difference. `Some(…)` may be left out, and a number with a unit, such as `64K`, needs no quotes:
//! it reads as a string. Every mistake has a line and a cause. The types that are read must
//! `deny_unknown_fields`.

mod error;
mod size;
mod spelling;
mod values;

use std::fmt::Display;
use std::io::{self, Read};
use std::slice;

use ron::Error::{ExpectedDifferentStructName, NoSuchEnumVariant, NoSuchStructField};
use ron::extensions::Extensions;
use ron::ser::PrettyConfig;
use serde::de::DeserializeOwned;

pub use error::FileError;
pub use size::{Size, SizeError};
pub(crate) use values::version_up_to;
pub use values::{Located, Version};

use spelling::Role;

/// The size of the largest file that is read.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// How deeply the values of a file may nest, in the parser's own levels (about two a bracket).
const MAX_NESTING: usize = 32;

pub(crate) fn options() -> ron::Options {
    let options = ron::Options::default().with_default_extension(Extensions::IMPLICIT_SOME);
    options.with_recursion_limit(MAX_NESTING)
}

/// Breaks lines in the outer `levels` of brackets only.
pub(crate) fn pretty(levels: usize) -> PrettyConfig {
    PrettyConfig::new().depth_limit(levels).new_line("\n")
}

fn too_large() -> String {
    format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)
}

/// The text of an open file, of which no more than the limit is read.
pub fn read_text(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, too_large()));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error::line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line}: the text is not UTF-8"))
    })
}

/// Reads the `text` of the file called `name`. The [`Source`] finds the lines of the [`Located`]
/// values in the result.
pub fn parse<T: DeserializeOwned>(name: &str, text: &str) -> Result<(T, Source), FileError> {
    if text.len() > MAX_FILE_BYTES {
        return Err(FileError::new(name, 1, too_large()));
    }
    let mut text = spelling::plain_ron(text.strip_prefix('\u{feff}').unwrap_or(text));
    if spelling::is_blank(&text) {
        return Err(FileError::new(name, 1, "the file is empty, or has only comments"));
    }
    // Serde tells the names of a format only when it refuses one. Each is put right once, all
    // through the file, so the number of attempts is bounded by the format and not by the text.
    let mut respelled = Vec::new();
    loop {
        let error = match options().from_str(&text) {
            Ok(value) => return Ok((value, Source { name: name.to_owned(), text })),
            Err(error) => error,
        };
        let refuse = || Err(FileError::new(name, error.span.end.line, error::cause(&error.code)));
        let (role, expected, found) = match &error.code {
            NoSuchStructField { expected, found, .. } => (Role::Field, *expected, found),
            NoSuchEnumVariant { expected, found, .. } => (Role::Value, *expected, found),
            ExpectedDifferentStructName { expected, found } => {
                (Role::Value, slice::from_ref(expected), found)
            }
            _ => return refuse(),
        };
        match expected.iter().find(|word| word.eq_ignore_ascii_case(found)) {
            Some(&word) if !respelled.contains(&(role, word)) => {
                respelled.push((role, word));
                text = spelling::respell(&text, role, word);
            }
            _ => return refuse(),
        }
    }
}

/// A file that has been parsed, kept to give lines to the mistakes that are found afterwards.
#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// The line of each of many values, in one pass over the file.
    pub fn lines<'a, T: 'a>(&self, values: impl Iterator<Item = &'a Located<T>>) -> Vec<usize> {
        let ends: Vec<_> = self.text.matches('\n').map(|end| end.as_ptr().addr()).collect();
        values.map(|value| 1 + ends.partition_point(|&end| end < value.address)).collect()
    }

    /// A mistake in a value of this file.
    pub fn error<T>(&self, at: &Located<T>, cause: impl Display) -> FileError {
        let offset = at.address.saturating_sub(self.text.as_ptr().addr());
        FileError::new(&self.name, error::line_at(self.text.as_bytes(), offset), cause)
    }
}
