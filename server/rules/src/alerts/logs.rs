//! `LogMatched`: a task has printed a line that one of the project's rules looks for.

use landfall_alerting::AlertKind::LogMatched;
use landfall_alerting::{Alert, Text, annotation, catalogue};
use landfall_store::LogMatchDetail;

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};

pub const RULES: &[Rule] = &[matched];

fn matched(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for LogMatchDetail { run, workflow, task, owner, rule: name, line } in
        &context.records.log_matches
    {
        let Some(rule) = context.settings.log_rules.get(name) else { continue };
        let Some(severity) = rule.alert else { continue };
        let usual = || catalogue::log_matches(&name);
        let alert =
            (Alert::of_kind(LogMatched, severity).of_task(workflow, task, owner.as_deref()))
                .in_run(*run)
                .with_label("rule", name)
                .summary(rule.diagnosis.as_ref().map_or_else(usual, Text::untranslated))
                .with(annotation::REMEDY, rule.remedy.as_deref().unwrap_or_default())
                .with(annotation::LOG, line);
        raised.push(alert);
    }
    context.expire_rest(LogMatched, raised);
}
