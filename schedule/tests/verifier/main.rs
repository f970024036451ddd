//! The verifier accepts right plans, says where wrong ones go wrong, and survives any plan at all.

mod accepts;
mod as_written;
mod corruption;
mod fences;
mod inter;
mod samples;
mod wrong_merges;
mod wrong_plans;
mod wrong_schedules;

use rondel_schedule::{
    Builder, Collective, Defect, Operands, Placement, Plan, Schedule, Shape, VerifyError, compile,
    verify,
};

fn schedules(
    collective: Collective,
    ranks: usize,
    algorithm: impl Fn(&mut Builder),
) -> Vec<Schedule> {
    (0..ranks).map(|rank| Builder::build(Shape::new(collective, ranks, rank), &algorithm)).collect()
}

/// Compiles in place on the ranks that `in_place` picks, where they have such a form.
fn compile_all(schedules: &[Schedule], in_place: impl Fn(usize) -> bool) -> Vec<Plan> {
    let plan = |schedule: &Schedule| {
        let in_place = in_place(schedule.shape.rank) && schedule.shape.aliasing().is_some();
        compile(schedule, if in_place { Placement::InPlace } else { Placement::Apart }).unwrap()
    };
    schedules.iter().map(plan).collect()
}

fn apart(collective: Collective, ranks: usize, algorithm: impl Fn(&mut Builder)) -> Vec<Plan> {
    compile_all(&schedules(collective, ranks, algorithm), |_| false)
}

#[track_caller]
fn assert_rejected(plans: &[Plan], defect: Defect, phrases: &[&str]) -> VerifyError {
    let error = verify(plans, Operands::InRankOrder).expect_err("the plans are wrong");
    assert_says(&error, defect, phrases);
    error
}

#[track_caller]
fn assert_says(error: &VerifyError, defect: Defect, phrases: &[&str]) {
    assert_eq!(error.defect, defect, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no {phrase:?} in: {error}");
    }
}
