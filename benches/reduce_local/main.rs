//! The reduce kernels against Open MPI's `MPI_Reduce_local`, for every type and operator that both
//! have. `benches/reduce-local` runs it.
//!
//! The two work in place on the same memory and the same elements, in alternating batches. Each pays
//! for finding its code in every call. Pairs such as `MPI_DOUBLE_INT` are padded for MPI and packed
//! for rondel, as each holds them.

mod elements;
mod open_mpi;

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use open_mpi::{OpenMpi, Reduction};
use rondel_progress::kernels::{Basic, Builtin, Level, kernel};

/// Bytes in each operand: two of them fit the first cache level, and then the second.
const SIZES: [usize; 2] = [16 << 10, 128 << 10];
const LARGEST: usize = SIZES[1];
const BATCH_BYTES: usize = 8 << 20;
const ROUNDS: usize = 21;

#[repr(align(4096))]
struct Operand([u8; LARGEST]);

struct Memory {
    input: Box<Operand>,
    inout: Box<Operand>,
}

impl Memory {
    /// Loads the operands, and returns the nanoseconds that each of `calls` calls then takes.
    fn time(
        &mut self,
        [input, inout]: &[Vec<u8>; 2],
        calls: usize,
        reduce: impl Fn(*const u8, *mut u8),
    ) -> f64 {
        self.input.0[..input.len()].copy_from_slice(input);
        self.inout.0[..inout.len()].copy_from_slice(inout);
        let start = Instant::now();
        (0..calls).for_each(|_| reduce(self.input.0.as_ptr(), self.inout.0.as_mut_ptr()));
        start.elapsed().as_secs_f64() * 1e9 / calls as f64
    }
}

struct Case {
    op: Builtin,
    basic: Basic,
    theirs: Reduction,
}

impl Case {
    /// Nanoseconds a call, of rondel and of Open MPI, in the round with the median ratio.
    fn compare(&self, memory: &mut Memory, bytes: usize) -> [f64; 2] {
        let Self { op, basic, .. } = *self;
        let count = bytes / basic.fields().1;
        let packed_bytes = count * basic.size();
        let ours = |input, inout: *mut u8| {
            let kernel = kernel(black_box(op), black_box(basic)).expect("the case has a kernel");
            // SAFETY: `Memory` has loaded two disjoint operands of `packed_bytes`.
            unsafe { kernel(inout, input, inout, packed_bytes) }
        };
        // SAFETY: `Memory` has loaded two disjoint, aligned operands of `count` padded elements.
        let theirs = |input, inout| assert!(unsafe { self.theirs.apply(input, inout, count) });
        let pad = |both: &[Vec<u8>; 2]| both.each_ref().map(|it| elements::padded(basic, it));

        let rng = &mut fastrand::Rng::with_seed(1);
        let mut packed = [(); 2].map(|()| elements::random(basic, count, rng));
        memory.time(&packed, 1, ours);
        let result = memory.inout.0[..packed_bytes].to_vec();
        memory.time(&pad(&packed), 1, theirs);
        let expected = elements::packed(basic, &memory.inout.0[..bytes]);
        assert!(result == expected, "the results of {op} on {basic} differ");

        if op == Builtin::Product {
            packed[0] = elements::signs(basic, count, rng);
        }
        let (padded, calls) = (pad(&packed), BATCH_BYTES / bytes);
        let mut rounds = [(); ROUNDS]
            .map(|()| [memory.time(&packed, calls, ours), memory.time(&padded, calls, theirs)]);
        rounds.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
        rounds[ROUNDS / 2]
    }
}

/// Those of `all` that `words` name, or all if they name none.
fn named<T: Copy + ToString>(all: &[T], words: &[String]) -> Vec<T> {
    let named: Vec<_> = all.iter().copied().filter(|it| words.contains(&it.to_string())).collect();
    if named.is_empty() { all.to_vec() } else { named }
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (basics, ops) = (named(Basic::ALL, &words), named(Builtin::ALL, &words));
    let known = |word: &&String| {
        basics.iter().any(|it| it.to_string() == **word)
            || ops.iter().any(|it| it.to_string() == **word)
    };
    if let Some(word) = words.iter().find(|word| !known(word)) {
        return Err(format!("no type or operator is called {word}").into());
    }

    let mpi = OpenMpi::init()?;
    let cases: Vec<_> = (basics.iter())
        .flat_map(|&basic| ops.iter().map(move |&op| (op, basic)))
        .filter(|&(op, basic)| kernel(op, basic).is_some())
        .filter_map(|(op, basic)| Some(Case { op, basic, theirs: mpi.reduction(op, basic)? }))
        .collect();
    if cases.is_empty() {
        return Err("no such case exists in both libraries".into());
    }

    let [input, inout] = [(); 2].map(|()| Box::new(Operand([0; LARGEST])));
    let mut memory = Memory { input, inout };
    let mut summary = String::new();
    println!("type        operator      KiB  rondel ns  Open MPI ns  speed-up");
    for bytes in SIZES {
        let kib = bytes >> 10;
        let mut ratios = Vec::new();
        for case @ Case { op, basic, .. } in &cases {
            let [ours, theirs] = case.compare(&mut memory, bytes);
            println!("{basic:11} {op:11} {kib:5} {ours:10.0} {theirs:12.0} {:9.2}", theirs / ours);
            ratios.push((theirs / ours, case));
        }
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = (ratios.iter().map(|it| it.0.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let slower = ratios.iter().filter(|it| it.0 < 1.0).count();
        let (worst, Case { op, basic, .. }) = ratios[0];
        summary += &format!(
            "{kib} KiB: geometric mean {mean:.2}, worst {worst:.2} ({op} on {basic}), {slower} under 1\n"
        );
    }
    print!("\n{} cases at level {}, all results equal\n{summary}", cases.len(), Level::best());
    Ok(mpi.finalize()?)
}
