//! Numbers of bytes, as people type them.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

const EXPECTED: &str = "a size such as 65536, 64K or 64KiB";

/// A number of bytes: `65536`, `64K` or `64KiB`, in any letter case. Every unit is a power of 1,024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

/// Text that is no [`Size`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SizeError(String);

fn too_large(size: impl Display) -> SizeError {
    SizeError(format!("the size {size} is too large"))
}

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        match parse_size::Config::new().with_binary().parse_size(text.trim()) {
            Ok(bytes) => usize::try_from(bytes).map(Self).map_err(|_| too_large(text)),
            Err(parse_size::Error::PosOverflow) => Err(too_large(text)),
            Err(_) => Err(SizeError(format!("expected {EXPECTED}, not {text:?}"))),
        }
    }
}

/// In the largest unit that is exact: `1000`, `64KiB`.
impl Display for Size {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["", "KiB", "MiB", "GiB", "TiB"];
        let unit = if self.0 == 0 { 0 } else { self.0.trailing_zeros() as usize / 10 };
        let unit = unit.min(UNITS.len() - 1);
        f.pad(&format!("{}{}", self.0 >> (10 * unit), UNITS[unit]))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrText)
    }
}

struct NumberOrText;

impl de::Visitor<'_> for NumberOrText {
    type Value = Size;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<Size, E> {
        usize::try_from(bytes).map(Size).map_err(|_| E::custom(too_large(bytes)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
        text.parse().map_err(E::custom)
    }
}
