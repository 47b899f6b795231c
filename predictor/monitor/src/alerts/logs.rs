//! `LogMatched`: a task has printed a line that one of the project's rules looks for.

use landfall_alerting::{Alert, annotation};
use landfall_store::Sighting;

use super::case::Case;
use super::words::{Text, Wording as _};

const MATCHED: &str = "LogMatched";

pub fn matched(case: &Case<'_>, raised: &mut Vec<Alert>) {
    for Sighting { run, workflow, task, owner, rule: name, line } in &case.records.sightings {
        let Some(rule) = case.settings.log_rules.get(name) else { continue };
        let Some(severity) = rule.alert else { continue };
        let usual = || text!("Its log matches the rule {name}.", "日志匹配了规则 {name}。");
        let alert = (Alert::new(MATCHED, severity).of_task(workflow, task, owner.as_deref()))
            .in_run(*run)
            .with_label("rule", name)
            .summary(rule.diagnosis.as_ref().map_or_else(usual, Text::untranslated))
            .with(annotation::REMEDY, rule.remedy.as_deref().unwrap_or_default())
            .with(annotation::LOG, line);
        raised.push(alert);
    }
    // Of two alerts with one identity the first counts, so these end only those that are gone.
    raised.extend(case.were_firing(MATCHED).map(|alert| alert.clone().lapsed()));
}
