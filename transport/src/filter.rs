//! Include and exclude lists, as users type them: `a,b`, or `^a,b`.

use std::str::FromStr;

/// Which of some named things may be used. The default admits all.
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}{}", if *excludes { "^" } else { "" }, entries.join(","))]
pub struct Filter {
    excludes: bool,
    entries: Vec<String>,
}

impl Filter {
    /// Whether the list is empty.
    pub fn admits_all(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether it names what to use, as opposed to what to leave.
    pub fn includes(&self) -> bool {
        !self.excludes && !self.admits_all()
    }

    /// Where a thing stands in the order of preference, unless it is left out. `is_named_by` says
    /// whether an entry means it.
    pub fn place(&self, is_named_by: impl FnMut(&str) -> bool) -> Option<usize> {
        let named = self.entries.iter().map(String::as_str).position(is_named_by);
        if self.includes() { named } else { named.is_none().then_some(0) }
    }
}

impl FromStr for Filter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (excludes, list) = text.strip_prefix('^').map_or((false, text), |list| (true, list));
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let entries: Vec<_> = entries.map(str::to_owned).collect();
        if entries.iter().any(|entry| entry.contains('^')) {
            return Err("one ^ at the start makes the whole list an exclude list");
        }
        if entries.is_empty() && !text.is_empty() {
            return Err("the list is empty");
        }
        Ok(Self { excludes, entries })
    }
}
