//! Finding the hub among a few addresses, without writing to any that has not greeted for this job.
//!
//! A silent listener may be a slow hub, so its connection stays open while later addresses are tried.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use rondel_transport::process::{Deadline, is_out_of_descriptors, sockets};
use socket2::SockAddr;

use super::approach::{Approach, Finding, Stranger};
use super::seat::two_claims;
use super::{Meeting, Seat, TICK, Venue};
use crate::line::Line;

/// How long a stranger is left in peace, and how long a connection may take to open.
const RETRY: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// How long a rank looks for something better before it settles for a hub that has restarted more or
/// less often, or gives up because its seat is contested.
const HESITATION: Duration = Duration::from_secs(1);

enum Attempt {
    Open { approach: Box<Approach>, opens_by: Deadline },
    Stranger { left_until: Deadline },
}

pub struct Search {
    meeting: Meeting,
    seat: Seat,
    attempts: HashMap<SockAddr, Attempt>,
    /// What was last found at the likeliest address.
    finding: String,
    /// The one that says most, of those at any address.
    stranger: Option<Stranger>,
    /// From when on a hub with another count of restarts will do, once one has been seen.
    settles_at: Option<Deadline>,
    /// How often it has given up on a silent connection.
    silences: u32,
}

impl Search {
    pub fn new(meeting: Meeting, seat: Seat) -> Self {
        let finding = "no answer".to_owned();
        Self {
            meeting,
            seat,
            attempts: HashMap::new(),
            finding,
            stranger: None,
            settles_at: None,
            silences: 0,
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
                Attempt::Open { approach, .. } => approach.awaited(),
                Attempt::Stranger { .. } => None,
            });
            let pause = (deadline.elapsed() / 8).clamp(SHORTEST_PAUSE, TICK);
            Deadline::after(pause).poll(&mut Vec::from_iter(open))?;
        }
        let missing = self.meeting.missing([0].into_iter());
        let other_hub = self.stranger.filter(|&it| it != Stranger::Program);
        let finding = other_hub.map_or(&*self.finding, |it| it.describe());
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
        let (mut approach, opens_by) = match self.attempts.remove(address) {
            Some(Attempt::Open { approach, opens_by }) => (approach, opens_by),
            Some(Attempt::Stranger { left_until }) if !left_until.has_passed() => {
                self.attempts.insert(address.clone(), Attempt::Stranger { left_until });
                return Ok(None);
            }
            _ => {
                let line = Line::new(sockets::dial(address)?);
                (
                    Box::new(Approach::new(line)),
                    Deadline::after(RETRY * (1 << self.silences.min(3))),
                )
            }
        };
        match approach.advance(self.meeting, venue, address)? {
            Finding::Silence => {
                let is_stuck = match approach.socket().peer_addr() {
                    // A stranger may have left the port to the hub, and kept only this connection.
                    Ok(_) if self.meeting.secret.is_some() && opens_by.has_passed() => {
                        self.silences += 1;
                        true
                    }
                    // TCP can connect a socket to itself, which would keep the hub from its port.
                    Ok(peer) => peer == approach.socket().local_addr()?,
                    Err(_) => opens_by.has_passed(),
                };
                if is_stuck {
                    return Ok(None);
                }
            }
            // That hub, or this rank, may be left over from an earlier attempt.
            Finding::Hub(token)
                if token.restarts() != self.meeting.token.restarts()
                    && self.hesitates(deadline) => {}
            Finding::Hub(_) => return Ok(Some(approach.into_line())),
            Finding::Stranger(stranger) => {
                self.stranger = self.stranger.max(Some(stranger));
                let left_until = Deadline::after(RETRY);
                self.attempts.insert(address.clone(), Attempt::Stranger { left_until });
                return Err(io::Error::other(stranger.describe()));
            }
        }
        self.attempts.insert(address.clone(), Attempt::Open { approach, opens_by });
        Ok(None)
    }
}
