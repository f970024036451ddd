//! The calls on an array of requests, some of which are this library's.
//!
//! The host is given a copy of the array with those made null, so positions mean the same to both.

use std::ffi::c_int;

use smallvec::SmallVec;

use super::Failed;
use crate::host::{Handles, SUCCESS, Statuses, intercept, pmpi};
use crate::job::{Job, advance_host};

/// Whether a call completes requests, or only looks at them (`MPI_Request_get_status_*`).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Complete,
    Look,
}

struct Mixed<'a> {
    job: &'a Job,
    count: c_int,
    handles: Handles,
    /// The position and index of each request of this library.
    own: SmallVec<[(usize, usize); 8]>,
    /// The host's copy, which has room for any width of handle.
    hosts: SmallVec<[usize; 16]>,
    /// Whether the copy has anything but nulls.
    has_hosts: bool,
}

impl<'a> Mixed<'a> {
    /// `None` if all are the host's.
    ///
    /// # Safety
    /// `handles` has `count` entries. That holds while the result lives, as do MPI's rules for the
    /// arguments of its methods.
    #[inline]
    unsafe fn new(job: &'a Job, count: c_int, handles: Handles) -> Option<Self> {
        // SAFETY: the caller's promise.
        let own = |position| unsafe { job.own_request(handles, position) };
        let positions = 0..usize::try_from(count).ok()?;
        positions.clone().find_map(own)?;
        let hosts = SmallVec::from_elem(0, positions.len());
        let mut mixed = Self { job, count, handles, own: SmallVec::new(), hosts, has_hosts: false };
        for position in positions {
            let index = own(position);
            mixed.own.extend(index.map(|index| (position, index)));
            // SAFETY: the caller's promise.
            unsafe {
                let id = if index.is_some() {
                    job.host.request_null
                } else {
                    job.host.read(handles, position).0
                };
                mixed.has_hosts |= id != job.host.request_null;
                job.host.write(mixed.copy(), position, id);
            }
        }
        Some(mixed)
    }

    fn copy(&mut self) -> Handles {
        Handles(self.hosts.as_mut_ptr().cast())
    }

    /// Calls the host on its copy, and gives the program the handles that it changed.
    fn ask_host(&mut self, ask: impl FnOnce(c_int, Handles) -> c_int) -> c_int {
        let (copy, host) = (self.copy(), &self.job.host);
        let code = ask(self.count, copy);
        let mut own = self.own.iter().map(|own| own.0).peekable();
        for position in
            (0..self.count as usize).filter(|position| own.next_if_eq(position).is_none())
        {
            // SAFETY: the promise made to `new`. A look changes none, and its array may be constant.
            unsafe {
                let id = host.read(copy, position).0;
                if id != host.read(self.handles, position).0 {
                    host.write(self.handles, position, id);
                }
            }
        }
        code
    }

    fn active(&self) -> impl Iterator<Item = (usize, usize)> {
        self.own.iter().copied().filter(|own| self.job.is_active(own.1))
    }

    fn finish(&self, (position, index): (usize, usize), intent: Intent) -> Result<(), Failed> {
        match intent {
            // SAFETY: the promise made to `new`.
            Intent::Complete => unsafe { self.job.complete_at(index, self.handles, position) },
            Intent::Look => Ok(()),
        }
    }

    /// The code of a call that has filled `filled` statuses: the host's with `hosts_code`, and this
    /// library's at the places in `outcomes`.
    fn conclude(
        &self,
        statuses: Statuses,
        filled: usize,
        hosts_code: c_int,
        outcomes: &[(usize, Result<(), Failed>)],
    ) -> c_int {
        let host = &self.job.host;
        let failed = outcomes.iter().find_map(|outcome| outcome.1.as_ref().err());
        // SAFETY: the promise made to `new`.
        unsafe {
            if failed.is_some() && hosts_code == SUCCESS {
                (0..filled).for_each(|place| host.set_error(statuses, place, SUCCESS));
            }
            for (place, outcome) in outcomes {
                host.clear_status(statuses, *place);
                if failed.is_some() || hosts_code != SUCCESS {
                    host.set_error(
                        statuses,
                        *place,
                        outcome.as_ref().map_or_else(|it| it.1, |()| SUCCESS),
                    );
                }
            }
        }
        let Some(Failed(communicator, code)) = failed else { return hosts_code };
        // The handler gets the cause, since a fatal one prints it.
        self.job.raise(communicator, *code);
        host.err_in_status
    }

    fn finish_all(&self, intent: Intent) -> SmallVec<[(usize, Result<(), Failed>); 8]> {
        self.own.iter().map(|&own| (own.0, self.finish(own, intent))).collect()
    }

    fn wait_all(&mut self, statuses: Statuses) -> c_int {
        // The host's messages move on meanwhile.
        let outcomes = self.finish_all(Intent::Complete);
        let code = if self.has_hosts || outcomes.len() < self.count as usize {
            // SAFETY: the promise made to `new`.
            self.ask_host(|count, copy| unsafe { pmpi!(Waitall(count, copy, statuses)) })
        } else {
            SUCCESS
        };
        self.conclude(statuses, self.count as usize, code, &outcomes)
    }

    fn test_all(&mut self, flag: &mut c_int, statuses: Statuses, intent: Intent) -> c_int {
        *flag = 0;
        if !self.own.iter().all(|own| self.job.poll(own.1)) {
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
        if *flag == 0 {
            code
        } else {
            self.conclude(statuses, self.count as usize, code, &self.finish_all(intent))
        }
    }

    fn test_any(
        &mut self,
        found: &mut c_int,
        flag: &mut c_int,
        status: Statuses,
        intent: Intent,
    ) -> c_int {
        if let Some(own) = self.active().find(|own| self.job.has_ended(own.1)) {
            (*found, *flag) = (own.0 as c_int, 1);
            // SAFETY: the promise made to `new`.
            unsafe { self.job.host.clear_status(status, 0) };
            return self.job.code_after_raising(self.finish(own, intent));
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
        &mut self,
        done: &mut c_int,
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
        let active: SmallVec<[_; 8]> = self.active().collect();
        if *done == self.job.host.undefined && !active.is_empty() {
            *done = 0;
            advance_host();
        }
        let mut outcomes = SmallVec::<[_; 8]>::new();
        for own in active.into_iter().filter(|own| self.job.has_ended(own.1)) {
            // SAFETY: the promise made to `new`; no more requests end than there are.
            unsafe { positions.add(*done as usize).write(own.0 as c_int) };
            outcomes.push((*done as usize, self.finish(own, intent)));
            *done += 1;
        }
        self.conclude(statuses, (*done).max(0) as usize, code, &outcomes)
    }

    /// Repeats `test` until it gives a code.
    fn wait(&mut self, mut test: impl FnMut(&mut Self) -> Option<c_int>) -> c_int {
        let mut tries = 0u64;
        loop {
            tries += 1;
            if let Some(code) = test(self) {
                return code;
            }
            let tickets: SmallVec<[_; 8]> = self
                .own
                .iter()
                .filter_map(|own| self.job.requests.table.state(own.1).ticket())
                .collect();
            if !self.has_hosts && !tickets.is_empty() {
                self.job.engine.wait_any(tickets.iter().copied());
            } else if tries > 100 {
                // Neither side can wait for the other's requests, and a peer may need this core.
                std::thread::yield_now();
            }
        }
    }

    fn start_all(&mut self) -> c_int {
        let job = self.job;
        // Requests start in any order, so each of the host's may go alone.
        let start = |position| {
            // SAFETY: the promise made to `new`.
            unsafe {
                match job.own_request(self.handles, position) {
                    Some(index) => job.code_after_raising(job.start(index)),
                    None => pmpi!(Start(self.handles.0.byte_add(position * job.host.handle_bytes))),
                }
            }
        };
        (0..self.count as usize).map(start).find(|&code| code != SUCCESS).unwrap_or(SUCCESS)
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
                        Some(mut $mixed) => $body,
                        None => pass_on(),
                    }
                }
            };
        )*}
    };
}

type Out = *mut c_int;

on_several! {
    Startall() |mixed| mixed.start_all();
    Waitall(statuses: Statuses) |mixed| mixed.wait_all(statuses);
    Testall(flag: Out, statuses: Statuses) |mixed| mixed.test_all(&mut *flag, statuses, Intent::Complete);
    Testany(found: Out, flag: Out, status: Statuses) |mixed| mixed.test_any(&mut *found, &mut *flag, status, Intent::Complete);
    Testsome(done: Out, positions: Out, statuses: Statuses) |mixed| mixed.test_some(&mut *done, positions, statuses, Intent::Complete);
    Waitany(found: Out, status: Statuses) |mixed| mixed.wait(|mixed| {
        let mut flag = 0;
        Some(mixed.test_any(&mut *found, &mut flag, status, Intent::Complete)).filter(|&code| flag != 0 || code != SUCCESS)
    });
    Waitsome(done: Out, positions: Out, statuses: Statuses) |mixed| mixed.wait(|mixed| {
        Some(mixed.test_some(&mut *done, positions, statuses, Intent::Complete)).filter(|&code| *done != 0 || code != SUCCESS)
    });
    Request_get_status_all(flag: Out, statuses: Statuses) |mixed| mixed.test_all(&mut *flag, statuses, Intent::Look);
    Request_get_status_any(found: Out, flag: Out, status: Statuses) |mixed| mixed.test_any(&mut *found, &mut *flag, status, Intent::Look);
    Request_get_status_some(done: Out, positions: Out, statuses: Statuses) |mixed| mixed.test_some(&mut *done, positions, statuses, Intent::Look);
}
