//! A schedule or composition file is refused, or can be written back, compiled and judged.
#![no_main]

use rondel_algorithms::prove;
use rondel_inspect::show::{composition, text};
use rondel_schedule::dump::{read_ron, ron_for};
use rondel_schedule::outline::OutlineFile;
use rondel_schedule::{Placement, compile};

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(file) = OutlineFile::read("fuzzed", source) {
        _ = [composition::text, composition::dot, composition::svg].map(|show| show(&file));
        assert_eq!(OutlineFile::read("written", &file.ron()).ok().as_ref(), Some(&file));
        _ = file.missing_rank().is_none().then(|| file.check());
    }
    let Ok(file) = read_ron(source).map_err(|error| error.to_string()) else { return };
    text(&file.algorithm, &file.schedules);
    let written = ron_for(&file.algorithm, file.operands(), &file.schedules).unwrap();
    let again = read_ron(&written).unwrap();
    assert_eq!((again.operands(), &again.algorithm), (file.operands(), &file.algorithm));
    assert_eq!(again.schedules, file.schedules, "{written}");
    if file.check_complete().is_ok() {
        _ = prove(&file.schedules, file.operands()).map_err(|error| error.to_string());
    }
    // A proof stops at the first rank that is wrong, and an unproved schedule runs all the same.
    for schedule in &file.schedules {
        for placement in [Placement::Apart, Placement::InPlace] {
            _ = compile(schedule, placement).map_err(|error| error.to_string());
        }
    }
});
