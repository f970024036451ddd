//! A connection to what may be the hub, until it has shown what it is.

use std::io;

use rustix::event::PollFd;
use socket2::{SockAddr, Socket};

use super::proofs::{CHALLENGE_BYTES, Knocked};
use super::wire::{self, GREETING_BYTES};
use super::{Meeting, Token, Venue};
use crate::line::Line;
use crate::seal::PROOF_BYTES;

/// What has answered in the place of this job's hub. Later ones say more about what is wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stranger {
    Program,
    Job,
    WithNoSecret,
    WithSecret,
    WithOtherSecret,
}

impl Stranger {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Program => "another program answered",
            Self::Job => "only the rank 0 of another job answered",
            Self::WithNoSecret => {
                "this rank has RONDEL_SECRET, but the rank 0 that answered has none"
            }
            Self::WithSecret => {
                "the rank 0 that answered has RONDEL_SECRET, but this rank has none"
            }
            Self::WithOtherSecret => {
                "the rank 0 that answered has another RONDEL_SECRET, or was reached through another port"
            }
        }
    }
}

pub enum Finding {
    Silence,
    Hub(Token),
    Stranger(Stranger),
}

enum Stage {
    Dialled,
    Knocked(Token, Box<Knocked>),
    Found(Token),
}

pub struct Approach {
    line: Line,
    stage: Stage,
}

impl Approach {
    pub fn new(line: Line) -> Self {
        Self { line, stage: Stage::Dialled }
    }

    pub fn socket(&self) -> &Socket {
        &self.line.socket
    }

    /// What to poll, unless all has been said.
    pub fn awaited(&self) -> Option<PollFd<'_>> {
        (!matches!(self.stage, Stage::Found(_))).then(|| self.line.readable())
    }

    pub fn into_line(self) -> Line {
        self.line
    }

    /// Goes as far as it can without waiting. It is not asked again after a stranger.
    pub fn advance(
        &mut self,
        meeting: Meeting,
        venue: &dyn Venue,
        address: &SockAddr,
    ) -> io::Result<Finding> {
        let line = &mut self.line;
        match self.stage {
            Stage::Found(token) => return Ok(Finding::Hub(token)),
            Stage::Dialled if !line.holds(GREETING_BYTES)? => return Ok(Finding::Silence),
            Stage::Knocked(..) if !line.holds(PROOF_BYTES)? => return Ok(Finding::Silence),
            _ => {}
        }
        let found = match std::mem::replace(&mut self.stage, Stage::Dialled) {
            Stage::Knocked(token, knocked) => {
                knocked.judge(line).then_some(token).ok_or(Stranger::WithOtherSecret)
            }
            _ => match (wire::greeting_in(&line.inbox), &meeting.secret) {
                (None, _) => Err(Stranger::Program),
                (Some((token, _)), _)
                    if !token.is_of_same_job(meeting.token) || !venue.trusts(&line.socket) =>
                {
                    Err(Stranger::Job)
                }
                (Some((_, false)), Some(_)) => Err(Stranger::WithNoSecret),
                (Some((_, true)), None) => Err(Stranger::WithSecret),
                (Some((token, false)), None) => Ok(token),
                (Some((token, true)), Some(secret)) => {
                    if line.holds(CHALLENGE_BYTES)? {
                        let knocked = Knocked::send(line, secret, address)?;
                        self.stage = Stage::Knocked(token, Box::new(knocked));
                    }
                    return Ok(Finding::Silence);
                }
            },
        };
        Ok(found.map_or_else(Finding::Stranger, |token| {
            line.inbox.clear();
            self.stage = Stage::Found(token);
            Finding::Hub(token)
        }))
    }
}
