//! A list of risks, each with its evidence and the SLAs that it endangers.

use std::fmt::Write as _;

use landfall_predictor::risk::Risk;

use super::format::{Clock, name, name_with_tables, page, percent, printable};

const MAX_SLAS: usize = 5;

pub fn risk_list(risks: &[Risk], clock: Clock<'_>) -> String {
    let nothing = risks.is_empty().then(|| "Nothing is likely to go wrong.".to_owned());
    let entries = risks.iter().map(|risk| {
        let mut text = headline(risk, clock);
        for sla in risk.slas.iter().take(MAX_SLAS) {
            let (due, chance) = (clock.time(sla.deadline), percent(sla.on_time_probability));
            let _ = write!(
                text,
                "\n      endangers {}, due {due}: {chance} on time",
                name_with_tables(&sla.task)
            );
            if let Some(at) = sla.mend_by {
                let _ = write!(text, "; mend by {}", clock.limit(at));
            }
        }
        if let Some(rest @ 1..) = risk.slas.len().checked_sub(MAX_SLAS) {
            let _ = write!(text, "\n      and {rest} more");
        }
        Some(text)
    });
    page(clock.heading("Risks"), entries.chain([nothing]))
}

pub fn headline(risk: &Risk, clock: Clock<'_>) -> String {
    let first = risk
        .tasks
        .first()
        .map(|task| format!("{} ({})", name(task), clock.time(task.scheduled_at)));
    let others = match risk.tasks.len() {
        ..=1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let (chance, cause) = (percent(risk.probability), risk.cause.label());
    let (first, evidence) = (first.unwrap_or_default(), printable(&risk.evidence));
    format!("{chance:>4}  {cause}: {first}{others}\n      {evidence}")
}
