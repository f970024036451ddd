//! Results that are made only once their call has succeeded.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rondel::raw::Engine;

/// Owns what the engine writes to during a call, and makes the result of that.
pub trait Finish: Send + Sync {
    /// # Safety
    /// The call has succeeded.
    unsafe fn finish(&self, py: Python<'_>) -> PyResult<Py<PyAny>>;
}

/// Stands for the result of a call until that has succeeded. Python's code never sees one.
#[pyclass(frozen)]
pub struct Pending {
    /// Until this is dropped.
    source: Option<Box<dyn Finish>>,
    engine: Engine,
    result: PyOnceLock<Py<PyAny>>,
}

impl Pending {
    pub fn of(
        py: Python<'_>,
        engine: &Engine,
        source: impl Finish + 'static,
    ) -> PyResult<Py<PyAny>> {
        let (engine, result) = (engine.clone(), PyOnceLock::new());
        Ok(Py::new(py, Self { source: Some(Box::new(source)), engine, result })?.into_any())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // A thread of the parent may have been changing it when this process was forked.
        std::mem::forget(self.source.take_if(|_| self.engine.is_inherited()));
    }
}

/// What a call returns, whose `result` may be [`Pending`].
///
/// # Safety
/// The call has succeeded.
pub unsafe fn resolve(py: Python<'_>, result: &Py<PyAny>) -> PyResult<Py<PyAny>> {
    let Ok(pending) = result.bind(py).cast_exact::<Pending>() else {
        return Ok(result.clone_ref(py));
    };
    let Pending { source, result, .. } = pending.get();
    let source = source.as_ref().expect("it is alive");
    // SAFETY: the caller's promise.
    Ok(result.get_or_try_init(py, || unsafe { source.finish(py) })?.clone_ref(py))
}
