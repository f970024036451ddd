//! Whatever a PMI server says is either a successful reply to the command, or an error.
#![no_main]

use rondel_launch::pmi::Reply;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    for command in ["response_to_init", "maxes", "my_kvsname", "get_result", "barrier_out"] {
        let Ok(reply) = Reply::parse(line, command) else { continue };
        assert_eq!(reply.text("cmd"), Ok(command));
        assert_eq!(reply.text("rc").unwrap_or("0"), "0");
        for key in ["kvsname", "value", "vallen_max"] {
            let text = reply.text(key).ok();
            assert!(text.is_none_or(|text| !text.bytes().any(|it| it.is_ascii_whitespace())));
            assert_eq!(reply.number(key).ok(), text.and_then(|text| text.parse().ok()));
        }
    }
});
