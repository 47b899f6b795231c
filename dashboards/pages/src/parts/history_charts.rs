//! Charts of the past: how a forecast moved, when an SLA landed, and how long a task took.

use landfall_app::records::{Landing, StoredForecast};
use landfall_model::time::Moment;
use landfall_web::{Block, Chart, Layer, Point, Shape, Tone};

use crate::axes::{self, at};
use crate::clock::Clock;
use crate::text::{duration, margin, percent, seconds};

/// Charts the forecast landing time and on-time probability. `rows` must be sorted by time.
pub fn movement(clock: &Clock, rows: &[StoredForecast], deadline: Moment) -> [Block; 2] {
    let x = axes::time_axis(clock, rows.iter().map(|row| row.as_of));
    let nexts = rows.iter().skip(1).chain(rows.last());
    let steps =
        rows.iter().zip(nexts).flat_map(|(row, next)| [(row.as_of, row), (next.as_of, row)]);
    let ends = steps
        .clone()
        .filter_map(|(when, row)| Some([when, row.end_p10?, row.end_p50?, row.end_p90?]));
    let y = axes::time_axis(clock, ends.clone().flat_map(|end| [end[1], end[3]]).chain([deadline]));
    let ends: Vec<_> = ends.map(|end| end.map(at)).collect();
    let chances = steps.filter_map(|(when, row)| Some([at(when), row.on_time_probability?]));
    let last = rows.last().and_then(|row| row.on_time_probability).map(percent).unwrap_or_default();
    let range = Shape::Band(ends.iter().map(|end| [end[0], end[1], end[3]]).collect());
    let median = Shape::Line(ends.iter().map(|end| [end[0], end[2]]).collect());
    let landing = vec![
        Layer::new(t!("80% range"), Tone::Busy, range),
        Layer::new(t!("likeliest landing"), Tone::Busy, median),
        Layer::new(t!("deadline"), Tone::Bad, Shape::Level(at(deadline))),
    ];
    let chance =
        vec![Layer::new(t!("chance of being on time"), Tone::Busy, Shape::Line(chances.collect()))];
    let label = t!("The chance of being on time, currently {last}", last);
    [
        Chart {
            label: t!("The expected landing time").to_owned(),
            x: x.clone(),
            y,
            layers: landing,
        },
        Chart { label, x, y: axes::percent_axis(), layers: chance },
    ]
    .map(Block::Chart)
}

/// Charts the delay from each tick to its landing. `allowed` is in milliseconds, if there is an SLA.
pub fn landings(clock: &Clock, landings: &[Landing], allowed: Option<f64>) -> Block {
    let taken = |landing: &Landing| (landing.ended_at - landing.scheduled_at).0 as f64;
    // Cap the axis, so that a rerun a week later does not flatten the other points.
    let mut lengths: Vec<f64> = landings.iter().map(taken).collect();
    lengths.sort_by(f64::total_cmp);
    let longest = 3.0 * allowed.or(lengths.get(lengths.len() / 2).copied()).unwrap_or_default();
    let y = axes::duration_axis(lengths.iter().map(|length| length.min(longest)).chain(allowed));
    let points = |is_late: bool| {
        let chosen = landings.iter().filter(|landing| is_late == self::is_late(landing));
        let points = chosen.map(|landing| {
            let margin =
                landing.deadline.map(|due| t!(", {more}", more = margin(landing.ended_at, due)));
            let title = clock.plain(landing.ended_at) + &margin.unwrap_or_default();
            Point { x: at(landing.scheduled_at), y: taken(landing), title }
        });
        Shape::Points(points.collect())
    };
    let mut layers = vec![Layer::new(t!("landed, after its tick"), Tone::Good, points(false))];
    if let Some(allowed) = allowed {
        layers.push(Layer::new(t!("missed"), Tone::Bad, points(true)));
        layers.push(Layer::new(t!("deadline"), Tone::Bad, Shape::Level(allowed)));
    }
    Block::Chart(Chart {
        label: t!("How long after its tick it landed").to_owned(),
        x: axes::time_axis(clock, landings.iter().map(|landing| landing.scheduled_at)),
        y,
        layers,
    })
}

pub fn is_late(landing: &Landing) -> bool {
    landing.deadline.is_some_and(|deadline| landing.ended_at > deadline)
}

pub fn durations(clock: &Clock, landings: &[Landing]) -> Block {
    let taken = |landing: &Landing| (landing.ended_at - landing.started_at).0 as f64;
    let ranges = landings.iter().filter_map(|landing| {
        let (low, high) = (landing.duration_p10?, landing.duration_p90?);
        Some([at(landing.scheduled_at), low * 1000.0, high * 1000.0])
    });
    let points = landings.iter().map(|landing| {
        let predicted =
            landing.duration_p50.map(|median| t!(", predicted {length}", length = seconds(median)));
        let (tick, took) =
            (clock.plain(landing.scheduled_at), landing.ended_at - landing.started_at);
        let title =
            t!("{tick}: took {took}", tick, took = duration(took)) + &predicted.unwrap_or_default();
        Point { x: at(landing.scheduled_at), y: taken(landing), title }
    });
    // Cap the axis, since a task without history has a very wide predicted range.
    let longest = landings.iter().map(taken).fold(0.0, f64::max);
    Block::Chart(Chart {
        label: t!("How long it took, against what was predicted").to_owned(),
        x: axes::time_axis(clock, landings.iter().map(|landing| landing.scheduled_at)),
        y: axes::duration_axis(
            ranges.clone().map(|range| range[2].min(2.0 * longest)).chain([longest]),
        ),
        layers: vec![
            Layer::new(t!("predicted, 80% range"), Tone::Busy, Shape::Bars(ranges.collect())),
            Layer::new(t!("took"), Tone::Good, Shape::Points(points.collect())),
        ],
    })
}
