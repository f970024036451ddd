//! Writes the elements of a picture from the top down, and a legend of the arrows that it has.
//!
//! All text passes through [`Canvas::text`], which keeps it from being read as markup.

use std::collections::BTreeSet;
use std::fmt::{Arguments, Write};

use super::diagram::{Kind, Link, Mark, Tile};

pub(super) const MARGIN: usize = 12;
const LINE: usize = 22;
/// A dash of a stream, and the space after it.
const DASH_PERIOD: usize = 7;

const STYLE: &str = "\
text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1f2328}
.title{font-size:14px;font-weight:bold}.caption,.label{font-weight:bold}.label{fill:#57606a}
.lane{fill:#fff}.shaded{fill:#f3f5f7}.divider{stroke:#b6bec7;stroke-dasharray:2 3}
.send{fill:#d6e9ff}.recv{fill:#d4f4dc}.reduce{fill:#ffe8bf}.copy{fill:#e4e4e9}.fence{fill:#ffd9d9}
rect.added{stroke:#1a7f37;stroke-width:2}rect.removed{fill:#fff;stroke:#cf222e;stroke-dasharray:3 2}
text.removed{fill:#cf222e;text-decoration:line-through}
polyline{fill:none;stroke:#424a53;stroke-width:1.2;marker-end:url(#edge)}
.message{stroke:#0969da;marker-end:url(#near)}.far{stroke:#bf3989;marker-end:url(#far)}
.stream{stroke-dasharray:4 3}.fused{stroke-width:3}.folded{stroke:#bc4c00}
.shared{stroke:#8250df}.compute{fill:#ecdcff}";

const ARROWHEADS: [(&str, &str); 3] =
    [("edge", "#424a53"), ("near", "#0969da"), ("far", "#bf3989")];

#[derive(Clone, Copy)]
pub(super) struct Rect {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

/// In the monospaced font, whose letters are at most 0.61 of its size wide.
pub(super) fn text_width(text: &str) -> usize {
    (text.chars().count() * 67).div_ceil(10)
}

pub(super) struct Canvas {
    title: String,
    body: String,
    right: usize,
    /// Where the free space starts.
    pub bottom: usize,
    links: BTreeSet<Link>,
}

impl Canvas {
    pub fn new(title: String) -> Self {
        let (right, bottom) = (MARGIN + text_width(&title) * 14 / 11, MARGIN + LINE);
        let mut canvas =
            Self { title: escape(&title), body: String::new(), right, bottom, links: [].into() };
        canvas.text(MARGIN, bottom - 8, "title", &title);
        canvas
    }

    pub fn caption(&mut self, text: &str) {
        self.bottom += LINE;
        self.text(MARGIN, self.bottom - 4, "caption", text);
    }

    pub fn divider(&mut self, x: usize, top: usize, bottom: usize) {
        self.element(format_args!(r#"<path class="divider" d="M{x} {top}V{bottom}"/>"#));
    }

    pub fn step(&mut self, area: Rect, padding: usize, Tile { kind, text, mark, .. }: &Tile) {
        let kind = match kind {
            Kind::Send => "send",
            Kind::Recv => "recv",
            Kind::Reduce => "reduce",
            Kind::Copy => "copy",
            Kind::Fence => "fence",
            Kind::Compute => "compute",
        };
        let mark = match mark {
            Mark::Plain => "",
            Mark::Added => " added",
            Mark::Removed => " removed",
        };
        self.rect(area, &format!("{kind}{mark}"));
        let baseline = area.y + area.height / 2 + 4;
        self.text(area.x + padding, baseline, &format!("step{mark}"), text);
    }

    pub fn arrow(&mut self, link: Link, corners: &[(usize, usize)]) {
        self.links.insert(link);
        self.polyline(appearance(link).0, corners);
    }

    pub fn finish(mut self) -> String {
        let (mut x, y) = (MARGIN, self.bottom + LINE / 2);
        for (class, meaning) in self.links.clone().into_iter().map(appearance) {
            self.polyline(&format!("key {class}"), &[(x, y), (x + 30, y)]);
            self.text(x + 36, y + 4, "key", meaning);
            x += 60 + text_width(meaning);
        }
        let Self { title, body, right, bottom, .. } = self;
        let (width, height) = (right + MARGIN, bottom + LINE + MARGIN / 2);
        let heads = ARROWHEADS.map(|(id, color)| {
            format!(
                "<marker id=\"{id}\" markerUnits=\"userSpaceOnUse\" markerWidth=\"8\" \
                 markerHeight=\"8\" refX=\"7\" refY=\"4\" orient=\"auto\">\
                 <path d=\"M0 1L8 4L0 7z\" fill=\"{color}\"/></marker>\n"
            )
        });
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\">\n<title>{title}</title>\n\
             <style>\n{STYLE}\n</style>\n<defs>\n{}</defs>\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{body}</svg>\n",
            heads.concat()
        )
    }

    fn polyline(&mut self, class: &str, corners: &[(usize, usize)]) {
        let points = corners.iter().map(|(x, y)| format!("{x},{y}")).collect::<Vec<_>>().join(" ");
        // Out of step, the dashes of arrows that share a gutter would make a solid line.
        let phase = match class {
            "stream" => format!(r#" stroke-dashoffset="{}""#, corners[0].0 % DASH_PERIOD),
            _ => String::new(),
        };
        self.element(format_args!(r#"<polyline class="{class}" points="{points}"{phase}/>"#));
    }

    pub fn rect(&mut self, Rect { x, y, width, height }: Rect, class: &str) {
        self.right = self.right.max(x + width);
        self.element(format_args!(
            r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}" rx="3"/>"#
        ));
    }

    pub fn text(&mut self, x: usize, y: usize, class: &str, text: &str) {
        self.right = self.right.max(x + text_width(text));
        let text = escape(text);
        self.element(format_args!(r#"<text class="{class}" x="{x}" y="{y}">{text}</text>"#));
    }

    fn element(&mut self, element: Arguments) {
        writeln!(self.body, "{element}").expect("a string takes any text");
    }
}

/// Its class, and what the legend says of it.
fn appearance(link: Link) -> (&'static str, &'static str) {
    match link {
        Link::Message => ("message", "message"),
        Link::SharedMessage => ("message shared", "message that shares one write"),
        Link::MessageBetweenNodes => ("message far", "message between nodes"),
        Link::Whole => ("whole", "waits for the whole step"),
        Link::Stream => ("stream", "streams"),
        Link::Fused => ("fused", "reduced as it arrives"),
        Link::Folded => ("fused folded", "reduced in one pass"),
    }
}

/// `text`, so that it stays text within an element.
pub fn escape(text: &str) -> String {
    // XML has no way to write most of these.
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
