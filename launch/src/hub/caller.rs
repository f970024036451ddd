//! A connection to the hub, from its greeting to its hello.

use std::io;

use rondel_transport::process::Deadline;
use rustix::event::PollFd;
use socket2::Socket;

use super::Meeting;
use super::proofs::Challenge;
use super::wire::{self, Hello};
use crate::line::Line;

pub struct Caller {
    line: Line,
    /// Where the job has a secret.
    challenge: Option<Challenge>,
}

pub enum Progress {
    Silent,
    Refused,
    SaidHello,
}

impl Caller {
    pub fn greet(
        line: Line,
        meeting: Meeting,
        listener: &Socket,
        until: Deadline,
    ) -> io::Result<Self> {
        let greeting = wire::greeting(meeting);
        let challenge = match meeting.secret {
            Some(secret) => {
                Some(Challenge::send(&line, secret, &greeting, listener.local_addr()?)?)
            }
            None => line.send(&greeting, until).map(|()| None)?,
        };
        Ok(Self { line, challenge })
    }

    pub fn readable(&self) -> PollFd<'_> {
        self.line.readable()
    }

    pub fn into_line(self) -> Line {
        self.line
    }

    pub fn hear(&mut self) -> io::Result<Progress> {
        if let Some(challenge) = self.challenge.as_ref().filter(|_| !self.line.is_sealed()) {
            match challenge.judge(&mut self.line)? {
                None => return Ok(Progress::Silent),
                Some(false) => return Ok(Progress::Refused),
                Some(true) => {}
            }
        }
        Ok(if self.line.holds(size_of::<Hello>())? {
            Progress::SaidHello
        } else {
            Progress::Silent
        })
    }
}
