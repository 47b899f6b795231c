//! `LogMatched`: a task has printed a line that one of the project's rules looks for.

use landfall_alerting::{Alert, annotation};
use landfall_store::LogMatchDetail;

use super::context::RuleContext;
use super::words::{AlertExt as _, Text};

const MATCHED: &str = "LogMatched";

pub fn matched(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for LogMatchDetail { run, workflow, task, owner, rule: name, line } in
        &context.records.log_matches
    {
        let Some(rule) = context.settings.log_rules.get(name) else { continue };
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
    // The first alert with a fingerprint wins, so these expire only the alerts not raised above.
    raised.extend(context.firing_alerts(MATCHED).map(|alert| alert.clone().expired()));
}
