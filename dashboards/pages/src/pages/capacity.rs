//! Pools and queues with their forecast load, the bottleneck first, and then the workers.

use std::cmp::Reverse;

use landfall_app::Result;
use landfall_app::use_cases::forecast::latest_forecast;
use landfall_app::use_cases::status::{SlotUse, get_status};
use landfall_app::use_cases::workers::list_workers;
use landfall_model::time::Millis;
use landfall_predictor::explain::Limit;
use landfall_predictor::load::{Load, Series};
use landfall_scheduler::instance_graph::ANY_QUEUE;
use landfall_web::{
    Block, Chart, Form, Layer, Line, Link, Page, Section, Shape, Tab, Tone, message,
};

use crate::axes::{self, at};
use crate::page_request::PageRequest;
use crate::text::{bytes, duration, percent, prose, state};

const CHARTS_PER_PAGE: usize = 12;
const MIN_BOTTLENECK_WAIT: Millis = Millis::seconds(1);

pub async fn show(request: PageRequest) -> Result<Page> {
    let (status, live) = (get_status(&request).await?, latest_forecast(&request));
    let load = live.as_ref().map(|live| &live.load);
    let pools = status.pools.iter().map(|pool| (Limit::Pool(pool.name.clone()), pool));
    let mut limits: Vec<_> = pools
        .chain(status.queues.iter().map(|queue| (Limit::Queue(queue.name.clone()), queue)))
        .collect();
    let series = |limit: &Limit| {
        load.and_then(|load| {
            Some((load, load.series.iter().find(|series| series.limit == *limit)?))
        })
    };
    let waited = |limit: &Limit| series(limit).map_or(Millis::ZERO, total_wait);
    limits.sort_by_cached_key(|(limit, now)| {
        Reverse((waited(limit), u64::from(now.in_use) * 100 / u64::from(now.slots.max(1))))
    });
    let bottleneck = limits.first().filter(|(limit, _)| waited(limit) >= MIN_BOTTLENECK_WAIT);
    let (shown, pager) = request.slice("from", &limits, CHARTS_PER_PAGE);
    let mut page = Page::new(Tab::Capacity, t!("Capacity"));
    page.sections.extend(bottleneck.map(|(limit, _)| {
        let detail = t_line!(
            "Tasks are forecast to wait {length} in all for its slots. \
             {link} shows whether more slots would have saved any SLAs.",
            length = duration(waited(limit)),
            link = Link::new(t!("Review"), "/review")
        );
        let headline = t!("The bottleneck: {title}", title = title(limit));
        Section::new("bottleneck", "").with(Block::notice(Tone::Warning, headline, detail))
    }));
    let charts = shown.iter().map(|(limit, now)| section(&request, limit, now, series(limit)));
    page.sections.extend(charts);
    let advice =
        prose(t!("To limit the use of something shared, add `pools: {warehouse: 40}` to \
         landfall.yaml."));
    let pools = Section::new("pools", t!("Pools")).half().with(Block::Empty(advice));
    let advice = status.pools.is_empty().then_some(pools);
    let page = page.with(advice).with(Section::new("pager", "").with(pager).non_empty());
    Ok(page.with(workers(&request).await?))
}

/// The time that all tasks together are forecast to wait for a limit, once for each slot wanted.
fn total_wait((load, series): (&Load, &Series)) -> Millis {
    Millis::from_seconds(f64::from(series.waiting.iter().sum::<f32>()) * load.step.as_seconds())
}

fn title(limit: &Limit) -> String {
    match limit {
        Limit::Pool(name) => t!("Pool {name}", name),
        Limit::Queue(name) if name == ANY_QUEUE => t!("Shared worker slots").to_owned(),
        Limit::Queue(name) => t!("Queue {name}", name),
    }
}

async fn workers(request: &PageRequest) -> Result<Section> {
    let (workers, pager) = request.paged(list_workers(request, request.paging()).await?);
    let rows = workers.into_iter().map(|worker| {
        let is_gone = matches!(&*worker.state, "stopped" | "lost");
        let slots = worker.slots.iter().map(|(queue, slots)| match &**queue {
            ANY_QUEUE => slots.to_string(),
            _ => format!("{slots} {queue}"),
        });
        let free = |free, total| {
            (!is_gone && total > 0)
                .then(|| Line::from(bytes(free)).below(t!("of {size}", size = bytes(total))))
        };
        let address = path!("/api/v1/workers/{}", worker.name);
        let (method, url, verb, effect) = match &worker.drained_by {
            _ if is_gone => ("DELETE", "", t!("Forget"), t!("Removes the worker from this list.")),
            Some(_) => ("POST", "/resume", t!("Resume"), t!("The worker accepts attempts again.")),
            None => (
                "POST",
                "/drain",
                t!("Drain"),
                t!("The worker finishes its attempts and gets no new ones."),
            ),
        };
        let form = Form::new(method, address + url, verb).explain(effect);
        let action = form.in_dialog(verb, format!("{verb} {}", worker.name));
        let drained = worker.drained_by.map(|name| t!("drained by {name}", name));
        [
            Line::from(&*worker.name).below(format!("{} · {}", worker.host, worker.version)),
            Line::from(state(&worker.state))
                .below(worker.fault.as_deref().map(message))
                .below(drained),
            t_line!(
                "{part} of {all}",
                part = worker.running.to_string(),
                all = Line::joined(slots, " + ")
            ),
            (!is_gone).then(|| percent(worker.cpu.into())).into(),
            free(worker.memory_free_bytes, worker.memory_total_bytes).into(),
            free(worker.disk_free_bytes, worker.disk_total_bytes).into(),
            request.clock.format_text(&worker.heard_at),
            request.can_operate(&None).then_some(action).into(),
        ]
    });
    let advice = prose(t!(
        "There are none, so nothing can run. Start `landfall worker`, or give `landfall \
         serve` some `--slots`."
    ));
    let headings = [
        t!("Worker"),
        t!("State"),
        t!("Slots in use"),
        t!("CPU"),
        t!("Free memory"),
        t!("Free disk"),
        t!("Last heard"),
        "",
    ];
    Ok(Section::new("workers", t!("Workers"))
        .with(Block::table_or(headings, rows, advice))
        .with(pager))
}

fn section(
    request: &PageRequest,
    limit: &Limit,
    now: &SlotUse,
    series: Option<(&Load, &Series)>,
) -> Section {
    let title = title(limit);
    let section = Section::new(title.clone(), &title).half().note(t!(
        "{in_use} of {slots} in use now",
        in_use = now.in_use,
        slots = now.slots
    ));
    let Some((load, series)) = series else {
        return section.with(Block::empty(t!("No task in the forecast uses it.")));
    };
    let moment = |step: usize| load.from + Millis(load.step.0 * step as i64);
    let steps = series.busy.iter().zip(&series.waiting).enumerate();
    let steps = steps.flat_map(|(step, (&busy, &waiting))| {
        [step, step + 1].map(|step| [at(moment(step)), busy.into(), (busy + waiting).into()])
    });
    let steps: Vec<[f64; 3]> = steps.collect();
    let slots = f64::from(series.slots);
    // Cap the axis, so that a long queue does not flatten the slots.
    let peak = steps.iter().map(|step| step[2]).fold(0.0, f64::max);
    let busy = steps.iter().map(|&[x, busy, _]| [x, 0.0, busy]).collect();
    let used = steps.iter().map(|&[x, busy, _]| [x, busy]).collect();
    let waits = (peak > slots + 0.5).then(|| {
        t!("At the busiest, about {peak} slots are wanted.", peak = format!("{:.0}", peak))
    });
    let chart = Chart {
        label: t!("The forecast load of {title}", title),
        x: axes::time_axis(&request.clock, [load.from, moment(series.busy.len())]),
        y: axes::count_axis([slots, peak.min(3.0 * slots)]),
        layers: vec![
            Layer::new("", Tone::Busy, Shape::Band(busy)),
            Layer::new(t!("forecast use"), Tone::Busy, Shape::Line(used)),
            Layer::new(t!("waiting, on top"), Tone::Warning, Shape::Band(steps)),
            Layer::new(t!("slots"), Tone::Idle, Shape::Level(slots)),
        ],
    };
    section.with(Block::Chart(chart)).with(waits.map(Block::aside))
}
