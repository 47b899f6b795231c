//! The review of a period: SLAs met, causes of misses, what to fix first, and what to promise.

use landfall_app::use_cases::review::get_review;
use landfall_app::{ErrorKind, Result};
use landfall_model::time::Millis;
use landfall_predictor::review::{OwnerRecord, Promise, Review, Week};
use landfall_web::{
    Axis, Block, Chart, Field, Input, Layer, Line, Link, Page, Point, Rows, Section, Shape, Tab,
    Tile, Tone, message,
};

use crate::page_request::PageRequest;

use crate::text::{duration, muted, percent, prose, seconds, service_text, truncated_list};
use crate::{axes, links};

const MAX_CAUSES: usize = 15;
const MAX_CHANGES: usize = 10;
const MAX_PROMISES: usize = 30;
const MAX_WEEK_LABELS: usize = 8;

pub async fn show(request: PageRequest) -> Result<Page> {
    let dates = [("from", t!("From")), ("to", t!("To"))];
    let fields = dates.map(|(name, label)| request.filled(Field::new(name, label, Input::Date)));
    let url = request.url_with("", None).replacen("/review", "/fragments/review", 1);
    let later = Block::Later(Link::new(t!("Replaying the nights…"), url));
    Ok(Page::new(Tab::Review, t!("Review"))
        .with(Section::filter(fields))
        .with(Section::new("later", "").with(later)))
}

pub async fn answers(request: PageRequest) -> Result<Vec<Section>> {
    let review = match get_review(&request, request.filter(&["from", "to"])?).await {
        Err(error) if error.kind == ErrorKind::Invalid => {
            let notice =
                Block::notice(Tone::Bad, t!("Choose another period"), service_text(&error.message));
            return Ok(vec![Section::new("period", "").with(notice).settled()]);
        }
        reply => reply?.answer,
    };
    let period = t!("{from} to {to}", from = review.period.from, to = review.period.to);
    if review.weeks.is_empty() {
        let advice = prose(&t!(
            "No SLA fell due from {period}. To bring in another scheduler's past, use `landfall \
             import`.",
            period
        ));
        return Ok(vec![Section::new("period", "").with(Block::Empty(advice)).settled()]);
    }
    let note = t_line!("{period}, as of {time}", period, time = request.clock.time(review.as_of));
    let limit = |usual| if request.query("all").is_some() { usize::MAX } else { usual };
    let all = request.url_with("all", Some("1".to_owned())).replacen("/fragments", "", 1);
    let more = |count: usize, usual| {
        (count > limit(usual))
            .then(|| Block::Text(Link::new(t!("Show all {count}", count), &all).into()))
    };
    Ok(vec![
        attainment(&review).note(note).settled(),
        causes(&review, limit(MAX_CAUSES)).with(more(review.causes.len(), MAX_CAUSES)),
        changes(&review, limit(MAX_CHANGES))
            .with(more(review.improvements.savings.len(), MAX_CHANGES)),
        promises(&request, &review, limit(MAX_PROMISES))
            .with(more(review.promises.len(), MAX_PROMISES)),
    ])
}

fn attainment(review: &Review) -> Section {
    let share = |week: &Week| week.share_met().map_or("–".to_owned(), percent);
    let total = |met, missed| share(&Week { monday: review.period.from, met, missed });
    let of_week = |name, week: Option<&Week>| {
        week.map(|week| Tile::new(name, share(week), t!("from {monday}", monday = monday(week))))
    };
    let all = t!("{part} of {all}", part = review.met, all = review.met + review.missed);
    let tiles = [
        Some(Tile::new(t!("SLAs met"), total(review.met, review.missed), all)),
        of_week(t!("First week"), review.weeks.first().filter(|_| review.weeks.len() > 1)),
        of_week(t!("Latest week"), review.weeks.last().filter(|_| review.weeks.len() > 1)),
    ];
    let row = |name: String, whole: String, weeks: &[Week]| {
        [name, whole].into_iter().chain(weeks.iter().map(share)).map(Some).collect()
    };
    let owners = review.owners.iter().filter(|record| record.met + record.missed > 0);
    let mut owners: Vec<&OwnerRecord> = owners.collect();
    owners.sort_by_key(|record| record.met * 10_000 / (record.met + record.missed));
    let rows = owners
        .into_iter()
        .map(|record| row(owner(&record.owner), total(record.met, record.missed), &record.weeks));
    let everyone = row(t!("Everyone").to_owned(), total(review.met, review.missed), &review.weeks);
    let columns = [t!("Owner"), t!("Whole period")].map(str::to_owned).into_iter();
    let table = Rows {
        columns: columns.chain(review.weeks.iter().map(monday)).collect(),
        rows: [everyone].into_iter().chain(rows).collect(),
    };
    let clipped = review.attempts_from.map(|date| {
        let detail = t!(
            "Before {date}, imported runs are left out, and only misses with an incident have a \
             cause. Choose a period that ends earlier to see them.",
            date
        );
        Block::notice(Tone::Warning, t!("The period has too many attempts to read"), detail)
    });
    Section::new("attainment", t!("Are we getting better?"))
        .with(clipped)
        .with(Block::Tiles(tiles.into_iter().flatten().collect()))
        .with((review.weeks.len() > 1).then(|| Block::Chart(weekly_chart(&review.weeks))))
        .with(Block::Rows(table))
}

fn weekly_chart(weeks: &[Week]) -> Chart {
    let x = |week: &Week| f64::from((week.monday - weeks[0].monday).get_days());
    let points = weeks.iter().filter_map(|week| {
        let (met, all) = (week.met, week.met + week.missed);
        let title = t!("Week of {monday}: {met} of {all} met", monday = monday(week), met, all);
        Some(Point { x: x(week), y: week.share_met()?, title })
    });
    let points: Vec<Point> = points.collect();
    let line = points.iter().map(|point| [point.x, point.y]).collect();
    let ticks = weeks.iter().step_by(weeks.len().div_ceil(MAX_WEEK_LABELS));
    let axis = Axis {
        low: -1.0,
        high: weeks.last().map_or(0.0, x) + 1.0,
        ticks: ticks.map(|week| (x(week), monday(week))).collect(),
        unit: t!("Weeks, by their Mondays").to_owned(),
    };
    let layers = vec![
        Layer::new("", Tone::Busy, Shape::Line(line)),
        Layer::new(t!("share of SLAs met"), Tone::Busy, Shape::Points(points)),
    ];
    let label = t!("The share of SLAs met in each week").to_owned();
    Chart { label, x: axis, y: axes::percent_axis(), layers }
}

fn causes(review: &Review, limit: usize) -> Section {
    let section = Section::new("causes", t!("Who and what causes the misses?"));
    if review.causes.is_empty() {
        return section.with(Block::empty(t!("No SLA was missed.")));
    }
    let owners = review.owners.iter().filter(|record| record.caused + record.missed > 0);
    let owners = owners.map(|record| {
        [
            owner(&record.owner).into(),
            record.caused.to_string().into(),
            record.caused_to_others.to_string().into(),
            record.missed.to_string().into(),
            record.acknowledge_seconds.map(seconds).into(),
            record.mend_seconds.map(seconds).into(),
        ]
    });
    let causes = review.causes.iter().take(limit).map(|record| {
        let incidents = record.incidents.iter().rev().map(|&id| links::incident(id));
        [
            service_text(&record.cause.describe()).below(truncated_list(incidents, 3)),
            record.cause.owner.clone().into(),
            record.missed.to_string().into(),
            record.days.to_string().into(),
            truncated_list(record.affected.iter().map(String::as_str), 3),
            record.acknowledge_seconds.map(seconds).into(),
            record.mend_seconds.map(seconds).into(),
        ]
    });
    let [acknowledged, mended] = [t!("Time to acknowledge"), t!("Time to mend")];
    let by_owner =
        [t!("Owner"), t!("Misses caused"), t!("To others"), t!("Own misses"), acknowledged, mended];
    let by_cause = [
        t!("Cause"),
        t!("Its owner"),
        t!("Misses"),
        t!("Days"),
        t!("Whose SLAs"),
        acknowledged,
        mended,
    ];
    section
        .note(t!("Times are medians"))
        .with(Block::table(by_owner, owners))
        .with(Block::table(by_cause, causes))
}

fn changes(review: &Review, limit: usize) -> Section {
    let (section, replayed) =
        (Section::new("changes", t!("What should we fix or buy first?")), &review.improvements);
    let Some(fidelity) = replayed.fidelity else {
        return section.with(Block::empty(t!("The period's last month has no miss to save.")));
    };
    let rows = replayed.savings.iter().take(limit).map(|saving| {
        [
            service_text(&saving.improvement.describe()).below(
                saving
                    .beyond_seen_load
                    .then_some(t!("That is beyond any load seen, so tasks may slow down more")),
            ),
            t!("{part} of {all}", part = saving.saved, all = replayed.missed).into(),
            saving.saved_importance.to_string().into(),
            saving.owner.clone().into(),
        ]
    });
    let headings = [t!("If"), t!("Misses saved"), t!("By importance"), t!("Owner")];
    let method = t!(
        "Each change was replayed alone, so the savings do not add up. With no change, the replay \
         reproduces {percent} of the outcomes.",
        percent = percent(fidelity)
    );
    section
        .note(t!("{nights} replayed", nights = count!("night", replayed.nights)))
        .with(Block::table_or(headings, rows, t!("No single change would have saved a miss.")))
        .with(Block::aside(method))
}

fn promises(request: &PageRequest, review: &Review, limit: usize) -> Section {
    let link = |promise: &Promise| Line::from(links::task(&promise.workflow, &promise.task, None));
    let mut drifting: Vec<_> =
        review.promises.iter().filter_map(|own| Some((own.drift.as_ref()?, own))).collect();
    drifting.sort_by_key(|(drift, _)| drift.crosses_on);
    let drifting = drifting.into_iter().take(limit).map(|(drift, promise)| {
        [
            link(promise),
            Tone::Warning.badge(drift.crosses_on).into(),
            t!("{length} a week", length = seconds(drift.seconds_per_week)).into(),
            drift.growing_task.clone().into(),
        ]
    });
    let rows = review.promises.iter().take(limit).map(|promise| {
        let change = promise.shortfall().map(|shortfall| match shortfall {
            Millis(1..) => Tone::Warning.badge(t!("{length} later", length = duration(shortfall))),
            Millis(spare) => {
                Tone::Good.badge(t!("{length} to spare", length = duration(Millis(-spare))))
            }
        });
        let describe =
            |deadline| Line::from(message(&promise.describe(deadline, &request.clock.zone)));
        [
            link(promise),
            promise.owner.clone().into(),
            t!("{part} of {all}", part = promise.met, all = promise.runs).into(),
            describe(promise.deadline),
            promise.safe_deadline.map_or_else(|| muted(message(promise.obstacle())), describe),
            change.into(),
        ]
    });
    Section::new("promises", t!("What can we promise?"))
        .with(Block::table(
            [t!("Drifting SLA"), t!("Usually late from"), t!("Later by"), t!("Growing task")],
            drifting,
        ))
        .with(Block::table(
            [t!("SLA"), t!("Owner"), t!("Met"), t!("Deadline"), t!("Holds on 95% of nights"), ""],
            rows,
        ))
}

fn monday(week: &Week) -> String {
    week.monday.strftime(t!("%-d %b")).to_string()
}

fn owner(owner: &Option<String>) -> String {
    owner.clone().unwrap_or_else(|| t!("No owner").to_owned())
}
