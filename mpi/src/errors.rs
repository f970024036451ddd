//! Turning rondel's failures into MPI's error codes.

use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use rondel_progress::{ErrorKind, Summary};
use rustc_hash::FxHashMap;

use crate::host::{Host, SUCCESS, pmpi};

/// What is wrong with a call's arguments: an error class of MPI, and why. Boxed, so that a `Result`
/// fits in registers.
pub struct Invalid(pub Box<(c_int, String)>);

impl Invalid {
    #[cold]
    pub fn new(class: c_int, why: impl Display) -> Self {
        Self(Box::new((class, why.to_string())))
    }
}

/// `MPI_ERR_REVOKED` of Open MPI 5, the one host that tells of revoking. Programs compare codes with it.
const ERR_REVOKED: c_int = 77;

/// A host has room for few codes, so each class reuses this many, and only that many of its latest
/// errors keep their text.
const CODES_PER_CLASS: usize = 64;

/// The codes that this library has added, by class and place, and the next place of each class.
#[derive(Default)]
pub struct ErrorCodes(Mutex<FxHashMap<c_int, (Vec<c_int>, usize)>>);

impl ErrorCodes {
    fn next(&self, class: c_int) -> Option<c_int> {
        let classes = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((codes, turn)) =
            classes().get_mut(&class).filter(|it| it.0.len() >= CODES_PER_CLASS)
        {
            *turn += 1;
            return Some(codes[(*turn - 1) % codes.len()]);
        }
        let mut code = 0;
        // SAFETY: it takes only a place for its answer.
        if unsafe { pmpi!(Add_error_code(class, &raw mut code)) } != SUCCESS {
            return None;
        }
        classes().entry(class).or_default().0.push(code);
        Some(code)
    }

    /// A code of `class` for which `MPI_Error_string` gives `message`.
    #[cold]
    pub fn of(&self, host: &Host, class: c_int, message: impl Display) -> c_int {
        let mut text = format!("rondel: {message}").replace('\0', " ");
        while text.len() >= host.max_error_string {
            text.pop();
        }
        let text = CString::new(text).expect("it has no NUL");
        let Some(code) = self.next(class) else { return class };
        // SAFETY: the code is one that was added, and the text is short enough.
        unsafe { pmpi!(Add_error_string(code, text.as_ptr())) };
        code
    }

    #[cold]
    pub fn of_summary(&self, host: &Host, error: &Summary) -> c_int {
        let class = match error.kind {
            // The one disagreement that a host would notice, so programs expect its class.
            _ if error.is_about_size => host.err_truncate,
            ErrorKind::Disagreement | ErrorKind::Argument => host.err_arg,
            ErrorKind::OutOfMemory => host.err_no_mem,
            ErrorKind::Revoked => return ERR_REVOKED,
            _ => host.err_other,
        };
        self.of(host, class, &error.text)
    }
}
