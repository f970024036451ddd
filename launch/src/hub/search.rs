//! Finding the hub among a few addresses, without writing to any of them.
//!
//! A silent listener may be a slow hub, so its connection stays open while later addresses are tried.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use rondel_transport::process::{Deadline, is_out_of_descriptors, sockets};
use socket2::SockAddr;

use super::seat::two_claims;
use super::wire::{self, GREETING_BYTES};
use super::{Meeting, Seat, TICK, Venue};
use crate::line::Line;

/// How long a stranger is left in peace, and how long a connection may take to open.
const RETRY: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// How long a rank looks for something better before it settles for a hub that has restarted more or
/// less often, or gives up because its seat is contested.
const HESITATION: Duration = Duration::from_secs(1);

enum Attempt {
    Open { line: Line, opens_by: Deadline },
    Stranger { left_until: Deadline },
}

pub struct Search {
    meeting: Meeting,
    seat: Seat,
    attempts: HashMap<SockAddr, Attempt>,
    /// What was last found at the likeliest address.
    finding: String,
    has_met_other_job: bool,
    /// From when on a hub with another count of restarts will do, once one has been seen.
    settles_at: Option<Deadline>,
}

impl Search {
    pub fn new(meeting: Meeting, seat: Seat) -> Self {
        let finding = "no answer".to_owned();
        Self {
            meeting,
            seat,
            attempts: HashMap::new(),
            finding,
            has_met_other_job: false,
            settles_at: None,
        }
    }

    /// A connection on which the hub has greeted.
    pub fn find(&mut self, venue: &mut dyn Venue, deadline: Deadline) -> io::Result<Line> {
        // Each round reaches one address further.
        let mut reach = 0;
        while !deadline.has_passed() {
            // If there is a hub, it should hear both, so that it can tell the whole job.
            if self.seat.is_contested() && deadline.elapsed() > HESITATION {
                return Err(two_claims(self.meeting.place.rank));
            }
            reach += 1;
            let addresses = venue.addresses(deadline).unwrap_or_else(|cause| {
                self.finding = cause.to_string();
                Vec::new()
            });
            self.attempts.retain(|address, _| addresses.contains(address));
            for (index, address) in addresses.iter().enumerate().take(reach) {
                match self.try_address(address, venue, deadline) {
                    Ok(Some(line)) => {
                        self.attempts.clear();
                        return Ok(line);
                    }
                    Err(cause) if is_out_of_descriptors(&cause) => return Err(cause),
                    Err(cause) if index == 0 => self.finding = cause.to_string(),
                    _ => {}
                }
            }
            let open = self.attempts.values().filter_map(|attempt| match attempt {
                Attempt::Open { line, .. } if line.inbox.len() < GREETING_BYTES => {
                    Some(line.readable())
                }
                _ => None,
            });
            let pause = (deadline.elapsed() / 8).clamp(SHORTEST_PAUSE, TICK);
            Deadline::after(pause).poll(&mut Vec::from_iter(open))?;
        }
        let missing = self.meeting.missing([0].into_iter());
        let finding = match self.has_met_other_job {
            true => "only the rank 0 of another job answered",
            false => &self.finding,
        };
        Err(io::Error::other(format!("{missing}: {finding}")))
    }

    fn hesitates(&mut self, deadline: Deadline) -> bool {
        let hesitation = HESITATION.min(deadline.left() / 2);
        !self.settles_at.get_or_insert(Deadline::after(hesitation)).has_passed()
    }

    fn try_address(
        &mut self,
        address: &SockAddr,
        venue: &dyn Venue,
        deadline: Deadline,
    ) -> io::Result<Option<Line>> {
        let (mut line, opens_by) = match self.attempts.remove(address) {
            Some(Attempt::Open { line, opens_by }) => (line, opens_by),
            Some(Attempt::Stranger { left_until }) if !left_until.has_passed() => {
                self.attempts.insert(address.clone(), Attempt::Stranger { left_until });
                return Ok(None);
            }
            _ => (Line::new(sockets::dial(address)?), Deadline::after(RETRY)),
        };
        if !line.holds(GREETING_BYTES)? {
            let is_stuck = match line.socket.peer_addr() {
                // TCP can connect a socket to itself, which would keep the hub from its port.
                Ok(peer) => peer == line.socket.local_addr()?,
                Err(_) => opens_by.has_passed(),
            };
            if !is_stuck {
                self.attempts.insert(address.clone(), Attempt::Open { line, opens_by });
            }
            return Ok(None);
        }
        let (own, theirs) = (self.meeting.token, wire::token_in(&line.inbox));
        if let Some(theirs) =
            theirs.filter(|it| it.is_of_same_job(own) && venue.trusts(&line.socket))
        {
            // That hub, or this rank, may be left over from an earlier attempt.
            if theirs.restarts() != own.restarts() && self.hesitates(deadline) {
                self.attempts.insert(address.clone(), Attempt::Open { line, opens_by });
                return Ok(None);
            }
            line.inbox.clear();
            return Ok(Some(line));
        }
        self.has_met_other_job |= theirs.is_some();
        let left_until = Deadline::after(RETRY);
        self.attempts.insert(address.clone(), Attempt::Stranger { left_until });
        Err(io::Error::other("another program answered"))
    }
}
