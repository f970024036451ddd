//! The type of an array's elements.

use std::fmt;

use pyo3::prelude::*;
use rondel_schedule::{Basic, Datatype};

use crate::error::invalid;

#[derive(Clone, PartialEq)]
pub enum Element {
    Number(Basic),
    Bool,
    /// Any other, such as a struct or a date.
    Record(Box<Record>),
}

#[derive(Clone, PartialEq)]
pub struct Record {
    name: String,
    /// Set if operators work on its packed bytes.
    basic: Option<Basic>,
    /// Its fields, without the gaps between them, which may belong to another view.
    datatype: Datatype,
}

impl Element {
    pub fn signed(bytes: usize) -> Option<Self> {
        Self::among([Basic::I8, Basic::I16, Basic::I32, Basic::I64], bytes)
    }

    pub fn unsigned(bytes: usize) -> Option<Self> {
        Self::among([Basic::U8, Basic::U16, Basic::U32, Basic::U64], bytes)
    }

    pub fn float(bytes: usize) -> Option<Self> {
        Self::among([Basic::F16, Basic::F32, Basic::F64], bytes)
    }

    pub fn complex(bytes: usize) -> Option<Self> {
        Self::among([Basic::ComplexF32, Basic::ComplexF64], bytes)
    }

    pub fn among<const N: usize>(basics: [Basic; N], bytes: usize) -> Option<Self> {
        basics.into_iter().find(|basic| basic.size() == bytes).map(Self::Number)
    }

    /// One of `bytes` whose data is `runs`, each an offset and a length. `basic` names a type of rondel's.
    pub fn record(
        name: String,
        basic: Option<&str>,
        bytes: usize,
        runs: &[(usize, usize)],
    ) -> PyResult<Self> {
        if runs.iter().any(|&(offset, length)| offset.saturating_add(length) > bytes) {
            return Err(invalid(format_args!("a field of {name} lies outside it")));
        }
        let runs = runs.iter().map(|&(offset, length)| (length, offset as isize));
        let datatype = Datatype::hindexed(runs, &Datatype::basic(Basic::U8))
            .and_then(|fields| Datatype::resized(0, bytes as isize, &fields))
            .map_err(invalid)?;
        let is_named = |it: &Basic| Some(&*it.to_string()) == basic && it.size() == datatype.size();
        let basic = Basic::ALL.iter().copied().find(is_named);
        Ok(Self::Record(Box::new(Record { name, basic, datatype })))
    }

    pub fn basic(&self) -> Option<Basic> {
        match self {
            Self::Number(basic) => Some(*basic),
            Self::Bool => Some(Basic::U8),
            Self::Record(record) => record.basic,
        }
    }

    pub fn datatype(&self) -> Datatype {
        match self {
            Self::Number(basic) => Datatype::basic(*basic),
            Self::Bool => Datatype::basic(Basic::U8),
            Self::Record(record) => record.datatype.clone(),
        }
    }

    /// The bytes of its data.
    pub fn packed_bytes(&self) -> usize {
        match self {
            Self::Number(basic) => basic.size(),
            Self::Bool => 1,
            Self::Record(record) => record.datatype.size(),
        }
    }

    /// Whether its packed bytes are all of its bytes, in their order.
    pub fn is_dense(&self) -> bool {
        !matches!(self, Self::Record(record) if !record.datatype.is_dense())
    }

    /// Whether data of this type means the same as the other. Bytes go with any.
    pub fn goes_with(&self, other: &Self) -> bool {
        let is_same_basic = self.basic().is_some() && self.basic() == other.basic();
        self == other
            || [self, other].contains(&&Self::Number(Basic::U8))
            || (is_same_basic && ![self, other].contains(&&Self::Bool))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(basic) => basic.fmt(f),
            Self::Bool => f.write_str("bool"),
            Self::Record(record) => f.write_str(&record.name),
        }
    }
}
