//! Schedule files, and what reading one refuses.

use fastrand::Rng;
use rondel_schedule::dump::{self, ScheduleFile, read_ron};
use rondel_schedule::file::MAX_FILE_BYTES;

use crate::generate::{self, chain};

const CHAIN_RON: &str = r#"(
    version: 1,
    collective: "scan",
    algorithm: "chain",
    ranks: 2,
    cut: 2,
    schedules: [
        (
            rank: 0,
            rounds: [
                [
                    Send(peer: 1, from: "in[1..2, 0..1]"),
                    Copy(to: "out", from: "in"),
                ],
            ],
        ),
        (
            rank: 1,
            scratch: [
                "in[1..2, 0..1]",
            ],
            rounds: [
                [
                    Recv(peer: 0, to: "tmp0"),
                ],
                [
                    Reduce(to: "out[1..2, 0..1]", left: "tmp0", right: "in[1..2, 0..1]"),
                ],
            ],
        ),
    ],
)
"#;

#[test]
fn ron_shows_a_step_a_line_and_omits_defaults() {
    assert_eq!(dump::ron("chain", false, &chain()).unwrap(), CHAIN_RON);
}

#[test]
fn any_schedule_reads_back_equal() {
    for seed in 0..1000 {
        let file = ScheduleFile {
            exact_only: false,
            algorithm: "a \"name\" \\ ∘".into(),
            needs_commutative: seed % 2 == 0,
            schedules: vec![generate::valid(seed)],
        };
        let text = dump::ron(&file.algorithm, file.needs_commutative, &file.schedules).unwrap();
        assert_eq!(read_ron(&text), Ok(file), "{text}");
    }
}

#[test]
fn only_schedules_of_one_call_share_a_file() {
    let mut schedules = chain();
    schedules[1].shape.ranks = 3;
    assert!(dump::ron("chain", false, &schedules).is_err());
    assert!(dump::ron("chain", false, &[]).is_err());
}

fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn a_byte_order_mark_crlf_and_comments_change_nothing() {
    let text = from_windows(&CHAIN_RON.replace("ranks: 2,", "ranks: /* two */ 2, // of them"));
    assert_eq!(read_ron(&text).unwrap().schedules, chain());
}

#[test]
fn a_mistake_names_its_line_and_cause() {
    for (right, wrong, line, cause) in [
        ("version: 1", "version: 3, novel: 1", 2, "version 3; only 1 to 2"),
        ("    version: 1,\n", "", 31, "`version`"),
        ("\"scan\"", "\"scna\"", 3, "no collective is called"),
        ("\"chain\"", "\"\"", 4, "needs a name"),
        ("ranks: 2", "ranks: 0", 5, "number of ranks"),
        ("ranks: 2", "ranks: \"2\"", 5, "integer"),
        ("cut: 2", "cuts: 2", 6, "`cuts`"),
        ("cut: 2", "cut: 99999999999", 6, "number of blocks"),
        ("cut: 2", "cut: 2, root: 1", 6, "scan has no root"),
        ("peer: 1", "peer: 7", 12, "rank 0, round 0, step 0"),
        ("peer: 1", "peer: 1, tag: 3", 12, "`tag`"),
        ("Copy(", "Move(", 13, "`Move`"),
        ("to: \"out\",", "to: \"out\"", 13, "comma"),
        ("to: \"out\",", "to: \"in\",", 13, "may not write"),
        ("from: \"in\"", "from: \"in[2]\"", 13, "out of bounds"),
        ("rank: 1", "rank: 0", 18, "already"),
        ("rank: 1", "rank: 2", 18, "no rank 2"),
        ("to: \"tmp0\"", "to: \"tmp1\"", 24, "no tmp1"),
    ] {
        let text = CHAIN_RON.replace(right, wrong);
        let error = read_ron(&text).unwrap_err();
        let is_placed = error.to_string().starts_with(&format!("line {line}: "));
        assert!(is_placed && error.cause.contains(cause), "{wrong}: {error}");
        assert_eq!(read_ron(&from_windows(&text)), Err(error));
    }
}

#[test]
fn files_past_a_limit_are_refused_briefly() {
    let strided = "in[1000000000 from 0, 1 of every 2]";
    for (text, cause) in [
        (" ".repeat(MAX_FILE_BYTES + 1), "32 MiB"),
        (CHAIN_RON.replace("\"scan\"", &"[".repeat(100_000)), "too deeply"),
        (CHAIN_RON.replace("scan", &"long".repeat(100_000)), "no collective"),
        (CHAIN_RON.replace("cut: 2", "cut: 2000000000").replace("in[1..2, 0..1]", strided), "runs"),
    ] {
        let error = read_ron(&text).unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 1000, "{error}");
    }
}

#[test]
fn a_garbled_file_is_read_or_refused_but_never_panics() {
    let mut rng = Rng::with_seed(1);
    for seed in 0..2000 {
        let mut text = dump::ron("random", false, &[generate::valid(seed)]).unwrap();
        let at = rng.usize(..text.len());
        let junk = ["", "0", "9", "4294967295", "\"", "[", "]", "(", ",", "..", "/*", "\\", "∘"];
        text.replace_range(at..at + rng.usize(..2), rng.choice(junk).unwrap());
        if let Err(error) = read_ron(&text) {
            assert!((1..=text.lines().count() + 1).contains(&error.line), "{error}");
        }
    }
}

#[test]
fn a_file_names_chunks_and_lists_in_place_and_has_a_fence_first_in_its_round() {
    let file = |steps: &str| {
        let head = r#"version: 1, collective: "alltoall", algorithm: "x", ranks: 3, cut: 2"#;
        read_ron(&format!(
            "({head}, schedules: [(rank: 0, lists: [[2, 0], [2, 0]], rounds: [[\n{steps}]])])"
        ))
    };
    let copies = r#"Fence, Copy(to: "out[list0]", from: "out[list1]"),
        Copy(to: "out[2, 0].chunk[1]", from: "out.flat[5, 1]")"#;
    let schedule = &file(copies).unwrap().schedules[0];
    assert_eq!(Vec::from_iter(schedule.fences.keys()), [&0]);
    let plan = rondel_schedule::compile(schedule, rondel_schedule::Placement::Apart).unwrap();
    assert_eq!(plan.steps, [], "each copies a region onto itself");
    for (steps, cause) in [
        (r#"Send(peer: 0, from: "in"), Fence"#, "must be the first of its round"),
        ("SlidingFence(window: 0)", "at least one round"),
        (r#"Fence, Send(peer: 0, from: "in[1].chunk[2]")"#, "a block has 2 chunks"),
        (r#"Fence, Send(peer: 3, from: "in[1].chunk[1]")"#, "step 0 (send in[1].chunk[1] to 3)"),
    ] {
        let error = file(steps).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(cause), "{error}");
    }
}
