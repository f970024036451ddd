//! Adding algorithms of one's own.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rondel_algorithms::{Choice, Written, register_opaque};
use rondel_schedule::Operands;

use crate::{Builder, Collective, Comm, Dump, Error, Result};

const PROVED_BY_DEFAULT: usize = 16;

/// Proving takes time in the cube of the ranks, or more.
const MOST_PROVED: usize = 512;

/// An algorithm to [register](Self::register), or to [dump](Self::dump), [prove](Self::prove) and
/// [simulate](Self::simulate) with no job.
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
#[derive(Clone, derive_more::Debug)]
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
        let written = Written::new(move |s, _| write(s), PROVED_BY_DEFAULT);
        Self { collective, name: name.into(), written }
    }

    /// An algorithm whose `write` also gets one of `values`, which are below 4,096.
    ///
    /// `NAME:3` chooses the value 3 wherever an algorithm is named, and `NAME` the least or the
    /// [default](Self::default_parameter). Registering proves the least three, 4, 8 and the default.
    /// The first call with any other value proves that.
    pub fn with_parameter(
        collective: Collective,
        name: impl Into<String>,
        values: RangeInclusive<usize>,
        write: impl Fn(&mut Builder, usize) + Send + Sync + 'static,
    ) -> Self {
        let written = Written { values: Some(values), ..Written::new(write, PROVED_BY_DEFAULT) };
        Self { collective, name: name.into(), written }
    }

    /// Says that it reduces out of rank order, so that it runs only with operators that commute.
    pub fn needs_commutative(mut self) -> Self {
        self.written.operands = Operands::given(true, self.written.operands == Operands::Exact);
        self
    }

    /// Says that it is only for operators that give the same bits in any order and grouping, so that
    /// each rank may reduce in its own way.
    ///
    /// Those are the built-in ones, but for a sum, product or mean of floating-point numbers. Rules pass
    /// over it in any other call, and forcing it there is an error.
    pub fn exact_only(mut self) -> Self {
        self.written.operands = Operands::Exact;
        self
    }

    /// The value of its [parameter](Self::with_parameter) that its bare name stands for, and that
    /// [`dump`](Self::dump), [`prove`](Self::prove) and [`simulate`](Self::simulate) use.
    pub fn default_parameter(mut self, value: usize) -> Self {
        self.written.default_value = Some(value);
        self
    }

    /// Keeps it to the numbers of ranks that `serves` accepts, such as [`usize::is_power_of_two`].
    pub fn only_on(mut self, serves: impl Fn(usize) -> bool + Send + Sync + 'static) -> Self {
        self.written.serves = Arc::new(serves);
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

    /// Its schedules on any number of `ranks` of one node. It need not be registered, or right.
    pub fn dump(&self, ranks: usize) -> Result<Dump> {
        let choice = self.written.clone().unregistered(self.collective, &self.name);
        Dump::on_one_node(choice.map_err(Error::of_algorithm)?, ranks)
    }

    /// The same for a built-in, registered or loaded algorithm, such as `knomial:4`.
    pub fn dump_named(collective: Collective, name: &str, ranks: usize) -> Result<Dump> {
        Dump::on_one_node(Choice::parse(collective, name).map_err(Error::of_algorithm)?, ranks)
    }

    /// [Proves](Dump::prove) it on `ranks`.
    pub fn prove(&self, ranks: usize) -> Result<()> {
        self.dump(ranks)?.prove()
    }

    /// [Predicts](Dump::simulate) its time on `ranks` of the default machine.
    pub fn simulate(&self, ranks: usize, bytes: usize) -> Result<Duration> {
        self.dump(ranks)?.simulate(bytes)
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
