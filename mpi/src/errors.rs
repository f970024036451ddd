//! Turning rondel's failures into MPI's error codes, and raising them.

use std::ffi::{CString, c_int};
use std::sync::{Mutex, PoisonError};

use rondel_progress::{Blame, Failure, Fault};
use rustc_hash::FxHashMap;

use crate::communicators::Communicator;
use crate::host::{SUCCESS, pmpi, text_of};
use crate::job::{Job, serving_job};
use crate::report;

/// What is wrong with a call's arguments: an error class of MPI, and why.
pub struct Invalid(pub c_int, pub String);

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
}

impl Job {
    /// A code of `class` for which `MPI_Error_string` gives `message`.
    #[cold]
    pub fn error_code(&self, class: c_int, message: impl std::fmt::Display) -> c_int {
        let mut text = format!("rondel: {message}").replace('\0', " ");
        while text.len() >= self.host.max_error_string {
            text.pop();
        }
        let text = CString::new(text).expect("it has no NUL");
        let Some(code) = self.error_codes.next(class) else { return class };
        // SAFETY: the code is one that was added, and the text is short enough.
        unsafe { pmpi!(Add_error_string(code, text.as_ptr())) };
        code
    }

    #[cold]
    pub fn code_of(&self, failure: &Failure) -> c_int {
        let class = match (failure.fault.blame(), &failure.fault) {
            // The one disagreement that a host would notice, so programs expect its class.
            (_, fault) if fault.is_about_size() => self.host.err_truncate,
            (Blame::Disagreement, _) | (_, Fault::Invalid(_)) => self.host.err_arg,
            (_, Fault::OutOfMemory(_)) => self.host.err_no_mem,
            _ => self.host.err_other,
        };
        self.error_code(class, failure)
    }

    /// Calls the error handler of `communicator`. If that has been freed, another stands in for it.
    #[cold]
    pub fn raise(&self, communicator: &Communicator, code: c_int) -> c_int {
        // SAFETY: each handle is alive.
        unsafe {
            let comm = communicator.handle().unwrap_or_else(|| match communicator.last_handler() {
                Some(handler) if serving_job().is_some() => {
                    pmpi!(Comm_set_errhandler(self.quiet, handler));
                    self.quiet
                }
                _ => self.host.comm_world,
            });
            if self.is_forked() {
                self.raise_in_child(comm, code);
            } else {
                pmpi!(Comm_call_errhandler(comm, code));
            }
        }
        code
    }

    /// Any handler but `MPI_ERRORS_RETURN` might abort the parent's job, so the child ends alone.
    ///
    /// # Safety
    /// `comm` is alive.
    pub unsafe fn raise_in_child(&self, comm: usize, code: c_int) {
        let (mut handler, mut text, mut len) = (0usize, vec![0; self.host.max_error_string], 0);
        // SAFETY: the caller's promise, and each answer has its place. None of it sends anything.
        unsafe {
            pmpi!(Comm_get_errhandler(comm, &raw mut handler));
            if handler != self.host.errors_return {
                pmpi!(Error_string(code, text.as_mut_ptr(), &raw mut len));
                report::warn(format_args!("ending a forked child: {}", text_of(&text)));
                libc::_exit(1);
            }
        }
    }
}
