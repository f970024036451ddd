//! Adding algorithms of one's own.

use rondel_algorithms::{Choice, Written, register_opaque};

use crate::{Builder, Collective, Comm, Error, Result};

const PROVED_BY_DEFAULT: usize = 16;

/// Proving takes time in the cube of the ranks, or more.
const MOST_PROVED: usize = 512;

/// An algorithm to [register](Self::register).
///
/// ```
/// use rondel::{Algorithm, Builder, Collective, Sum};
///
/// /// Each rank passes its prefix to the next.
/// fn relay(s: &mut Builder) {
///     let mut prefix = s.input();
///     if let Some(below) = s.rank_below(1) {
///         let earlier = s.scratch_like(prefix);
///         s.recv(below, earlier);
///         prefix = s.reduce(s.output(), earlier, prefix);
///     }
///     s.round();
///     if let Some(above) = s.rank_above(1) {
///         s.send(above, prefix);
///     }
///     s.copy(s.output(), prefix);
/// }
///
/// Algorithm::new(Collective::Scan, "relay", relay).register()?;
/// let comm = rondel::init()?;
/// comm.using("scan=relay")?.scan(&mut [1.0; 8], Sum)?;
/// # Ok::<_, rondel::Error>(())
/// ```
#[must_use = "it is not known until it is registered"]
#[derive(derive_more::Debug)]
pub struct Algorithm {
    collective: Collective,
    name: String,
    #[debug(skip)]
    written: Written,
}

impl Algorithm {
    /// An algorithm whose `write` gives the part of [`Builder::rank`]. It must write the same steps
    /// whenever it is asked for the same call.
    pub fn new(
        collective: Collective,
        name: impl Into<String>,
        write: impl Fn(&mut Builder) + Send + Sync + 'static,
    ) -> Self {
        let written = Written {
            write: Box::new(write),
            serves: Box::new(|_| true),
            needs_commutative: false,
            proved_up_to: PROVED_BY_DEFAULT,
        };
        Self { collective, name: name.into(), written }
    }

    /// Says that it reduces out of rank order, so that it runs only with operators that commute.
    pub fn needs_commutative(mut self) -> Self {
        self.written.needs_commutative = true;
        self
    }

    /// Keeps it to the numbers of ranks that `serves` accepts, such as [`usize::is_power_of_two`].
    pub fn only_on(mut self, serves: impl Fn(usize) -> bool + Send + Sync + 'static) -> Self {
        self.written.serves = Box::new(serves);
        self
    }

    /// The most ranks that registering proves it on: 16 by default, and at most 512. On more, the
    /// first call proves it for its own ranks, unless that would take long.
    pub fn proved_up_to(mut self, ranks: usize) -> Self {
        self.written.proved_up_to = ranks;
        self
    }

    /// Proves it, and makes its name known to this process's settings, rules and communicators.
    ///
    /// Every rank registers it, before anything names it. Registering the same one again changes
    /// nothing. The error says what is wrong, and on how many ranks.
    pub fn register(self) -> Result<()> {
        let Self { collective, name, written } = self;
        if written.proved_up_to > MOST_PROVED {
            let limit = format_args!("can be proved on at most {MOST_PROVED} ranks");
            return Err(Error::of_algorithm(format_args!("{collective} {name:?} {limit}")));
        }
        written.register(collective, &name).map(drop).map_err(Error::of_algorithm)
    }

    /// Registers the name of an outside implementation, which has no schedule.
    ///
    /// Rules and tuning can then name it, and [`Comm::opaque_choice`] says when to call it. rondel's
    /// own calls pass over the rules that do.
    pub fn register_opaque(collective: Collective, name: &str) -> Result<()> {
        register_opaque(collective, name).map(drop).map_err(Error::of_algorithm)
    }

    /// The names of the built-in and then of the registered algorithms of `collective`.
    pub fn names(collective: Collective) -> Vec<&'static str> {
        Choice::listed(collective).map(|choice| choice.algorithm().name).collect()
    }
}

impl Comm {
    /// The [opaque](Algorithm::register_opaque) algorithm that the settings choose for `collective` on
    /// `bytes` with an operator that commutes, if they choose one. All ranks get the same answer.
    pub fn opaque_choice(&self, collective: Collective, bytes: usize) -> Option<&'static str> {
        let choice = self.context().usual_opaque_choice(collective, bytes)?;
        Some(choice.algorithm().name)
    }
}
