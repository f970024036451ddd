//! A rank of a job of two, with a real engine, whose only call is a scan along a chain.
//!
//! Rank 0 only sends and rank 1 only receives, so a test decides exactly who has to wait.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rondel_algorithms::Choice;
use rondel_progress::kernels::{Basic, Builtin, kernel};
use rondel_progress::{
    Chosen, Description, Engine, Fault, Group, Memory, Operands, Operator, OperatorKind, Progress,
    Stream, Ticket,
};
use rondel_schedule::{Collective, Placement, Shape, compile};
use rondel_transport::Frames;
use rondel_transport::shm::{NodeSleeper, SharedMemory};

/// Longer than any test.
pub const FOR_EVER: Duration = Duration::from_secs(3600);

/// The plans of rank 0, of rank 1, and of a rank that is alone.
pub static PLANS: LazyLock<[Chosen; 3]> = LazyLock::new(|| {
    let chain = Choice::parse(Collective::Scan, "chain").unwrap();
    [(2, 0), (2, 1), (1, 0)].map(|(ranks, rank)| {
        let schedule = chain.schedule(Shape::new(Collective::Scan, ranks, rank));
        let plan = Arc::new(compile(&schedule, Placement::Apart).unwrap());
        Chosen { plan, algorithm: chain.id() }
    })
});

/// The input, the output, and something to be dropped with them.
type Cargo = (Vec<u8>, Vec<u8>, Box<dyn Send>);

/// Runs its closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[derive(Clone)]
pub struct Rank {
    pub engine: Engine<SharedMemory>,
    /// What reduces; a sum unless replaced.
    pub operator: fn() -> Operator,
    pub stream: Stream,
    plan: &'static Chosen,
}

impl Rank {
    pub fn new(end: (SharedMemory, NodeSleeper), progress: Progress) -> Self {
        let rank = end.0.rank();
        let engine = Engine::new(end, progress, None, |_, id| id.to_string()).unwrap();
        let stream = engine.open_stream(0, Group::new(rank, 0..2));
        let operator = || Operator::Kernel(kernel(Builtin::Sum, Basic::U8).unwrap());
        Self { engine, operator, stream, plan: &PLANS[rank] }
    }

    /// The same engine, for calls that only copy, and involve no peer.
    pub fn alone(&self) -> Self {
        let stream = self.engine.open_stream(1, Group::new(0, [self.plan.plan.shape.rank]));
        Self { stream, plan: &PLANS[2], ..self.clone() }
    }

    /// Starts a scan of `bytes` ones.
    pub fn start(&self, bytes: usize) -> Ticket {
        self.start_with(bytes, ())
    }

    /// The same, with `passenger` in its cargo.
    pub fn start_with(&self, bytes: usize, passenger: impl Send + 'static) -> Ticket {
        let description = Description {
            collective: Collective::Scan,
            placement: Placement::Apart,
            staged: rondel_schedule::Staged::NONE,
            root: 0,
            operator: OperatorKind::Builtin(Builtin::Sum),
            basic: Some(Basic::U8),
            element_bytes: 1,
            input_bytes: bytes,
            output_bytes: bytes,
            shared_bytes: bytes,
            layouts: [None, None],
            stage: 0,
            handling: Default::default(),
        };
        let cargo: Cargo = (vec![1; bytes], vec![0; bytes], Box::new(passenger));
        let memory = |bytes: &mut Vec<u8>| Memory { base: bytes.as_mut_ptr(), ..Memory::default() };
        let locate = |(input, output, _): &mut Cargo| Operands {
            input: memory(input),
            output: memory(output),
            operator: (self.operator)(),
            sequel: None,
        };
        let choose = || Ok(self.plan.clone());
        // SAFETY: the cargo owns both buffers, which are as long as described.
        let started =
            unsafe { self.engine.start(self.stream, &description, choose, cargo, locate) };
        started.unwrap_or_else(|(failure, _)| panic!("{failure:?}"))
    }

    /// Waits for a call, and checks its sums.
    pub fn wait(&self, ticket: Ticket) -> Result<(), Fault> {
        // SAFETY: all calls are started with a `Cargo`.
        let ((_, output, _), outcome) = unsafe { self.engine.wait::<Cargo>(ticket) };
        outcome.map_err(|failure| failure.fault)?;
        assert!(output.iter().all(|&sum| usize::from(sum) == self.plan.plan.shape.rank + 1));
        Ok(())
    }
}
