//! Workers, pools and queues, with the load that is forecast for them.

use std::sync::Arc;

use landfall_api::routes::status::{SlotUse, Status};
use landfall_api::routes::workers::Worker;
use landfall_predictor::explain::Limit;
use landfall_predictor::load::{Load, Series};
use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_scheduler::time::Millis;
use landfall_web::{
    Block, Chart, Form, Layer, Line, Page, Section, Shape, Tab, Table, Tone, spans,
};

use crate::axes::{self, at};
use crate::visit::{Result, Visit};
use crate::words::{bytes, code, percent, state};

const CHARTS: usize = 12;

pub async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (status, outlook) = (visit.get::<Status>("status").await?, visit.outlook());
    let load = outlook.as_ref().map(|outlook| &outlook.load);
    let pools = status.pools.iter().map(|it| (Limit::Pool(it.name.clone()), it));
    let limits: Vec<_> =
        pools.chain(status.queues.iter().map(|it| (Limit::Queue(it.name.clone()), it))).collect();
    let (shown, pager) = visit.slice("from", &limits, CHARTS);
    let mut page = Page::new(Tab::Capacity, "Capacity").with(workers(&visit).await?);
    for (limit, now) in shown {
        let series =
            load.and_then(|load| Some((load, load.series.iter().find(|it| it.limit == *limit)?)));
        page.sections.push(section(&visit, limit, now, series));
    }
    let advice = spans![
        "To limit the use of something shared, add ",
        code("pools: {warehouse: 40}"),
        " to landfall.yaml."
    ];
    let advice = status
        .pools
        .is_empty()
        .then(|| Section::new("pools", "Pools").half().with(Block::Empty(advice)));
    Ok(page.with(advice).with(Section::new("pager", "").with(pager).unless_empty()))
}

async fn workers(visit: &Visit) -> Result<Section> {
    let (workers, pager) = visit.list::<Worker>("workers", &[]).await?;
    let rows = workers.into_iter().map(|it| {
        let is_gone = matches!(&*it.state, "stopped" | "lost");
        let slots = it.slots.iter().map(|(queue, slots)| match &**queue {
            ANY_QUEUE => slots.to_string(),
            _ => format!("{slots} {queue}"),
        });
        let free = |free, total| {
            (!is_gone && total > 0)
                .then(|| Line::from(bytes(free)).below(format!("of {}", bytes(total))))
        };
        let address = path!("/api/v1/workers/{}", it.name);
        let (form, verb) = match &it.drained_by {
            _ if is_gone => (
                Form::new("DELETE", address, "Forget").explained("It is taken off this list."),
                "Forget",
            ),
            Some(_) => (
                Form::post(address + "/resume", "Resume").explained("It takes attempts again."),
                "Resume",
            ),
            None => (
                Form::post(address + "/drain", "Drain")
                    .explained("It finishes what it runs, and is given nothing new."),
                "Drain",
            ),
        };
        [
            Line::from(&*it.name).below(format!("{} · {}", it.host, it.version)),
            Line::from(state(&it.state))
                .below(it.fault)
                .below(it.drained_by.map(|name| format!("drained by {name}"))),
            spans![format!("{} of ", it.running), Line::joined(slots, " + ")],
            (!is_gone).then(|| percent(it.cpu.into())).into(),
            free(it.memory_free_bytes, it.memory_total_bytes).into(),
            free(it.disk_free_bytes, it.disk_total_bytes).into(),
            visit.clock.read(&it.heard_at),
            visit.operates(&None).then(|| form.behind(verb, format!("{verb} {}", it.name))).into(),
        ]
    });
    let advice = spans![
        "There are none, so nothing can run. Start ",
        code("landfall worker"),
        ", or give ",
        code("landfall serve"),
        " some ",
        code("--slots"),
        "."
    ];
    let headings =
        ["Worker", "State", "Slots in use", "CPU", "Free memory", "Free disk", "Last heard", ""];
    Ok(Section::new("workers", "Workers").with(Table::or(headings, rows, advice)).with(pager))
}

fn section(
    visit: &Visit,
    limit: &Limit,
    now: &SlotUse,
    series: Option<(&Load, &Series)>,
) -> Section {
    let title = match limit {
        Limit::Pool(name) => format!("Pool {name}"),
        Limit::Queue(name) if name == ANY_QUEUE => "Shared worker slots".to_owned(),
        Limit::Queue(name) => format!("Queue {name}"),
    };
    let section = Section::new(title.clone(), &title)
        .half()
        .note(format!("{} of {} in use now", now.in_use, now.slots));
    let Some((load, series)) = series else {
        return section.with(Block::Empty("No task in the forecast uses it.".into()));
    };
    let moment = |step: usize| load.from + Millis(load.step.0 * step as i64);
    let steps = series.busy.iter().zip(&series.waiting).enumerate();
    let steps = steps.flat_map(|(step, (&busy, &waiting))| {
        [step, step + 1].map(|step| [at(moment(step)), busy.into(), (busy + waiting).into()])
    });
    let steps: Vec<[f64; 3]> = steps.collect();
    let slots = f64::from(series.slots);
    // A long queue must not flatten the slots themselves.
    let most = steps.iter().map(|it| it[2]).fold(0.0, f64::max);
    let busy = steps.iter().map(|&[x, busy, _]| [x, 0.0, busy]).collect();
    let waits =
        (most > slots + 0.5).then(|| format!("At the busiest, about {most:.0} slots are wanted."));
    let chart = Chart {
        label: format!("The forecast load of {title}"),
        x: axes::of_moments(&visit.clock, [load.from, moment(series.busy.len())]),
        y: axes::of_counts([slots, most.min(3.0 * slots)]),
        layers: vec![
            Layer::new("", Tone::Busy, Shape::Band(busy)),
            Layer::new(
                "forecast use",
                Tone::Busy,
                Shape::Line(steps.iter().map(|it| [it[0], it[1]]).collect()),
            ),
            Layer::new("waiting, on top", Tone::Warning, Shape::Band(steps)),
            Layer::new("slots", Tone::Idle, Shape::Level(slots)),
        ],
    };
    section.with(Block::Chart(chart)).with(waits.map(Block::aside))
}
