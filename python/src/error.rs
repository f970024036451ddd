//! rondel's errors as Python's exceptions.

use std::fmt::Display;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use rondel::ErrorKind;
use rondel::raw::Channel;
use rondel_progress::{CallError, CallKind, Cause, Summary};

/// A `rondel.Error`.
pub fn error(kind: ErrorKind, ranks: &[usize], text: impl Display) -> PyErr {
    Python::attach(|py| {
        let arguments = (text.to_string(), format!("{kind:?}"), ranks);
        let made = py.import("rondel._errors").and_then(|it| it.call_method1("Error", arguments));
        made.map_or_else(|cause| cause, PyErr::from_value)
    })
}

pub fn of_summary(summary: &Summary) -> PyErr {
    error(summary.kind, &summary.ranks, &summary.text)
}

pub fn of_call(failure: impl AsRef<CallError>) -> PyErr {
    of_summary(&failure.as_ref().summary())
}

pub fn of_rondel(failure: rondel::Error) -> PyErr {
    error(failure.kind(), failure.ranks(), &failure)
}

/// What is wrong with an argument, until the call is refused for it.
pub fn invalid(why: impl Display) -> PyErr {
    PyValueError::new_err(why.to_string())
}

/// Says of `cause` which argument it is about. A `KeyboardInterrupt` or the like stays what it is.
pub fn about(py: Python<'_>, argument: &str, cause: PyErr) -> PyErr {
    match cause.is_instance_of::<PyException>(py) {
        true => invalid(format_args!("{argument}: {}", cause.value(py))),
        false => cause,
    }
}

/// Fails a call for `cause`, here and on its other ranks.
pub fn refuse(py: Python<'_>, channel: &Channel, kind: CallKind, cause: PyErr) -> PyErr {
    let is_exception = cause.is_instance_of::<PyException>(py);
    let text = if is_exception { cause.value(py).to_string() } else { cause.to_string() };
    let refusal = channel.refuse(kind, Cause::Invalid(text));
    if is_exception { of_call(refusal) } else { cause }
}
