//! Gives a diagram its coordinates, in pixels, and draws it.
//!
//! No arrow passes behind a step: it changes height only in the gaps between columns, and crosses a
//! column in the gutter below a row.

use std::collections::BTreeMap;
use std::ops::Range;

use super::canvas::{Canvas, MARGIN, Rect, text_width};
use super::diagram::{Arrow, Column, Diagram};

const TILE_HEIGHT: usize = 18;
const TILE_PADDING: usize = 5;
const GUTTER: usize = 6;
const ROW: usize = TILE_HEIGHT + GUTTER;
const LANE_PADDING: usize = 5;
const LABEL_LINE: usize = 14;
const HEADER: usize = 22;
/// The gap before a column that no arrow enters, the least before one that some do, and the most.
const GAPS: [usize; 3] = [20, 36, 480];

#[derive(Clone, Copy, Default)]
struct Track {
    /// The empty stretch before the column.
    gap: usize,
    left: usize,
    width: usize,
}

pub(super) fn draw(canvas: &mut Canvas, diagram: &Diagram) {
    let has_rounds = diagram.tiles.iter().any(|tile| tile.column.round.is_some());
    let top = canvas.bottom + GUTTER;
    let (lanes, tops) = stack(diagram, top + if has_rounds { HEADER } else { 0 });
    let bottom = lanes.last().map_or(top, |lane| lane.end);
    let labels = diagram.lanes.iter().flatten().map(|line| text_width(line)).max().unwrap_or(0);
    let left = MARGIN + 2 * LANE_PADDING + labels;
    let tracks = tracks(diagram, &tops, left);
    let right = tracks.values().last().map_or(left, |it| it.left + it.width) + GAPS[0] / 2;

    for (index, (lane, lines)) in lanes.iter().zip(&diagram.lanes).enumerate() {
        let (y, height) = (lane.start, lane.len());
        let class = if index.is_multiple_of(2) { "lane shaded" } else { "lane" };
        canvas.rect(Rect { x: MARGIN, y, width: right - MARGIN, height }, class);
        let first = y + (height - lines.len() * LABEL_LINE) / 2 + LABEL_LINE - 3;
        for (line, text) in lines.iter().enumerate() {
            canvas.text(MARGIN + LANE_PADDING, first + line * LABEL_LINE, "label", text);
        }
    }
    let mut last_round = None;
    for (column, track) in &tracks {
        if let Some(round) = column.round.filter(|_| column.round != last_round) {
            canvas.divider(track.left - GAPS[0] / 2, top, bottom);
            canvas.text(track.left, top + HEADER - 8, "label", &format!("round {round}"));
        }
        last_round = column.round;
    }
    for arrow in &diagram.arrows {
        canvas.arrow(arrow.link, &route(diagram, arrow, &tracks, &tops));
    }
    for (tile, &y) in diagram.tiles.iter().zip(&tops) {
        let Track { left: x, width, .. } = tracks[&tile.column];
        canvas.step(Rect { x, y, width, height: TILE_HEIGHT }, TILE_PADDING, tile);
    }
    canvas.bottom = bottom + GUTTER;
}

/// The height of each lane, and the top of each tile.
fn stack(diagram: &Diagram, mut top: usize) -> (Vec<Range<usize>>, Vec<usize>) {
    let mut stacks = BTreeMap::<_, usize>::new();
    let mut most = vec![1; diagram.lanes.len()];
    let mut rows = Vec::with_capacity(diagram.tiles.len());
    for tile in &diagram.tiles {
        let count = stacks.entry((tile.lane, tile.column)).or_default();
        rows.push(*count);
        *count += 1;
        most[tile.lane] = most[tile.lane].max(*count);
    }
    let mut lanes = Vec::with_capacity(most.len());
    for (rows, label) in most.iter().zip(&diagram.lanes) {
        let height = (rows * ROW - GUTTER).max(label.len() * LABEL_LINE) + 2 * LANE_PADDING;
        lanes.push(top..top + height);
        top += height;
    }
    let tiles = diagram.tiles.iter().zip(rows);
    let tops = tiles.map(|(tile, row)| lanes[tile.lane].start + LANE_PADDING + row * ROW).collect();
    (lanes, tops)
}

/// Makes each column as wide as its steps, and the gap before it wider the steeper its arrows.
fn tracks(diagram: &Diagram, tops: &[usize], mut left: usize) -> BTreeMap<Column, Track> {
    let mut tracks = BTreeMap::<_, Track>::new();
    for tile in &diagram.tiles {
        let track = tracks.entry(tile.column).or_default();
        track.width = track.width.max(text_width(&tile.text) + 2 * TILE_PADDING);
    }
    for &Arrow { from, to, .. } in &diagram.arrows {
        let track = tracks.entry(diagram.tiles[to].column).or_default();
        track.gap = track.gap.max((GAPS[1] + tops[from].abs_diff(tops[to]) / 5).min(GAPS[2]));
    }
    for track in tracks.values_mut() {
        track.gap = track.gap.max(GAPS[0]);
        track.left = left + track.gap;
        left = track.left + track.width;
    }
    tracks
}

/// The corners of an arrow, from the right of one tile to the left of another.
fn route(
    diagram: &Diagram,
    &Arrow { from, to, .. }: &Arrow,
    tracks: &BTreeMap<Column, Track>,
    tops: &[usize],
) -> Vec<(usize, usize)> {
    let [source, target] = [from, to].map(|tile| tracks[&diagram.tiles[tile].column]);
    let start = (source.left + source.width, tops[from] + TILE_HEIGHT / 2);
    let end = (target.left, tops[to] + TILE_HEIGHT / 2);
    let (turn, gutter) = (target.left - target.gap, tops[from] + TILE_HEIGHT + GUTTER / 2);
    if turn == start.0 {
        vec![start, end]
    } else {
        vec![start, (start.0 + GUTTER, gutter), (turn + GUTTER, gutter), end]
    }
}
