//! Times and rates, as people type them in machine files and flags.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

const TIME_UNITS: &[(&str, f64)] =
    &[("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ns", 1e-9)];

const PREFIXES: &[(&str, f64)] = &[
    ("", 1.0),
    ("k", 1e3),
    ("m", 1e6),
    ("g", 1e9),
    ("t", 1e12),
    ("ki", (1u64 << 10) as f64),
    ("mi", (1u64 << 20) as f64),
    ("gi", (1u64 << 30) as f64),
    ("ti", (1u64 << 40) as f64),
];

/// Keeps every sum of times finite.
const MAX_SECONDS: f64 = 86_400.0;

/// Text that is no time or no rate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    /// It is no time.
    #[error("{0:?} is not a time from 0 to a day with its unit, such as 1.5us (ns, us, ms or s)")]
    Time(String),
    /// It is no rate.
    #[error("{0:?} is not a rate of at least 1B/s, such as 12.5GB/s, 8GiB/s, 100Gbit/s or inf")]
    Rate(String),
    /// Its unit is commonly bits, but would be bytes in any other letter case.
    #[error("{0:?} may mean bits or bytes; write bit/s or B/s")]
    BitsOrBytes(String),
}

/// The number at the start of `text`, and the unit after it.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '/');
    Some((number.trim_end().parse().ok()?, &text[number.len()..]))
}

fn factor(units: &[(&str, f64)], unit: &str) -> Option<f64> {
    units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|&(_, factor)| factor)
}

/// Without the noise that scaling leaves in the last digits.
fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

/// A length of time, such as `1.5us`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub(super) f64);

impl Time {
    /// The time in seconds.
    pub fn seconds(self) -> f64 {
        self.0
    }
}

impl FromStr for Time {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let seconds = split(text).and_then(|(number, unit)| match unit {
            "" if number == 0.0 => Some(0.0),
            _ => Some(number * factor(TIME_UNITS, unit)?),
        });
        let seconds = seconds.filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
        seconds.map(|seconds| Self(seconds.abs())).ok_or_else(|| UnitError::Time(text.to_owned()))
    }
}

impl TryFrom<String> for Time {
    type Error = UnitError;

    fn try_from(text: String) -> Result<Self, UnitError> {
        text.parse()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = TIME_UNITS.iter().find(|&&(_, factor)| self.0 >= factor);
        let (name, factor) = unit.copied().unwrap_or(("ns", 1e-9));
        write!(f, "{}{name}", rounded(self.0 / factor))
    }
}

/// Bytes per second, such as `12.5GB/s`, `100Gbit/s` or `inf`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate(pub(super) f64);

impl Rate {
    /// The seconds that `bytes` take.
    pub(super) fn time_of(self, bytes: f64) -> f64 {
        bytes / self.0
    }
}

impl FromStr for Rate {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text.trim().eq_ignore_ascii_case("inf") {
            return Ok(Self(f64::INFINITY));
        }
        let bad = || UnitError::Rate(text.to_owned());
        let (number, unit) = split(text).ok_or_else(bad)?;
        if unit.ends_with("b/s") && unit.starts_with(char::is_uppercase) {
            return Err(UnitError::BitsOrBytes(text.to_owned()));
        }
        let unit = unit.to_ascii_lowercase();
        let (prefix, bytes) = match unit.strip_suffix("bit/s") {
            Some(prefix) => (prefix, number / 8.0),
            None => (unit.strip_suffix("b/s").ok_or_else(bad)?, number),
        };
        let rate = bytes * factor(PREFIXES, prefix).ok_or_else(bad)?;
        if rate >= 1.0 { Ok(Self(rate)) } else { Err(bad()) }
    }
}

impl TryFrom<String> for Rate {
    type Error = UnitError;

    fn try_from(text: String) -> Result<Self, UnitError> {
        text.parse()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_infinite() {
            return f.write_str("inf");
        }
        let unit = [("G", 1e9), ("M", 1e6), ("k", 1e3)].into_iter().find(|unit| self.0 >= unit.1);
        let (prefix, factor) = unit.unwrap_or(("", 1.0));
        write!(f, "{}{prefix}B/s", rounded(self.0 / factor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_need_a_unit_and_stay_in_range() {
        for (text, shown) in [("1.5us", "1.5us"), (" 2e3 NS", "2us"), ("3µs", "3us"), ("0", "0ns")]
        {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), shown);
        }
        for text in ["", "5", "-1us", "1e9s", "nan", "infs", "1 parsec"] {
            assert_eq!(text.parse::<Time>(), Err(UnitError::Time(text.to_owned())));
        }
    }

    #[test]
    fn rates_tell_bits_from_bytes() {
        for (text, rate) in [("100Gbit/s", 12.5e9), ("12.5 gb/s", 12.5e9), ("2KiB/s", 2048.0)] {
            assert_eq!(text.parse(), Ok(Rate(rate)));
        }
        assert_eq!("INF".parse(), Ok(Rate(f64::INFINITY)));
        assert!(matches!("100Gb/s".parse::<Rate>(), Err(UnitError::BitsOrBytes(_))));
        for text in ["", "10", "0GB/s", "-1GB/s", "1XB/s"] {
            assert_eq!(text.parse::<Rate>(), Err(UnitError::Rate(text.to_owned())));
        }
    }
}
