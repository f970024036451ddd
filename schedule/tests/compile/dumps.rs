//! Text, RON and DOT, and what reading a file refuses.

use std::io::Write;
use std::process::{Command, Stdio};

use fastrand::Rng;
use rondel_schedule::dump::{self, ScheduleFile, read_ron};
use rondel_schedule::file::MAX_FILE_BYTES;
use rondel_schedule::{Builder, Collective, Placement, Plan, Schedule, Shape, compile};

use crate::generate;

fn chain() -> [Schedule; 2] {
    [0, 1].map(|rank| {
        Builder::build(Shape::new(Collective::Scan, 2, rank), |s| {
            s.cut(2);
            if rank == 0 {
                s.send(1, s.input().wrapping(1, 2));
                s.copy(s.output(), s.input());
            } else {
                let (input, output) = (s.input().wrapping(1, 2), s.output().wrapping(1, 2));
                let earlier = s.scratch_like(input);
                s.recv(0, earlier);
                s.round();
                s.reduce(output, earlier, input);
            }
        })
    })
}

const CHAIN_TEXT: &str = "\
scan chain: 2 ranks, 2 blocks

rank 0
  round 0
    send in[1..2, 0..1] to 1
    copy out = in

rank 1
  tmp0 sized like in[1..2, 0..1]
  round 0
    recv tmp0 from 0
  round 1
    reduce out[1..2, 0..1] = tmp0 ∘ in[1..2, 0..1]
";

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
fn text_and_ron_show_a_step_a_line_and_omit_defaults() {
    assert_eq!(dump::text("chain", &chain()), CHAIN_TEXT);
    assert_eq!(dump::ron("chain", false, &chain()).unwrap(), CHAIN_RON);
}

#[test]
fn any_schedule_reads_back_equal() {
    for seed in 0..1000 {
        let file = ScheduleFile {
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
        ("version: 1", "version: 2, novel: 1", 2, "version 2"),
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

/// A name that would end a label or be read as an escape.
const AWKWARD_NAME: &str = "\"]; \\N &lt;\n\\";

fn chain_plans() -> [Plan; 2] {
    chain().map(|schedule| compile(&schedule, Placement::InPlace).unwrap())
}

#[test]
fn dot_shows_ranks_messages_and_streams() {
    let plans = chain_plans();
    let graph = dump::dot(AWKWARD_NAME, &plans);
    for line in ["cluster_1", "r0s0 -> r1s0 [color=blue]", "r1s0 -> r1s1 [style=\"dashed,bold\"]"] {
        assert!(graph.contains(line), "{graph}");
    }
    assert!(!dump::dot("chain", &plans[..1]).contains("r1s0"));
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_draws_a_graph_with_its_name_as_text() {
    let mut dot = Command::new("dot");
    dot.arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut dot = dot.spawn().expect("Graphviz is installed");
    let graph = dump::dot(AWKWARD_NAME, &chain_plans());
    dot.stdin.take().unwrap().write_all(graph.as_bytes()).unwrap();
    let output = dot.wait_with_output().unwrap();
    let picture = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success());
    assert!(picture.contains("scan &quot;]; \\N &amp;lt; \\: 2"), "{picture}");
}
