//! The environment that a launcher leaves for a rank.

use rondel_transport::ConnectError;

/// Looks a variable up by its name.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// An empty variable counts as unset.
    pub fn get(self, name: &str) -> Option<String> {
        self.0(name).filter(|text| !text.is_empty())
    }

    pub fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn text(self, name: &str) -> Result<String, ConnectError> {
        self.get(name).ok_or_else(|| ConnectError::Launcher(format!("{name} is not set")))
    }

    pub fn number(self, name: &str) -> Result<u32, ConnectError> {
        let text = self.text(name)?;
        let number = text.trim().parse();
        number.map_err(|_| ConnectError::Launcher(format!("{name} is {text:?}, not a number")))
    }

    /// A rank and the size of its job, from the variables with these names.
    pub fn place(self, rank: &str, ranks: &str) -> Result<Place, ConnectError> {
        Place::new(self.number(rank)?, self.number(ranks)?)
            .map_err(|cause| ConnectError::Launcher(format!("{cause}: check {rank} and {ranks}")))
    }
}

/// A rank, and the size of a job that has it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rank: usize,
    pub ranks: usize,
}

impl Place {
    pub fn new(rank: u32, ranks: u32) -> std::io::Result<Self> {
        if rank >= ranks {
            return Err(std::io::Error::other(format!("a job of {ranks} has no rank {rank}")));
        }
        Ok(Self { rank: rank as usize, ranks: ranks as usize })
    }
}
