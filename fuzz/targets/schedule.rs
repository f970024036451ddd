//! A schedule file is refused, or can be written back, compiled and judged.
#![no_main]

use rondel_algorithms::prove;
use rondel_inspect::show::text;
use rondel_schedule::dump::{read_ron, ron};
use rondel_schedule::{Operands, Placement, compile};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let Ok(file) = read_ron(source).map_err(|error| error.to_string()) else { return };
    text(&file.algorithm, &file.schedules);
    let written = ron(&file.algorithm, file.needs_commutative, &file.schedules).unwrap();
    assert_eq!(read_ron(&written).as_ref(), Ok(&file), "{written}");
    if file.check_complete().is_ok() {
        let order = if file.needs_commutative { Operands::AnyOrder } else { Operands::InRankOrder };
        _ = prove(&file.schedules, order).map_err(|error| error.to_string());
    }
    // A proof stops at the first rank that is wrong, and an unproved schedule runs all the same.
    for schedule in &file.schedules {
        for placement in [Placement::Apart, Placement::InPlace] {
            _ = compile(schedule, placement).map_err(|error| error.to_string());
        }
    }
});
