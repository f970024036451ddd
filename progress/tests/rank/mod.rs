//! A rank of a job of two, with a real engine, whose only call is a scan along a chain.
//!
//! Rank 0 only sends and rank 1 only receives, so a test decides exactly who has to wait.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rondel_algorithms::Choice;
use rondel_progress::kernels::{Basic, Builtin};
use rondel_progress::{
    Cause, Description, Engine, Group, Linger, Memory, Operands, Operator, OperatorKind, Program,
    Progress, Sequel, Stage, Start, Stream, Ticket,
};
use rondel_schedule::{Collective, Placement, Shape, compile};
use rondel_transport::Sleep;
use rondel_transport::shm::SharedMemory;

/// Longer than any test.
pub const FOR_EVER: Duration = Duration::from_secs(3600);

/// The programs of rank 0 and of rank 1: with the other and alone, each for stages 0 to 2.
pub static PROGRAMS: LazyLock<[[[Arc<Program>; 3]; 2]; 2]> = LazyLock::new(|| {
    let chain = Choice::parse(Collective::Scan, "chain").unwrap();
    let bind = |group: Group| {
        let schedule = chain.schedule(Shape::new(Collective::Scan, group.ranks(), group.rank()));
        let plan = compile(&schedule, Placement::Apart).unwrap();
        [0, 1, 2].map(|stage| {
            Program::bind(&plan, chain.id(), &group, &scan(0, stage), 0..=usize::MAX)
                .unwrap()
                .into()
        })
    };
    [0, 1].map(|rank| [Group::new(rank, 0..2), Group::new(0, [rank])].map(bind))
});

fn scan(bytes: usize, stage: u8) -> Description {
    Description {
        operator: OperatorKind::Builtin(Builtin::Sum),
        basic: Some(Basic::U8),
        stage,
        input_bytes: bytes,
        output_bytes: bytes,
        shared_bytes: bytes,
        ..Description::empty(Collective::Scan)
    }
}

type Between = Box<dyn FnOnce() + Send>;

struct Cargo {
    /// The input and the output.
    buffers: [Vec<u8>; 2],
    /// If there is to be a second stage: its program, and what runs before it.
    second: &'static Arc<Program>,
    between: Option<Between>,
    _passenger: Box<dyn Send>,
}

impl Cargo {
    fn operands(&mut self) -> Operands {
        let [input, output] =
            self.buffers.each_mut().map(|it| Memory { base: it.as_mut_ptr(), site: None });
        let sequel = Sequel { next: second_stage, state: std::ptr::from_mut(self).cast() };
        Operands {
            input,
            output,
            sequel: self.between.as_ref().and(Some(sequel)),
            ..Operands::default()
        }
    }
}

/// # Safety
/// `state` is the cargo of a call whose first stage has finished.
unsafe fn second_stage(state: *mut ()) -> Result<Option<Stage>, Cause> {
    // SAFETY: the caller's promise.
    let cargo = unsafe { &mut *state.cast::<Cargo>() };
    cargo.between.take().expect("a sequel runs once")();
    cargo.buffers[1].fill(0);
    Ok(Some((scan(cargo.buffers[0].len(), 2), cargo.second.clone(), cargo.operands())))
}

/// Runs its closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

pub struct Rank<T: Sleep = SharedMemory> {
    pub engine: Engine<T>,
    /// What reduces; a sum unless replaced.
    pub operator: fn() -> Operator,
    pub stream: Stream,
    /// In the job.
    rank: usize,
    is_alone: bool,
}

impl<T: Sleep> Clone for Rank<T> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), ..*self }
    }
}

impl<T: Sleep> Rank<T> {
    pub fn new(end: (T, T::Sleeper), progress: Progress) -> Self {
        let rank = end.0.rank();
        let engine = Engine::new(end, progress, None).unwrap();
        let stream = engine.with(|it| it.open_stream(0, 0, Group::new(rank, 0..2))).unwrap();
        Self { engine, operator: Operator::default, stream, rank, is_alone: false }
    }

    /// The same engine, for calls that only copy, and involve no peer.
    pub fn alone(&self) -> Self {
        let stream =
            self.engine.with(|it| it.open_stream(1, 1, Group::new(0, [self.rank]))).unwrap();
        Self { stream, is_alone: true, ..self.clone() }
    }

    /// Closes the engine without waiting for the other rank to do so.
    pub fn close(&self, patience: Duration) {
        self.engine.close(patience, Linger::Never);
    }

    fn programs(&self) -> &'static [Arc<Program>; 3] {
        &PROGRAMS[self.rank][usize::from(self.is_alone)]
    }

    /// Starts a scan of `bytes` ones.
    pub fn start(&self, bytes: usize) -> Ticket {
        self.start_with(bytes, ())
    }

    /// The same, with `passenger` in its cargo.
    pub fn start_with(&self, bytes: usize, passenger: impl Send + 'static) -> Ticket {
        self.launch(bytes, Box::new(passenger), None)
    }

    /// Starts a scan of two stages, each of which scans `bytes` ones. Its sequel runs `between` them.
    pub fn start_with_sequel(
        &self,
        bytes: usize,
        between: impl FnOnce() + Send + 'static,
    ) -> Ticket {
        self.launch(bytes, Box::new(()), Some(Box::new(between)))
    }

    fn launch(&self, bytes: usize, passenger: Box<dyn Send>, between: Option<Between>) -> Ticket {
        let program = &self.programs()[usize::from(between.is_some())];
        let description = &scan(bytes, between.is_some().into());
        let buffers = [vec![1; bytes], vec![0; bytes]];
        let cargo = Cargo { buffers, second: &self.programs()[2], between, _passenger: passenger };
        let locate =
            |cargo: &mut Cargo| Operands { operator: (self.operator)(), ..cargo.operands() };
        let start = Start { stream: self.stream, timeout_ms: 0, program, description };
        // SAFETY: the cargo owns both buffers, which are as long as described.
        let started = unsafe { self.engine.start(&start, cargo, locate) };
        started.unwrap_or_else(|(error, _)| panic!("{error}"))
    }

    /// Waits for a call, and checks its sums.
    pub fn wait(&self, ticket: Ticket) -> Result<(), Cause> {
        // SAFETY: all calls are started with a `Cargo`.
        let (Cargo { buffers: [_, output], .. }, outcome) =
            unsafe { self.engine.wait::<Cargo>(ticket) };
        outcome.map_err(|error| error.cause)?;
        let ranks_summed = if self.is_alone { 1 } else { self.rank + 1 };
        assert!(output.iter().all(|&sum| usize::from(sum) == ranks_summed));
        Ok(())
    }
}
