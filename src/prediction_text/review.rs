//! A review: SLAs met by owner and week, causes of misses, changes, and deadlines that would hold.

use jiff::tz::TimeZone;
use landfall_model::time::Millis;
use landfall_predictor::review::{Promise, Review, Week};

use super::format::{length, page, percent, printable, section};

const MAX_WEEKS: usize = 8;
const MAX_LINES: usize = 10;

pub fn review(review: &Review, zone: &TimeZone, all: bool) -> String {
    let (from, to, zone_name) = (review.period.from, review.period.to, zone.iana_name());
    let heading = format!("Review of {from} to {to} ({})\n", zone_name.unwrap_or("UTC"));
    let clipped = review.attempts_from.map(|date| {
        format!(
            "The period has too many attempts to read. Before {date}, imported runs are left out, \
             and only misses with an incident have a cause."
        )
    });
    if review.weeks.is_empty() {
        let none = "No SLA fell due in the period. Imported attempts count only if they have a \
                    start and an end, and a deadline or an SLA in the project.";
        return page(heading, [clipped, Some(none.to_owned())]);
    }
    let limit = |usual| if all { usize::MAX } else { usual };
    let sections = [
        clipped,
        Some(attainment(review, limit(MAX_WEEKS))),
        owners(review, limit(MAX_LINES)),
        causes(review, limit(MAX_LINES)),
        changes(review, limit(MAX_LINES)),
        promises(review, zone, limit(MAX_LINES)),
        drifts(review, limit(MAX_LINES)),
    ];
    page(heading, sections)
}

fn attainment(review: &Review, max_weeks: usize) -> String {
    let first = review.weeks.len().saturating_sub(max_weeks);
    let share = |week: &Week| week.share_met().map(percent).unwrap_or_default();
    let line = |name: String, met, missed, weeks: &[Week]| {
        let whole = share(&Week { monday: review.period.from, met, missed });
        [name, whole].into_iter().chain(weeks[first..].iter().map(share)).collect()
    };
    let mut owners = Vec::from_iter(review.owners.iter().filter(|own| own.met + own.missed > 0));
    owners.sort_by_key(|own| own.met * 10_000 / (own.met + own.missed));
    let owners = owners.iter().map(|own| line(owner(&own.owner), own.met, own.missed, &own.weeks));
    let everyone = line("everyone".to_owned(), review.met, review.missed, &review.weeks);
    let weeks = review.weeks[first..].iter().map(|week| week.monday.strftime("%b %d").to_string());
    let weeks: Vec<String> = weeks.collect();
    let header =
        Vec::from_iter(["Owner", "Period"].into_iter().chain(weeks.iter().map(String::as_str)));
    let title = format!(
        "Are we getting better? {} of {} SLAs were met. By week, from Monday:",
        review.met,
        review.met + review.missed
    );
    section(&title, &header, &Vec::from_iter(1..header.len()), [everyone].into_iter().chain(owners))
}

fn owners(review: &Review, limit: usize) -> Option<String> {
    let owners = review.owners.iter().filter(|own| own.caused + own.missed > 0);
    let lines = owners.map(|own| {
        let counts = [own.caused, own.caused_to_others, own.missed].map(|count| count.to_string());
        let times = [own.acknowledge_seconds, own.mend_seconds].map(optional_length);
        [owner(&own.owner)].into_iter().chain(counts).chain(times).collect()
    });
    let header = ["Owner", "Caused", "To others", "Own misses", "To acknowledge", "To mend"];
    table("Who causes the misses? Times are medians.", &header, &[1, 2, 3, 4, 5], lines, limit)
}

fn causes(review: &Review, limit: usize) -> Option<String> {
    let lines = review.causes.iter().map(|record| {
        vec![
            record.missed.to_string(),
            record.days.to_string(),
            printable(&record.cause.describe()),
            record.cause.owner.as_deref().map(printable).unwrap_or_default(),
            match &record.affected[..] {
                few @ ([] | [_] | [_, _]) => printable(&few.join(", ")),
                many => format!("{} owners", many.len()),
            },
            optional_length(record.acknowledge_seconds),
            optional_length(record.mend_seconds),
        ]
    });
    let header =
        ["Misses", "Days", "Cause", "Its owner", "Whose SLAs", "To acknowledge", "To mend"];
    table("What causes them?", &header, &[0, 1, 5, 6], lines, limit)
}

fn changes(review: &Review, limit: usize) -> Option<String> {
    let replayed = &review.improvements;
    let title = format!(
        "What should we fix or buy first? Nights replayed: {}. Misses in them: {}.",
        replayed.nights, replayed.missed
    );
    let method = format!(
        "Each change was replayed alone. With no change, the replay reproduces {} of the outcomes.",
        percent(replayed.fidelity?)
    );
    let lines = replayed.savings.iter().map(|saving| {
        vec![
            saving.saved.to_string(),
            saving.saved_importance.to_string(),
            printable(&saving.improvement.describe()),
            saving.owner.as_deref().map(printable).unwrap_or_default(),
            if saving.beyond_seen_load { "beyond any load seen" } else { "" }.to_owned(),
        ]
    });
    let table =
        table(&title, &["Saves", "By importance", "If", "Owner", ""], &[0, 1], lines, limit);
    let none = || format!("{title}\n  No single change would have saved a miss.");
    Some(format!("{}\n  {method}", table.unwrap_or_else(none)))
}

fn promises(review: &Review, zone: &TimeZone, limit: usize) -> Option<String> {
    let lines = review.promises.iter().map(|promise| {
        let safe = promise.safe_deadline.map(|deadline| promise.describe(deadline, zone));
        vec![
            name(promise),
            promise.owner.as_deref().map(printable).unwrap_or_default(),
            format!("{} of {}", promise.met, promise.runs),
            promise.describe(promise.deadline, zone),
            safe.unwrap_or_else(|| promise.obstacle().to_owned()),
            match promise.shortfall() {
                Some(later @ Millis(1..)) => format!("{later} later"),
                Some(Millis(spare)) => format!("{} to spare", Millis(-spare)),
                None => String::new(),
            },
        ]
    });
    let header = ["SLA", "Owner", "Met", "Deadline", "Holds on 95% of nights", ""];
    table("What can we promise?", &header, &[2], lines, limit)
}

fn drifts(review: &Review, limit: usize) -> Option<String> {
    let drifting = review.promises.iter().filter_map(|own| Some((own.drift.as_ref()?, own)));
    let mut drifting: Vec<_> = drifting.collect();
    drifting.sort_by_key(|(drift, _)| drift.crosses_on);
    let lines = drifting.into_iter().map(|(drift, promise)| {
        vec![
            name(promise),
            drift.crosses_on.to_string(),
            format!("{} a week", length(drift.seconds_per_week)),
            drift.growing_task.as_deref().map(printable).unwrap_or_default(),
        ]
    });
    let header = ["SLA", "Usually late from", "Later by", "Growing task"];
    table("Drifting toward their deadlines", &header, &[], lines, limit)
}

/// A section of at most `limit` lines, or `None` if there are none.
fn table(
    title: &str,
    header: &[&str],
    numbers: &[usize],
    lines: impl Iterator<Item = Vec<String>>,
    limit: usize,
) -> Option<String> {
    let lines: Vec<_> = lines.collect();
    let more = match lines.len().saturating_sub(limit) {
        0 => String::new(),
        more => format!("\n  and {more} more: add --all"),
    };
    (!lines.is_empty())
        .then(|| section(title, header, numbers, lines.into_iter().take(limit)) + &more)
}

fn name(promise: &Promise) -> String {
    printable(&format!("{}/{}", promise.workflow, promise.task))
}

fn owner(owner: &Option<String>) -> String {
    owner.as_deref().map_or("no owner".to_owned(), printable)
}

fn optional_length(seconds: Option<f64>) -> String {
    seconds.map(length).unwrap_or_default()
}
