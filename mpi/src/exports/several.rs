//! The calls on an array of requests, some of which are this library's.
//!
//! The host is given a copy of the array with those made null, so positions mean the same to both.

use std::ffi::c_int;
use std::time::Instant;

use smallvec::SmallVec;

use super::requests::{self, Failed, code_after_raising, has_ended, own_request};
use crate::host::{Abi, Handles, SUCCESS, Statuses, pmpi, progress};
use crate::job::{Job, advance_host};
use crate::raising::raise;
use crate::report::times::{self, Stopwatch};
use crate::requests::ENDED;

/// Whether a call completes requests, or only looks at them (`MPI_Request_get_status_*`).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Complete,
    Look,
}

type Out<'a> = &'a mut c_int;

/// For requests of this library, the place of the status and how the call went.
type Outcomes = SmallVec<[(usize, Result<(), Failed>); 8]>;

/// What comes between the tries of a wait on both kinds of request, since neither side can wait for the other's.
#[derive(Default)]
struct Pause {
    tries: u64,
    last: Option<Instant>,
}

impl Pause {
    /// The time is put down to the request `index`, if that has a call.
    fn after_trying(&mut self, job: &Job, index: usize) {
        self.tries += 1;
        if self.tries > 100 {
            // A peer may need this core.
            std::thread::yield_now();
            advance_host();
            let (now, call) = (Instant::now(), job.requests.call(index));
            if let Some((last, (_, subject))) = self.last.replace(now).zip(call) {
                times::note_waiting(subject, now - last);
            }
        }
    }
}

struct Mixed<'a> {
    job: &'a Job,
    count: usize,
    handles: Handles,
}

impl<'a> Mixed<'a> {
    /// `None` if all are the host's.
    ///
    /// # Safety
    /// `handles` has `count` entries. That holds while the result lives, as do MPI's rules for the
    /// arguments of its methods.
    #[inline]
    unsafe fn new(job: &'a Job, count: c_int, handles: Handles) -> Option<Self> {
        Some(Self { job, count: count.try_into().ok()?, handles })
            .filter(|it| it.own().any(|_| true))
    }

    /// The position and index of each request of this library.
    fn own(&self) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: the promise made to `new`.
        (0..self.count)
            .filter_map(|at| Some((at, unsafe { own_request(self.job, self.handles, at) }?)))
    }

    /// The request at `position` if it is the host's, or else null.
    fn hosts(&self, position: usize) -> usize {
        // SAFETY: the promise made to `new`.
        unsafe {
            let id = self.job.host.read(self.handles, position).0;
            self.job.requests.index_of(id).map_or(id, |_| self.job.host.request_null)
        }
    }

    fn has_hosts(&self) -> bool {
        (0..self.count).any(|position| self.hosts(position) != self.job.host.request_null)
    }

    /// Calls the host on a copy, and gives the program the handles that it changed.
    fn ask_host(&self, ask: impl FnOnce(usize, Handles) -> c_int) -> c_int {
        let given: SmallVec<[_; 32]> = (0..self.count).map(|at| self.hosts(at)).collect();
        let mut room = given.clone();
        let (copy, host) = (Handles(room.as_mut_ptr().cast()), &self.job.host);
        // SAFETY: the promise made to `new`, and there is room for any width of handle.
        unsafe {
            given.iter().enumerate().for_each(|(at, &id)| host.write(copy, at, id));
            let code = ask(self.count, copy);
            // The program's array may now hold freed requests, or after a look be constant.
            for at in (0..self.count).filter(|&at| host.read(copy, at).0 != given[at]) {
                host.write(self.handles, at, host.read(copy, at).0);
            }
            code
        }
    }

    fn active(&self) -> impl Iterator<Item = (usize, usize)> {
        self.own().filter(|own| requests::is_active(self.job, own.1))
    }

    fn finish(&self, (at, index): (usize, usize), intent: Intent) -> Result<(), Failed> {
        match intent {
            // SAFETY: the promise made to `new`.
            Intent::Complete => unsafe { requests::finish(self.job, index, self.handles, at) },
            Intent::Look => Ok(()),
        }
    }

    /// The code of a call that has filled `filled` statuses: the host's with `code`, and `own`.
    fn conclude(&self, statuses: Statuses, filled: usize, code: c_int, own: &Outcomes) -> c_int {
        let (host, failed) = (&self.job.host, own.iter().find_map(|it| it.1.as_ref().err()));
        // SAFETY: the promise made to `new`.
        unsafe {
            if failed.is_some() && code == SUCCESS {
                (0..filled).for_each(|place| host.set_error(statuses, place, SUCCESS));
            }
            for (place, outcome) in own {
                host.clear_status(statuses, *place);
                if failed.is_some() || code != SUCCESS {
                    let error = outcome.as_ref().map_or_else(|it| it.1, |()| SUCCESS);
                    host.set_error(statuses, *place, error);
                }
            }
        }
        let Some(Failed(communicator, cause)) = failed else { return code };
        // The handler gets the cause, since a fatal one prints it.
        raise(self.job, communicator, *cause);
        host.err_in_status
    }

    /// Tests the host's requests until they are complete, and gives its code, unless this library's end
    /// first. Some move on only while they are tested, as MPICH's for files do, and a peer may wait for one.
    fn complete_hosts_unless_last(&self, statuses: Statuses) -> Option<c_int> {
        let mut pause = Pause::default();
        for (_, index) in self.own() {
            while !has_ended(self.job, index) {
                let mut flag = 0;
                // SAFETY: the promise made to `new`.
                let code = self.ask_host(|count, copy| unsafe {
                    pmpi!(Testall(count, copy, &raw mut flag, statuses))
                });
                if flag != 0 || code != SUCCESS {
                    return Some(code);
                }
                pause.after_trying(self.job, index);
            }
        }
        None
    }

    fn wait_all(&self, statuses: Statuses) -> c_int {
        let (has_hosts, mut outcomes) = (self.has_hosts(), Outcomes::new());
        let hosts_code = has_hosts.then(|| self.complete_hosts_unless_last(statuses)).flatten();
        for own in self.own() {
            let outcome = self.finish(own, Intent::Complete);
            if has_hosts || outcome.is_err() {
                outcomes.push((own.0, outcome));
            }
        }
        // SAFETY: the promise made to `new`.
        let code = hosts_code.unwrap_or_else(|| unsafe {
            if has_hosts {
                return self.ask_host(|count, copy| pmpi!(Waitall(count, copy, statuses)));
            }
            (0..self.count).for_each(|place| self.job.host.clear_status(statuses, place));
            SUCCESS
        });
        self.conclude(statuses, self.count, code, &outcomes)
    }

    /// Advances the host's requests without completing any, and says whether one has failed. Some move
    /// on only while they are tested, as MPICH's for files do.
    fn advance_hosts_until_failure(&self) -> bool {
        let host = &self.job.host;
        let mut hosts =
            (0..self.count).map(|at| self.hosts(at)).filter(|&id| id != host.request_null);
        host.abi != Abi::OpenMpi && hosts.any(|id| progress::look_at(id) != SUCCESS)
    }

    fn test_all(&self, flag: Out, statuses: Statuses, intent: Intent) -> c_int {
        *flag = 0;
        let is_pending = !self.own().all(|own| requests::poll(self.job, own.1));
        if is_pending && !self.advance_hosts_until_failure() {
            return SUCCESS;
        }
        let done = &raw mut *flag;
        // SAFETY: the promise made to `new`.
        let code = self.ask_host(|count, copy| unsafe {
            match intent {
                Intent::Complete => pmpi!(Testall(count, copy, done, statuses)),
                Intent::Look => pmpi!(Request_get_status_all(count, copy, done, statuses)),
            }
        });
        if is_pending {
            *flag = 0;
            let host = &self.job.host;
            // SAFETY: the promise made to `new`.
            self.own().for_each(|own| unsafe { host.set_error(statuses, own.0, host.err_pending) });
            return code;
        }
        let own = self.own().map(|own| (own.0, self.finish(own, intent)));
        if *flag == 0 { code } else { self.conclude(statuses, self.count, code, &own.collect()) }
    }

    fn test_any(&self, found: Out, flag: Out, status: Statuses, intent: Intent) -> c_int {
        if let Some(own) = self.active().find(|own| has_ended(self.job, own.1)) {
            (*found, *flag) = (own.0 as c_int, 1);
            // SAFETY: the promise made to `new`.
            unsafe { self.job.host.clear_status(status, 0) };
            return code_after_raising(self.job, self.finish(own, intent));
        }
        let (position, done) = (&raw mut *found, &raw mut *flag);
        // SAFETY: the promise made to `new`.
        let code = self.ask_host(|count, copy| unsafe {
            match intent {
                Intent::Complete => pmpi!(Testany(count, copy, position, done, status)),
                Intent::Look => pmpi!(Request_get_status_any(count, copy, position, done, status)),
            }
        });
        let host_has_none = *flag != 0 && *found == self.job.host.undefined;
        if host_has_none && self.active().next().is_some() {
            *flag = 0;
            advance_host();
        }
        code
    }

    fn test_some(
        &self,
        done: Out,
        positions: *mut c_int,
        statuses: Statuses,
        intent: Intent,
    ) -> c_int {
        let hosts_done = &raw mut *done;
        // SAFETY: the promise made to `new`.
        let code = self.ask_host(|count, copy| unsafe {
            match intent {
                Intent::Complete => pmpi!(Testsome(count, copy, hosts_done, positions, statuses)),
                Intent::Look => {
                    pmpi!(Request_get_status_some(count, copy, hosts_done, positions, statuses))
                }
            }
        });
        if *done == self.job.host.undefined && self.active().next().is_some() {
            *done = 0;
            advance_host();
        }
        let mut outcomes = Outcomes::new();
        for own in self.active().filter(|own| has_ended(self.job, own.1)) {
            // SAFETY: the promise made to `new`; no more requests end than there are.
            unsafe { positions.add(*done as usize).write(own.0 as c_int) };
            outcomes.push((*done as usize, self.finish(own, intent)));
            *done += 1;
        }
        self.conclude(statuses, (*done).max(0) as usize, code, &outcomes)
    }

    /// Repeats `test` until it gives a code.
    fn wait(&self, mut test: impl FnMut() -> Option<c_int>) -> c_int {
        let mut pause = Pause::default();
        loop {
            if let Some(code) = test() {
                return code;
            }
            let calls: SmallVec<[_; 8]> = self
                .own()
                .filter_map(|own| Some((own.1, self.job.requests.call(own.1)?)))
                .collect();
            match calls.first() {
                Some(&(_, (_, subject))) if !self.has_hosts() => {
                    let _timed = Stopwatch::for_wait(subject);
                    self.job.engine.wait_any(calls.iter().map(|it| it.1.0));
                }
                Some(&(index, _)) => pause.after_trying(self.job, index),
                None => pause.after_trying(self.job, ENDED),
            }
        }
    }

    fn start_all(&self) -> c_int {
        let job = self.job;
        // Requests start in any order, so each of the host's may go alone.
        let start_at = |position| {
            // SAFETY: the promise made to `new`.
            unsafe {
                match own_request(job, self.handles, position) {
                    Some(index) => code_after_raising(job, requests::start(job, index)),
                    None => pmpi!(Start(self.handles.0.byte_add(position * job.host.handle_bytes))),
                }
            }
        };
        (0..self.count).map(start_at).find(|&code| code != SUCCESS).unwrap_or(SUCCESS)
    }
}

/// Defines calls that run `$body` on a [`Mixed`], or pass on if all requests are the host's.
macro_rules! on_several {
    ($($name:ident($($argument:ident: $type:ty),*) |$mixed:ident| $body:expr;)*) => {
        intercept! {$(
            fn $name(count: c_int, requests: Handles $(, $argument: $type)*) |job, pass_on| {
                // SAFETY: MPI's rules.
                unsafe {
                    match Mixed::new(job, count, requests) {
                        Some($mixed) => $body,
                        None => pass_on(),
                    }
                }
            };
        )*}
    };
}

on_several! {
    Startall() |mixed| mixed.start_all();
    Waitall(statuses: Statuses) |mixed| mixed.wait_all(statuses);
    Testall(flag: *mut c_int, statuses: Statuses) |mixed| mixed.test_all(&mut *flag, statuses, Intent::Complete);
    Testany(found: *mut c_int, flag: *mut c_int, status: Statuses) |mixed| mixed.test_any(&mut *found, &mut *flag, status, Intent::Complete);
    Testsome(done: *mut c_int, positions: *mut c_int, statuses: Statuses) |mixed| mixed.test_some(&mut *done, positions, statuses, Intent::Complete);
    Waitany(found: *mut c_int, status: Statuses) |mixed| mixed.wait(|| {
        let mut flag = 0;
        Some(mixed.test_any(&mut *found, &mut flag, status, Intent::Complete)).filter(|&code| flag != 0 || code != SUCCESS)
    });
    Waitsome(done: *mut c_int, positions: *mut c_int, statuses: Statuses) |mixed| mixed.wait(|| {
        Some(mixed.test_some(&mut *done, positions, statuses, Intent::Complete)).filter(|&code| *done != 0 || code != SUCCESS)
    });
    Request_get_status_all(flag: *mut c_int, statuses: Statuses) |mixed| mixed.test_all(&mut *flag, statuses, Intent::Look);
    Request_get_status_any(found: *mut c_int, flag: *mut c_int, status: Statuses) |mixed| mixed.test_any(&mut *found, &mut *flag, status, Intent::Look);
    Request_get_status_some(done: *mut c_int, positions: *mut c_int, statuses: Statuses) |mixed| mixed.test_some(&mut *done, positions, statuses, Intent::Look);
}
