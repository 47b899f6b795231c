//! Gives each failed attempt its diagnosis, from the end of its log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use landfall_engine::Snapshot;
use landfall_model::time::Moment;
use landfall_project::LogRule;
use landfall_store::{Diagnosis, LogSource, Store};
use regex::Regex;
use tokio::task::spawn_blocking;

use super::lines::{excerpt_around, without_colours};
use super::rules::COMPILED;
use crate::RulesError;

/// A failure's cause is printed last, so only this much of a log's end is read.
const TAIL_BYTES: u64 = 256 << 10;
const EXCERPT_LINES: usize = 5;
const BATCH_SIZE: u32 = 200;
/// Alerts wait for diagnoses no longer than this.
const TIME_BUDGET: Duration = Duration::from_millis(500);

struct Rule<'a> {
    name: &'a str,
    pattern: &'a Regex,
    summary: String,
    remedy: Option<String>,
}

/// Diagnoses and stores a batch of failed attempts, and returns whether more remain.
pub async fn diagnose_failures(
    store: &Store,
    snapshot: &Snapshot,
    since: Moment,
) -> Result<bool, RulesError> {
    let (sources, began) = (store.undiagnosed(since, BATCH_SIZE).await?, Instant::now());
    let (count, mut diagnoses) = (sources.len(), Vec::new());
    for source in sources {
        let start = source.size.saturating_sub(TAIL_BYTES);
        let tail = store.log(source.attempt, start, TAIL_BYTES as usize).await?.bytes;
        let (project, now) = (Arc::clone(&snapshot.project), snapshot.at);
        let diagnosis = spawn_blocking(move || {
            let rules = &project.settings.monitoring.log_rules;
            diagnose(rules, &source, &String::from_utf8_lossy(&tail), now)
        });
        diagnoses.push(diagnosis.await?);
        if began.elapsed() > TIME_BUDGET {
            break;
        }
    }
    if !diagnoses.is_empty() {
        store.add_diagnoses(snapshot.term, &diagnoses).await?;
    }
    Ok(diagnoses.len() < count || count == BATCH_SIZE as usize)
}

/// Project rules take precedence over built-in ones, and replace those with the same name. In each
/// set, the last matching line wins. The attempt's message counts as the final line.
fn diagnose(
    own: &BTreeMap<String, LogRule>,
    source: &LogSource,
    log: &str,
    now: Moment,
) -> Diagnosis {
    let applying = own.iter().filter(|(_, rule)| rule.applies_to(&source.workflow));
    let custom = applying.clone().filter_map(|(name, rule)| {
        let (summary, remedy) = (rule.diagnosis.clone()?, rule.remedy.clone());
        Some(Rule { name, pattern: &rule.pattern.0, summary, remedy })
    });
    let built_in =
        COMPILED.iter().filter(|(rule, _)| applying.clone().all(|own| own.0 != rule.name));
    let built_in = built_in.map(|(rule, pattern)| Rule {
        name: rule.name,
        pattern,
        summary: (rule.diagnosis)().english,
        remedy: Some((rule.remedy)().english),
    });
    let lines = log.lines().map(without_colours);
    let mut lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    let printed = lines.len();
    lines.extend(source.message.as_deref().map(without_colours));

    let ranks: [Vec<Rule<'_>>; 2] = [custom.collect(), built_in.collect()];
    let found = ranks.iter().find_map(|rules| {
        lines.iter().enumerate().rev().find_map(|(index, line)| {
            rules.iter().find_map(|rule| Some((rule, index, rule.pattern.find(line)?.range())))
        })
    });
    let end = found.as_ref().map_or(printed, |(_, index, _)| index + 1);
    let excerpt = (end.saturating_sub(EXCERPT_LINES)..end).map(|index| {
        let matched = found.as_ref().filter(|found| found.1 == index);
        excerpt_around(&lines[index], matched.map_or(0..0, |found| found.2.clone()))
    });
    let rule = found.as_ref().map(|found| found.0);
    Diagnosis {
        attempt: source.attempt,
        written_at: now,
        rule: rule.map(|rule| rule.name.to_owned()),
        summary: rule.map(|rule| rule.summary.clone()),
        remedy: rule.and_then(|rule| rule.remedy.clone()),
        excerpt: excerpt.collect::<Vec<_>>().join("\n"),
    }
}

#[cfg(test)]
mod tests {
    use landfall_project::{Project, SourceFile, Sources};
    use landfall_store::{AttemptKey, RunKey};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::logs::lines::LineSplitter;

    fn diagnosed(rules: &str, log: &str, message: &str) -> Diagnosis {
        let settings = SourceFile::plain(format!("monitoring: {{log_rules: {{{rules}}}}}"));
        let sources = Sources::from_files([("landfall.yaml".to_owned(), settings)]).unwrap();
        let source = LogSource {
            attempt: AttemptKey(1),
            run: RunKey(1),
            workflow: "orders".into(),
            task: "load".into(),
            number: 1,
            owner: None,
            started_at: Moment(0),
            ended_at: None,
            message: Some(message.into()),
            size: 0,
        };
        let project = Project::from_sources(&sources).unwrap();
        diagnose(&project.settings.monitoring.log_rules, &source, log, Moment(0))
    }

    fn rule(rules: &str, log: &str) -> String {
        diagnosed(rules, log, "exited with status 1").rule.unwrap_or_default()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_log_gives_a_short_excerpt_under_any_rule(
            pattern in r"(a|数|\.|\^|\$|\\b|\(a\|\)|🦀)([*+?]|\{3\})?(数|\$|\\s)?",
            log in r"(a{0,300}|数{0,200}|🦀|\r|\n| |no such table|\x1b\[0m|\PC){0,12}",
        ) {
            let excerpt = diagnosed(&format!("own: {{match: 'x?{pattern}.', diagnosis: D}}"), &log, "").excerpt;
            prop_assert!(excerpt.len() <= EXCERPT_LINES * 420);
            let plain = log.replace("\x1b[0m", "");
            prop_assert!(excerpt.lines().all(|line| plain.contains(line.trim_matches('…'))));
        }

        #[test]
        fn lines_are_the_same_however_a_log_is_cut(
            log in prop::collection::vec(prop_oneof![Just(b'\n'), Just(b'\r'), any::<u8>()], 0..200),
            size in 1..20_usize,
        ) {
            let lines_of = |size| {
                let (mut lines, mut found) = (LineSplitter::default(), Vec::new());
                for chunk in log.chunks(size) {
                    let next = lines.end() + chunk.len() as u64;
                    let is_last = next == log.len() as u64;
                    lines.push(chunk, next, is_last, |at, line| found.push((at, line.to_owned())));
                }
                found
            };
            prop_assert_eq!(lines_of(size), lines_of(200));
        }
    }

    #[test]
    fn the_usual_failures_are_recognised() {
        for (expected, line) in [
            ("out_of_memory", "java.lang.OutOfMemoryError: Java heap space"),
            ("out_of_memory", "MemoryError"),
            ("out_of_memory", "Container killed by YARN for exceeding physical memory limits"),
            ("disk_full", "cp: error writing 'x': No space left on device"),
            ("disk_full", "Error: database or disk is full"),
            ("access_denied", "ERROR 1045 (28000): Access denied for user 'etl'@'10.0.0.1'"),
            ("access_denied", "FATAL:  password authentication failed for user \"etl\""),
            ("missing_table", "ERROR:  relation \"orders\" does not exist"),
            ("missing_table", "ERROR 1146 (42S02): Table 'shop.orders' doesn't exist"),
            ("missing_table", "Parse error: no such table: orders"),
            ("connection_refused", "ConnectionRefusedError: [Errno 111] Connection refused"),
            ("", "read 5 tables into memory from disk over one connection"),
        ] {
            assert_eq!(rule("", line), expected, "{line}");
        }
    }

    #[test]
    fn the_last_match_counts_and_ends_the_excerpt() {
        let log = "Connection refused\nconnected\n\nno such table: a\nbye\n";
        let diagnosis = diagnosed("", log, "exited with status 1");
        assert_eq!(diagnosis.summary.as_deref(), Some("Missing table"));
        assert_eq!(diagnosis.excerpt, "Connection refused\nconnected\nno such table: a");
    }

    #[test]
    fn without_a_match_the_excerpt_is_the_end_of_the_log() {
        let diagnosis = diagnosed("", "1\n2\n3\n4\n5\n6\n", "exited with status 1");
        assert_eq!((diagnosis.rule, &*diagnosis.excerpt), (None, "2\n3\n4\n5\n6"));
        assert_eq!(diagnosed("", "", "no such table: a").rule.unwrap(), "missing_table");
    }

    #[test]
    fn a_projects_rules_come_first_where_they_apply() {
        let log = "quota of 5 used\nPermission denied";
        assert_eq!(rule(r"quota: {match: 'quota of \d+', diagnosis: Q}", log), "quota");
        assert_eq!(
            rule("quota: {match: quota, diagnosis: Q, workflows: [a]}", log),
            "access_denied"
        );
        assert_eq!(rule("quota: {match: quota, alert: info}", log), "access_denied");
        assert_eq!(rule("access_denied: {match: other, diagnosis: D}", log), "");
    }
}
