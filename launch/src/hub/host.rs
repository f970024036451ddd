//! Rank 0's side of a meeting.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::time::Duration;

use rondel_transport::ConnectError;
use rondel_transport::network::Directory;
use rondel_transport::process::{
    Deadline, Uninherited, is_out_of_descriptors, make_room_for_descriptors,
    naming_descriptor_limit, sockets,
};
use rustix::event::{PollFd, PollFlags};
use socket2::Socket;

use super::caller::{Caller, Progress};
use super::seat::two_claims;
use super::wire::{GAVE_UP, GO_ON, Hello, LOST};
use super::{Meeting, SECRET_VARIABLE, Seat, TICK, Venue};
use crate::line::Line;
use crate::{MOST_ENTRY_BYTES, message};

/// Past this many connections that have not said hello, the oldest is dropped. A rank comes again.
const MOST_WAITING: usize = 128;

struct Admitted {
    line: Line,
    restarts: u16,
}

pub struct Host {
    meeting: Meeting,
    visitors: BTreeMap<usize, Admitted>,
}

/// Says why the meeting has ended, if that can be done without waiting.
fn dismiss(line: &Line, cause: &io::Error) {
    let kind = if cause.kind() == ErrorKind::ConnectionAborted { LOST } else { GAVE_UP };
    let message = message::new(kind, naming_descriptor_limit(cause).as_bytes());
    _ = line.send(&message, Deadline::after(Duration::ZERO));
}

fn lost(rank: usize, cause: io::Error) -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, format!("{}: {cause}", ConnectError::Lost(rank)))
}

/// A rank with another secret is a stranger, who must not fail the job. So it shows only now.
fn with_refusal(missing: io::Error) -> io::Error {
    io::Error::other(format!("{missing}; rank 0 refused a caller with another {SECRET_VARIABLE}"))
}

/// The next connection, if there is one. Running out of descriptors costs one that is `waiting`.
fn accept(
    listener: &Socket,
    waiting: &mut VecDeque<Caller>,
) -> io::Result<Option<Uninherited<Socket>>> {
    match sockets::accept(listener) {
        Ok(socket) => Ok(Some(socket)),
        Err(cause) if is_out_of_descriptors(&cause) => {
            waiting.pop_front().map(|_| None).ok_or(cause)
        }
        // Nobody has come, or the one who did has gone.
        Err(_) => Ok(None),
    }
}

impl Host {
    /// Returns once all ranks have come.
    pub fn open(meeting: Meeting, seat: Seat, venue: &mut dyn Venue) -> io::Result<Self> {
        let mut host = Self { meeting, visitors: BTreeMap::new() };
        let gathered = host.gather(seat, venue).and_then(|()| host.tell_all(&[]));
        gathered.inspect_err(|cause| host.give_up(cause))?;
        Ok(host)
    }

    pub fn exchange(&mut self, own: &[u8]) -> io::Result<Directory> {
        self.relay(own).inspect_err(|cause| self.give_up(cause))
    }

    fn gather(&mut self, mut seat: Seat, venue: &mut dyn Venue) -> io::Result<()> {
        let (place, until) = (self.meeting.place, self.deadline());
        if seat.is_contested() {
            return Err(two_claims(0));
        }
        make_room_for_descriptors(place.ranks + MOST_WAITING);
        let listener = venue.listen(until)?;
        let (mut waiting, mut has_refused) = (VecDeque::<Caller>::new(), false);
        while self.visitors.len() + 1 < place.ranks {
            if until.has_passed() {
                let missing = (1..place.ranks).filter(|rank| !self.visitors.contains_key(rank));
                let missing = self.meeting.missing(missing);
                return Err(if has_refused { with_refusal(missing) } else { missing });
            }
            if seat.is_contested() {
                return Err(two_claims(0));
            }
            let door = PollFd::new(&*listener, PollFlags::IN);
            let callers = waiting.iter().map(Caller::readable);
            let mut polled = Vec::from_iter([door].into_iter().chain(callers));
            Deadline::after(until.left().min(TICK)).poll(&mut polled)?;
            let has_caller = !polled[0].revents().is_empty();
            for mut caller in std::mem::take(&mut waiting) {
                match caller.hear() {
                    Ok(Progress::SaidHello) => self.admit(caller.into_line(), until)?,
                    Ok(Progress::Silent) => waiting.push_back(caller),
                    Ok(Progress::Refused) => has_refused = true,
                    Err(_) => {}
                }
            }
            // With no descriptor to spare, `accept` fails even if nobody has come.
            if !has_caller {
                continue;
            }
            let newcomer = accept(&listener, &mut waiting)?.filter(|socket| venue.trusts(socket));
            let greet =
                |socket| Caller::greet(Line::new(socket), self.meeting, &listener, until).ok();
            waiting.extend(newcomer.and_then(greet));
            if waiting.len() > MOST_WAITING {
                waiting.pop_front();
            }
        }
        Ok(())
    }

    /// Reads a hello. A stranger is dropped, but a rank of this job that does not fit is an error.
    fn admit(&mut self, mut line: Line, deadline: Deadline) -> io::Result<()> {
        let hello: Hello = bytemuck::pod_read_unaligned(&line.take(size_of::<Hello>(), deadline)?);
        if !hello.belongs_to(self.meeting) {
            return Ok(());
        }
        let rank = hello.rank_in(self.meeting).inspect_err(|cause| dismiss(&line, cause))?;
        // A rank that has died may be started again, as long as the job is not complete.
        let holder = self.visitors.get_mut(&rank).and_then(|it| it.line.holds(1).ok().map(|_| it));
        let stale =
            || io::Error::other(format!("a later restart has taken the place of rank {rank}"));
        match holder.map(|it| (it.restarts.cmp(&hello.restarts()), &it.line)) {
            None if rank > 0 => {}
            Some((Ordering::Less, earlier)) => dismiss(earlier, &stale()),
            Some((Ordering::Greater, _)) => {
                dismiss(&line, &stale());
                return Ok(());
            }
            None | Some((Ordering::Equal, _)) => {
                dismiss(&line, &two_claims(rank));
                return Err(two_claims(rank));
            }
        }
        if line.send(&message::new(GO_ON, &[]), deadline).is_ok() {
            self.visitors.insert(rank, Admitted { line, restarts: hello.restarts() });
        }
        Ok(())
    }

    fn tell_all(&self, body: &[u8]) -> io::Result<()> {
        let (message, deadline) = (message::new(GO_ON, body), self.deadline());
        let mut visitors = self.visitors.iter();
        visitors
            .try_for_each(|(&rank, it)| it.line.send(&message, deadline).map_err(|e| lost(rank, e)))
    }

    fn give_up(&mut self, cause: &io::Error) {
        std::mem::take(&mut self.visitors).values().for_each(|it| dismiss(&it.line, cause));
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.meeting.patience)
    }

    /// Each visitor's entry. It watches all at once, since one that is late may wait for a dead one.
    fn collect(&mut self) -> io::Result<impl Iterator<Item = Vec<u8>> + use<>> {
        let (mut entries, deadline) = (BTreeMap::new(), self.deadline());
        let mut have_news = vec![true; self.visitors.len()];
        loop {
            for ((&rank, it), _) in self.visitors.iter_mut().zip(have_news).filter(|it| it.1) {
                let message = message::try_receive(&mut it.line, MOST_ENTRY_BYTES);
                entries.extend(message.map_err(|e| lost(rank, e))?.map(|(_, entry)| (rank, entry)));
            }
            if entries.len() == self.visitors.len() {
                return Ok(entries.into_values());
            }
            if deadline.has_passed() {
                let late = self.visitors.keys().filter(|rank| !entries.contains_key(*rank));
                return Err(self.meeting.missing(late.copied()));
            }
            let mut polled = Vec::from_iter(self.visitors.values().map(|it| it.line.readable()));
            deadline.poll(&mut polled)?;
            have_news = polled.iter().map(|it| !it.revents().is_empty()).collect();
        }
    }

    fn relay(&mut self, own: &[u8]) -> io::Result<Directory> {
        if self.visitors.is_empty() {
            return Err(io::Error::other("start-up has already failed"));
        }
        let entries = Vec::from_iter([own.to_vec()].into_iter().chain(self.collect()?));
        self.tell_all(&postcard::to_stdvec(&entries).map_err(io::Error::other)?)?;
        Ok(entries.into_iter().collect())
    }
}
