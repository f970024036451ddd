//! `rondel.ExactSum`, which is an array of one element to a call.

use pyo3::prelude::*;

use crate::settled::Settled;

/// A sum of doubles that is kept with no rounding. Reduce it with `Sum`, and read its `value()`.
///
/// `terms` are a number, an array, another `ExactSum`, or anything that yields numbers.
#[pyclass(module = "rondel", frozen)]
pub struct ExactSum(Settled<rondel::ExactSum>);

impl ExactSum {
    /// Where its element lies, for as long as it lives.
    pub fn address(&self) -> usize {
        self.0.get().expose_provenance()
    }

    fn get(&self) -> rondel::ExactSum {
        // SAFETY: the GIL is held, and a caller leaves the arrays of a pending call alone.
        unsafe { self.0.get().read() }
    }
}

fn sum_of(terms: &Bound<'_, PyAny>) -> PyResult<rondel::ExactSum> {
    let py = terms.py();
    if let Ok(other) = terms.cast_exact::<ExactSum>() {
        return Ok(other.get().get());
    }
    let doubles = py.import("rondel._records")?.call_method1("as_doubles", (terms,))?;
    let doubles = pyo3::buffer::PyBuffer::<f64>::get(&doubles)?;
    assert!(doubles.is_c_contiguous());
    let first = doubles.buf_ptr().cast::<f64>();
    // SAFETY: the buffer holds that many aligned doubles.
    Ok((0..doubles.item_count()).map(|place| unsafe { first.add(place).read() }).collect())
}

#[pymethods]
impl ExactSum {
    #[new]
    #[pyo3(signature = (terms = None))]
    fn new(terms: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self(Settled::new(terms.map(sum_of).transpose()?.unwrap_or_default())))
    }

    /// Adds more terms.
    fn add(&self, terms: &Bound<'_, PyAny>) -> PyResult<()> {
        let sum = sum_of(terms)? + self.get();
        // SAFETY: as for `get`.
        unsafe { self.0.get().write(sum) };
        Ok(())
    }

    /// The double that is nearest to the sum.
    fn value(&self) -> f64 {
        self.get().value()
    }

    fn __float__(&self) -> f64 {
        self.value()
    }

    fn __repr__(&self) -> String {
        format!("<rondel.ExactSum: {:?}>", self.value())
    }
}
