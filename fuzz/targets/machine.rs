//! A machine file is refused, or places any number of ranks that it has room for.
#![no_main]

use rondel_inspect::simulate::Machine;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let read = Machine::read("machine.ron", text).map_err(|error| error.to_string());
    let Ok(machine) = read else { return };
    for ranks in [1, 2, 100] {
        if let Ok(Some(nodes)) = machine.place(ranks).map_err(|error| error.to_string()) {
            assert_eq!(nodes.ranks(), ranks);
        }
    }
});
