//! Values that every kind of file has use for.

use ron::value::RawValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::error::cause;
use super::{options, pretty};

/// That of a kind of file that has only one. Another is refused as soon as it is read, ahead of its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version;

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(1)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        version_up_to::<1, D>(deserializer).map(|_| Self)
    }
}

/// Reads a version from 1 to `LATEST`.
pub(crate) fn version_up_to<'de, const LATEST: u64, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<u64, D::Error> {
    let version = u64::deserialize(deserializer)?;
    if (1..=LATEST).contains(&version) {
        return Ok(version);
    }
    let known = if LATEST == 1 { "1".to_owned() } else { format!("1 to {LATEST}") };
    Err(de::Error::custom(format!("this is version {version}; only {known} can be read")))
}

/// A value that is written on one line, and that remembers where it was read, so that mistakes
/// found after parsing still have a [line](super::Source::error).
#[derive(Clone, Debug)]
pub struct Located<T> {
    /// What was read.
    pub value: T,
    /// Of its first byte in the [`Source`](super::Source).
    pub(super) address: usize,
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, address: 0 }
    }
}

impl<T: Serialize> Serialize for Located<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let line = options().to_string_pretty(&self.value, pretty(0));
        let line = line.map_err(ser::Error::custom)?;
        RawValue::from_ron(&line).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = <&RawValue>::deserialize(deserializer)?.trim().get_ron();
        // Unknown names keep their kind of error, by which their letter case is put right.
        let value = options().from_str(source).map_err(|error| match error.code {
            ron::Error::NoSuchStructField { expected, found, .. } => {
                de::Error::unknown_field(&found, expected)
            }
            ron::Error::NoSuchEnumVariant { expected, found, .. } => {
                de::Error::unknown_variant(&found, expected)
            }
            other => de::Error::custom(cause(&other)),
        })?;
        Ok(Self { value, address: source.as_ptr().addr() })
    }
}
