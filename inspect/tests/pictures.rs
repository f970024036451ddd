//! Text, pictures, graphs, and the account of what each pass changed.

#[path = "../../schedule/tests/compile/generate.rs"]
#[allow(dead_code, reason = "the compiler's tests use the rest")]
mod generate;

use std::io::Write;
use std::process::{Command, Stdio};

use rondel_inspect::show::{self, View};
use rondel_schedule::{Builder, Collective, Placement, Plan, Schedule, Shape, compile};

use generate::chain;

/// Each rank sends its output and receives into it, which the compiler has to divert.
fn shift(ranks: usize) -> Vec<Schedule> {
    let part = |rank| {
        Builder::build(Shape::new(Collective::Allreduce, ranks, rank), |s| {
            s.copy(s.output(), s.input());
            s.round();
            s.send((rank + 1) % ranks, s.output());
            s.recv((rank + ranks - 1) % ranks, s.output());
        })
    };
    (0..ranks).map(part).collect()
}

/// The numbers of each element that starts with `tag`, in order.
fn numbers(picture: &str, tag: &str) -> Vec<Vec<usize>> {
    let of = |line: &str| line.split(['"', ' ', ',']).filter_map(|it| it.parse().ok()).collect();
    picture.lines().filter(|line| line.starts_with(tag)).map(of).collect()
}

fn boxes(picture: &str, kind: &str) -> Vec<Vec<usize>> {
    numbers(picture, &format!("<rect class=\"{kind}"))
}

#[test]
fn each_message_is_an_arrow_from_its_send_to_its_recv() {
    for view in [View::Rounds, View::Dag(Placement::Apart)] {
        let picture = show::svg("shift", &shift(7), view).unwrap();
        let (sends, recvs) = (boxes(&picture, "send"), boxes(&picture, "recv"));
        let arrows = numbers(&picture, "<polyline class=\"message");
        assert_eq!((boxes(&picture, "lane").len(), arrows.len()), (7, 7));
        for (rank, arrow) in arrows.iter().enumerate() {
            let (send, recv) = (&sends[rank], &recvs[(rank + 1) % 7]);
            assert_eq!(arrow[..2], [send[0] + send[2], send[1] + send[3] / 2]);
            assert_eq!(arrow[arrow.len() - 2..], [recv[0], recv[1] + recv[3] / 2]);
            assert!(arrow[0] < recv[0]);
        }
    }
    let alone = show::svg("shift", &shift(7)[..1], View::Rounds).unwrap();
    assert!(alone.contains("send out to 1") && !alone.contains("<polyline"));
}

#[test]
fn any_plan_is_drawn_with_every_step_and_edge_and_no_step_on_another() {
    for seed in 0..200 {
        let schedule = generate::valid(seed);
        let plan = compile(&schedule, Placement::Apart).unwrap();
        let draw = |view| show::svg("random", std::slice::from_ref(&schedule), view).unwrap();
        let steps = |picture: &str| ["send", "recv", "reduce", "copy"].map(|it| boxes(picture, it));
        let dag = draw(View::Dag(Placement::Apart));
        let edges = ["whole", "stream", "fused"]
            .map(|kind| numbers(&dag, &format!("<polyline class=\"{kind}")).len());
        assert_eq!(edges.iter().sum::<usize>(), plan.edges.len() / 2);
        assert_eq!(steps(&dag).concat().len(), plan.steps.len());
        let rounds = draw(View::Rounds);
        assert_eq!(steps(&rounds).concat().len(), schedule.rounds.concat().len());
        assert_eq!(boxes(&rounds, "fence").len(), schedule.fences.len());

        let all = steps(&draw(View::Passes(Placement::InPlace))).concat();
        for (index, a) in all.iter().enumerate() {
            let meets = |b: &Vec<usize>, axis| {
                a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]
            };
            assert!(!all[..index].iter().any(|b| meets(b, 0) && meets(b, 1)), "seed {seed}");
        }
    }
}

#[test]
fn a_schedule_that_deadlocks_is_still_drawn() {
    let stuck = [0, 1].map(|rank| {
        Builder::build(Shape::new(Collective::Allreduce, 2, rank), |s| {
            s.recv(1 - rank, s.output());
            s.send(1 - rank, s.output());
        })
    });
    let picture = show::svg("stuck", &stuck, View::Dag(Placement::Apart)).unwrap();
    let arrows = numbers(&picture, "<polyline class=\"message");
    assert!(arrows.len() == 2 && arrows.iter().any(|it| it[it.len() - 2] < it[0]), "{picture}");
}

#[test]
fn the_passes_show_the_steps_that_each_removed_and_added() {
    let text = show::passes("shift", &shift(2)[..1], Placement::Apart).unwrap();
    let diverted = "1 removed, 2 added
  rank 0
    - round 1: recv out from 1
    + round 1: recv tmp0 from 1
    + round 1: copy out = tmp0
scratch reuse";
    assert!(text.contains(diverted) && text.matches("no change").count() == 6, "{text}");
    let in_place = show::passes("shift", &shift(2)[..1], Placement::InPlace).unwrap();
    assert!(in_place.contains("- round 0: copy out = in"), "{in_place}");

    let picture = show::svg("shift", &shift(2), View::Passes(Placement::Apart)).unwrap();
    let marked = ["recv removed", "recv added", "copy added", "send added"];
    assert_eq!(marked.map(|kind| boxes(&picture, kind).len()), [2, 2, 2, 0]);
}

#[test]
fn a_name_stays_text_in_a_picture() {
    let picture = show::svg("</title><script>&lt;]]>\0\u{ffff}", &shift(2), View::Rounds).unwrap();
    assert_eq!(picture.matches("&lt;/title&gt;&lt;script&gt;&amp;lt;]]&gt;  :").count(), 2);
    assert!(!picture.contains("<script"));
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

#[test]
fn text_shows_the_scratch_and_the_rounds_of_each_rank() {
    assert_eq!(show::text("chain", &chain()), CHAIN_TEXT);
}

/// A name that would end a label or be read as an escape.
const AWKWARD_NAME: &str = "\"]; \\N &lt;\n\\";

fn chain_plans() -> [Plan; 2] {
    chain().map(|schedule| compile(&schedule, Placement::InPlace).unwrap())
}

#[test]
fn dot_shows_ranks_messages_and_streams() {
    let plans = chain_plans();
    let graph = show::dot(AWKWARD_NAME, &plans);
    for line in ["cluster_1", "r0s0 -> r1s0 [color=blue]", "r1s0 -> r1s1 [style=\"dashed,bold\"]"] {
        assert!(graph.contains(line), "{graph}");
    }
    assert!(!show::dot("chain", &plans[..1]).contains("r1s0"));
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_draws_a_graph_with_its_name_as_text() {
    let mut dot = Command::new("dot");
    dot.arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut dot = dot.spawn().expect("Graphviz is installed");
    let graph = show::dot(AWKWARD_NAME, &chain_plans());
    dot.stdin.take().unwrap().write_all(graph.as_bytes()).unwrap();
    let output = dot.wait_with_output().unwrap();
    let picture = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success());
    assert!(picture.contains("scan &quot;]; \\N &amp;lt; \\: 2"), "{picture}");
}
