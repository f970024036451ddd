//! The picture: a panel for each contest, with time against size on logarithmic axes.

use rondel_schedule::file::Size;

use super::standings::{Contest, typical};
use crate::show::escape;

const COLUMNS: usize = 3;
const PANEL_WIDTH: f64 = 500.0;
const PANEL_HEIGHT: f64 = 270.0;
const HEADING: f64 = 52.0;
/// The axes within a panel. The legend is to their right.
const LEFT: f64 = 58.0;
const RIGHT: f64 = 318.0;
const TOP: f64 = 28.0;
const BOTTOM: f64 = 238.0;

const COLORS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f42c1", "#6e7781"];
const DASHES: [&str; 3] = ["none", "6 3", "2 2"];

const STYLE: &str = "\
text{font:11px 'DejaVu Sans',Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:15px;font-weight:bold}.caption{font-size:12px;font-weight:bold}
.x{text-anchor:middle}.y{text-anchor:end}.x,.y{font-size:10px;fill:#57606a}
path,polyline{fill:none}.grid{stroke:#e1e4e8}.chosen{fill:none;stroke:#1f2328}";

/// Maps logarithms to coordinates.
struct Axis {
    values: [f64; 2],
    places: [f64; 2],
}

impl Axis {
    /// With room for `margin`, a factor, at both ends.
    fn covering(values: impl Iterator<Item = f64>, margin: f64, places: [f64; 2]) -> Self {
        let (low, high) =
            values.fold((f64::MAX, 0.0), |(low, high), it| (it.min(low), it.max(high)));
        Self { values: [low / margin, high * margin], places }
    }

    fn place(&self, value: f64) -> f64 {
        let Self { values: [low, high], places: [from, to] } = *self;
        from + (to - from) * (value / low).ln() / (high / low).ln()
    }

    fn has(&self, value: f64) -> bool {
        (self.values[0]..=self.values[1]).contains(&value)
    }
}

/// An SVG picture of the contests that were measured.
pub fn plot(contests: &[Contest]) -> String {
    let contests: Vec<_> = contests.iter().filter(|it| it.measured().count() > 0).collect();
    let width = PANEL_WIDTH * contests.len().clamp(2, COLUMNS) as f64;
    let height = HEADING + PANEL_HEIGHT * contests.len().div_ceil(COLUMNS) as f64;
    let title = "Time per call against size in bytes";
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\">\n<title>{title}</title>\n<style>\n{STYLE}\n</style>\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n"
    );
    svg += &text(12.0, 22.0, "title", title);
    let note = "Rings mark what the rules choose. A line named with +N also stands for N other \
                algorithms that have the same schedule there.";
    svg += &text(12.0, 40.0, "note", note);
    for (at, contest) in contests.into_iter().enumerate() {
        let x = PANEL_WIDTH * (at % COLUMNS) as f64;
        let y = HEADING + PANEL_HEIGHT * (at / COLUMNS) as f64;
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(contest));
    }
    svg + "</svg>\n"
}

fn panel(contest: &Contest) -> String {
    // A barrier has a single case, of no bytes.
    let size = |bytes: usize| bytes.max(1) as f64;
    let cases: Vec<_> = contest.measured().map(|it| (it.bytes, typical(&it.rounds))).collect();
    let x = Axis::covering(cases.iter().map(|it| size(it.0)), 1.3, [LEFT, RIGHT]);
    let y = Axis::covering(cases.iter().flat_map(|it| it.1.clone()), 1.6, [BOTTOM, TOP]);
    let mut svg = text(LEFT, TOP - 9.0, "caption", &contest.title());

    let mut free_from = 0.0;
    for &(bytes, _) in &cases {
        let at = x.place(size(bytes));
        if at >= free_from {
            svg += &format!("<path class=\"grid\" d=\"M{at:.1} {TOP}V{BOTTOM}\"/>\n");
            svg += &text(at, BOTTOM + 14.0, "x", &short_size(bytes));
            free_from = at + 36.0;
        }
    }
    let steps: &[u64] = match y.values[1] / y.values[0] {
        ..8.0 => &[1, 2, 3, 5, 7],
        ..100.0 => &[1, 2, 5],
        _ => &[1],
    };
    for nanos in (0..12).flat_map(|power| steps.iter().map(move |step| step * 10u64.pow(power))) {
        let seconds = nanos as f64 * 1e-9;
        if y.has(seconds) {
            let at = y.place(seconds);
            svg += &format!("<path class=\"grid\" d=\"M{LEFT} {at:.1}H{RIGHT}\"/>\n");
            svg += &text(
                LEFT - 5.0,
                at + 3.5,
                "y",
                &format!("{:?}", std::time::Duration::from_nanos(nanos)),
            );
        }
    }
    svg += &format!("<path stroke=\"#8c959f\" d=\"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}\"/>\n");

    let line_height = ((PANEL_HEIGHT - TOP) / contest.candidates.len() as f64).min(14.0);
    for (index, alike) in contest.candidates.iter().enumerate() {
        let color = COLORS[index % COLORS.len()];
        let dashes = DASHES[index / COLORS.len() % DASHES.len()];
        let pen = format!("stroke=\"{color}\" stroke-width=\"1.5\" stroke-dasharray=\"{dashes}\"");
        let mut points = Vec::new();
        for (bytes, times) in &cases {
            let (x, y) = (x.place(size(*bytes)), y.place(times[index]));
            svg += &format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"1.8\" fill=\"{color}\"/>\n");
            points.push(match cases.len() {
                1 => format!("{LEFT},{y:.1} {RIGHT},{y:.1}"),
                _ => format!("{x:.1},{y:.1}"),
            });
        }
        svg += &format!("<polyline {pen} points=\"{}\"/>\n", points.join(" "));

        let level = TOP + 4.0 + line_height * index as f64;
        svg += &format!("<path {pen} d=\"M{} {level:.1}h18\"/>\n", RIGHT + 8.0);
        let is_default = |it: &&_| contest.cases.iter().any(|case| case.default == **it);
        let name = alike.iter().find(is_default).unwrap_or(&alike[0]);
        let others = if alike.len() > 1 { format!(" +{}", alike.len() - 1) } else { String::new() };
        svg += &text(RIGHT + 30.0, level + 4.0, "key", &format!("{name}{others}"));
    }
    for verdict in contest.verdicts() {
        let (x, y) = (x.place(size(verdict.case.bytes)), y.place(verdict.seconds));
        svg += &format!("<circle class=\"chosen\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.8\"/>\n");
    }
    svg
}

/// To the nearest unit, since a sum of counts may be just short of a round size.
fn short_size(bytes: usize) -> String {
    let unit = 1 << ((bytes + bytes / 16).max(1).ilog2() / 10 * 10);
    Size((bytes + unit / 2) / unit * unit).to_string().replace("iB", "")
}

fn text(x: f64, y: f64, class: &str, text: &str) -> String {
    format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>\n", escape(text))
}
