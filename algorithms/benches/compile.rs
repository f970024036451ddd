//! What a cold start pays: choosing an algorithm, building one rank's part and compiling it.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion};
use rondel_algorithms::{Choice, Facts, Selector};
use rondel_schedule::{Collective, Placement, compile};

fn choosing(criterion: &mut Criterion) {
    let selector = Selector::default();
    // The last rule of the longest table.
    let facts = Facts { commutes: false, ..Facts::new(Collective::Allreduce, 16, 4 << 20) };
    criterion
        .bench_function("choose", |b| b.iter(|| black_box(&selector).choose(black_box(&facts))));
}

/// Each size is 16 times the last, so logarithmic growth shows as equal steps in time.
fn building_and_compiling(criterion: &mut Criterion) {
    for choice in Choice::all_listed() {
        let algorithm = choice.algorithm();
        let (collective, name) = (choice.collective(), algorithm.name);
        let mut group = criterion.benchmark_group(format!("{collective}/{name}"));
        let largest = if algorithm.logarithmic { 20 } else { 8 };
        for ranks in (4..=largest).step_by(4).map(|exponent| 1usize << exponent) {
            // A middle rank both sends and receives in a scan, and a root has the most children.
            let middle = ranks / 2;
            group.bench_function(BenchmarkId::new("build+compile", ranks), |b| {
                b.iter(|| {
                    let schedule = choice.sample(black_box(ranks), middle, middle);
                    compile(&schedule, Placement::Apart).expect("it compiles")
                });
            });
        }
        group.finish();
    }
}

fn main() {
    // There are hundreds of cases, most of microseconds.
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200))
        .sample_size(10)
        .nresamples(2000)
        .configure_from_args();
    choosing(&mut criterion);
    building_and_compiling(&mut criterion);
    criterion.final_summary();
}
