//! Volume checks that are slow.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::civil::Date;
use landfall_model::time::Moment;
use landfall_scheduler::volume::{PastVolume, VolumeBounds};

use super::fixture::*;

on_both!(slow_checks_are_all_made_and_other_tasks_start_between_them);

fn slow_model(_: &[PastVolume], _: Date) -> Option<VolumeBounds> {
    std::thread::sleep(Duration::from_millis(300));
    Some(VolumeBounds { least: 50, usual: 100, most: 200 })
}

async fn slow_checks_are_all_made_and_other_tasks_start_between_them(database: Database) {
    let pairs = (0..10).map(|number| {
        format!(
            "  load{number}: {{shell: 'echo rows=1 > $LANDFALL_OUTPUT'}}\n  \
             after{number}: {{shell: 'true', needs: load{number}}}\n"
        )
    });
    let workflow = format!("name: orders\ntasks:\n{}", String::from_iter(pairs));
    let mut node = TestNode::begin(database, 20, "", &[&workflow]).await;
    node.stop().await;
    node.settings.volume_model = Some(slow_model);
    node.start().await;
    let run = node.trigger("orders").await;
    assert_eq!(node.end_of(run).await, "success");
    assert_eq!(node.store().volume_anomalies(Moment(0)).await.unwrap().len(), 10);
    let attempts = node.attempts(run).await;
    let dependants = attempts.iter().filter(|attempt| attempt.task.starts_with("after"));
    let cycles: BTreeSet<_> = dependants.map(|attempt| attempt.started_at).collect();
    assert_eq!((attempts.len(), cycles.len()), (20, 10));
}
