//! The files of compositions, through `rondel verify` and `rondel dump`.

mod command;

use std::fs;
use std::path::Path;

use command::{assert_fails, output_of, save};
use rondel::{Comm, Composition, DumpFormat, Settings, Sum};

const RELEASED: &str = include_str!("compositions/version-1.ron");

fn sharded_step(comm: &Comm, name: &'static str) -> Composition {
    let mut c = comm.compose(name);
    let (gradient, weights) = (c.buffer(vec![0.0_f32; 2000]), c.buffer(vec![0.0_f32; 2000]));
    let (sum, own) = (c.temporary(1000), weights.slice(1000 * comm.rank()..).slice(..1000));
    c.reduce_scatter_block((gradient, sum), Sum);
    c.map(name, (sum.read(), own.write()), |(sum, own)| own.copy_from_slice(sum));
    c.allgather(weights);
    c
}

#[test]
fn the_files_that_a_job_writes_are_verified_and_shown_as_its_own_dump_is() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compositions");
    let _ = fs::remove_dir_all(&folder);
    let formats = [DumpFormat::Text, DumpFormat::Ron, DumpFormat::Dot, DumpFormat::Svg];
    let dumps = Settings::default().dump_to(&folder).spawn(2, |comm| {
        let c = sharded_step(&comm, "<a> \"b\"\n&");
        let dumps = formats.map(|format| c.dump(format).unwrap());
        c.finish().map(|_| dumps).unwrap()
    });
    let [text, _, dot, svg] = &dumps.as_ref().unwrap()[1];
    assert!(text.contains(r#"b1[4000..8000] = <a> "b" &(b2[0..4000]); streams from ["#), "{text}");
    assert!(dot.contains(r#"<a> \"b\" &amp;("#) && dot.contains("[color=blue]"), "{dot}");
    assert!(svg.contains(r#"&lt;a&gt; "b" &amp;("#) && svg.contains(r#"class="message""#), "{svg}");

    let names =
        fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let own =
        names.filter(|it| it.starts_with("composition-")).map(|it| format!("compositions/{it}"));
    let files = Vec::from_iter(own);
    assert!(
        output_of(&format!("verify {}", files.join(" ")))
            .ends_with("no race or deadlock on 2 ranks\n")
    );
    assert_fails(&format!("verify {}", files[0]), 2, &["is missing"]);
    assert_fails(&format!("verify {0} {0}", files[0]), 2, &["is already in"]);
    for (format, dump) in ["text", "ron", "dot", "svg"].into_iter().zip(&dumps.unwrap()[0]) {
        assert_eq!(output_of(&format!("dump --from {} --format {format}", files.join(" "))), *dump);
    }
}

#[test]
fn a_file_of_version_1_is_read_as_it_is_and_as_windows_saves_it() {
    save("composition-1.ron", RELEASED);
    save("composition-crlf.ron", format!("\u{feff}{}", RELEASED.replace('\n', "\r\n")));
    for name in ["composition-1.ron", "composition-crlf.ron"] {
        assert!(output_of(&format!("verify {name}")).contains("no race or deadlock"));
        assert_eq!(output_of(&format!("dump --from {name} --format ron")), RELEASED);
    }
}

#[test]
fn each_mistake_in_a_file_is_found() {
    let mistakes = [
        (
            "writes: [(1, 0, 4000)], follows: [2]",
            "writes: [(1, 0, 4000)]",
            1,
            "race for b2[0..4000]",
        ),
        ("writes: [(1, 4000, 8000)])", "writes: [(1, 3999, 8000)])", 1, "race for b1[3999..8000]"),
        ("meets: Nobody, after: [0]", "meets: Nobody", 1, "waits for part 0, but part 1 does not"),
        (r#"("size", "4000 bytes")"#, r#"("size", "8 bytes")"#, 1, "ranks disagree on the size"),
        ("Send(peer: 1, number: 1)", "Send(peer: 1, number: 7)", 1, "has no other end"),
        ("Send(peer: 1, number: 1)", "Send(peer: 2, number: 1)", 2, "there is no rank 2 among 2"),
        ("follows: [2]", "follows: [20]", 2, "which is not earlier"),
        ("(part: 1,", "(part: 9,", 2, "out of order"),
        ("(1, 0, 4000)", "(1, 4001, 4000)", 2, "ends before it starts"),
        ("version: 1", "version: 2", 2, "only 1 can be read"),
        ("meets: All", "meats: All", 2, "meats"),
    ];
    for (right, wrong, status, phrase) in mistakes {
        assert!(RELEASED.contains(right), "{right}");
        save("composition-wrong.ron", RELEASED.replacen(right, wrong, 1));
        assert_fails("verify composition-wrong.ron", status, &[phrase]);
    }
}
