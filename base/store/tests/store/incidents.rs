//! Incidents, and the causes that SLA outcomes read from them.

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_store::*;

use crate::fixture::{Fixture, instance, run};

on_both!(
    a_miss_carries_the_cause_that_stood,
    acknowledgements_reach_the_incident_and_keep_every_comment,
    closed_incidents_are_pruned_and_their_ids_stay_used,
);

fn incident(id: i64, root: &str, owner: &str) -> Incident {
    Incident {
        id: IncidentKey(id),
        kind: IncidentKind::Failed,
        root: root.into(),
        scheduled_at: Some(Moment(1)),
        run: Some(RunKey(1)),
        owner: Some(owner.into()),
        cause: "It failed.".into(),
        cause_zh: "失败。".into(),
        delay: Millis::ZERO,
        began_at: Moment(id * 10),
        told_at: None,
        acknowledged_at: None,
        acknowledged_by: None,
        comments: String::new(),
        mended_at: None,
        mended_by: None,
        landed_at: None,
        closed_at: None,
    }
}

fn report(incident: i64) -> HeldUp {
    HeldUp {
        incident: IncidentKey(incident),
        workflow: "orders".into(),
        task: "report".into(),
        scheduled_at: Moment(1),
        run: None,
        owner: Some("trade".into()),
        deadline: Some(Moment(100)),
        is_cause: true,
        warned_at: None,
        withdrawn_at: None,
        landed_at: None,
    }
}

async fn a_miss_carries_the_cause_that_stood(fixture: Fixture) {
    let (store, term) = (&fixture.store, fixture.term);
    let sla = Instance { deadline: Some(Moment(100)), ..instance(1, "report", 0) };
    fixture.commit([Change::AddRun(run(1), vec![sla, instance(1, "load", 1)])]).await;
    let incidents = [incident(1, "users/snapshot", "people"), incident(2, "orders/load", "money")];
    let withdrawn = HeldUp { is_cause: false, withdrawn_at: Some(Moment(15)), ..report(1) };
    let stood = HeldUp { warned_at: Some(Moment(20)), ..report(2) };
    store.put_incidents(term, &incidents, &[withdrawn, stood]).await.unwrap();
    assert_eq!(store.finished_in_incidents().await.unwrap(), []);

    let progress = InstanceProgress::ended(InstanceState::Success, Moment(130));
    let land = |task: &str| Change::SetInstance { run: RunKey(1), task: task.into(), progress };
    fixture.commit([land("load"), land("report")]).await;
    let finished = store.finished_in_incidents().await.unwrap();
    let tasks: Vec<_> = finished.iter().map(|instance| &instance.task).collect();
    assert_eq!(tasks, ["report", "report", "load"]);
    store.record_sla_outcomes(term, Moment(0), Moment(131)).await.unwrap();
    let outcomes = store.sla_outcomes(&OutcomeFilter::default(), None, 9).await.unwrap();
    let [miss] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert_eq!(
        miss.cause.as_deref().zip(miss.cause_owner.as_deref()),
        Some(("orders/load", "money"))
    );
    assert_eq!((miss.lateness(), miss.warned_at), (Some(Millis(30)), Some(Moment(20))));
    assert_eq!(store.misses_by_cause(Moment(0)).await.unwrap()[0].misses, 1);

    let count = async |filter| store.incidents(&filter, None, 9).await.unwrap().len();
    let of = |owner: &str| IncidentFilter { owner: Some(owner.into()), ..Default::default() };
    assert_eq!((count(of("trade")).await, count(of("money")).await), (2, 1));
    assert_eq!(count(IncidentFilter { until: Some(Moment(19)), ..of("trade") }).await, 1);
    assert_eq!(
        count(IncidentFilter { search: Some("RS/".into()), ..of("trade") }).await,
        count(of("trade")).await
    );
    assert_eq!(count(IncidentFilter { search: Some("*".into()), ..of("trade") }).await, 0);
    assert_eq!(count(IncidentFilter { is_open: Some(false), ..of("trade") }).await, 0);
}

async fn acknowledgements_reach_the_incident_and_keep_every_comment(fixture: Fixture) {
    let (store, term) = (&fixture.store, fixture.term);
    let failure = [incident(1, "users/snapshot", "people")];
    store.put_incidents(term, &failure, &[]).await.unwrap();
    let alerts = ["people", "trade"].map(|owner| AlertRecord {
        id: owner.into(),
        labels: [("owner".into(), owner.into())].into(),
        annotations: [("incident".into(), "1".into())].into(),
        since: Moment(10),
        ended_at: None,
        is_open: true,
        routing: serde_json::json!({}),
    });
    let told = [(IncidentKey(1), Moment(11))].into();
    let changes = AlertChanges { alerts: alerts.into(), told, ..AlertChanges::default() };
    store.commit_alerts(term, changes).await.unwrap();
    for (alert, by, comment, at) in [
        ("trade", "wu", "waiting", 12),
        ("people", "li", "looking", 13),
        ("people", "li", "looking", 14),
        ("people", "ma", "the disk was full", 15),
    ] {
        store.acknowledge(&[alert.into()], by, comment, Moment(at)).await.unwrap();
    }
    let first = store.acknowledgement("people").await.unwrap().unwrap();
    assert_eq!((&*first.made_by, &*first.comment), ("li", "looking\nma: the disk was full"));

    // The rules store their own copy again, which knows of none of this.
    store.put_incidents(term, &failure, &[]).await.unwrap();
    let stored = store.incident(IncidentKey(1)).await.unwrap().unwrap();
    assert_eq!((stored.told_at, stored.acknowledged_at), (Some(Moment(11)), Some(Moment(13))));
    assert_eq!(stored.acknowledged_by.as_deref(), Some("li"));
    assert_eq!(stored.comments, "wu: waiting\nli: looking\nma: the disk was full\n");
}

async fn closed_incidents_are_pruned_and_their_ids_stay_used(fixture: Fixture) {
    let (store, term) = (&fixture.store, fixture.term);
    let closed = |id| Incident { closed_at: Some(Moment(50)), ..incident(id, "a/b", "people") };
    let incidents = [closed(1), incident(2, "a/b", "people"), closed(3)];
    store.put_incidents(term, &incidents, &[report(1), report(2)]).await.unwrap();
    let cutoffs = Cutoffs { history: Moment(60), logs: Moment(0), transient: Moment(0) };
    while store.prune(term, cutoffs).await.unwrap() {}
    let (kept, held_up) = store.recent_incidents(Moment(0)).await.unwrap();
    assert_eq!((kept.len(), held_up), (2, vec![report(2)]));
    assert_eq!(store.held_up_by(IncidentKey(1)).await.unwrap(), []);
    assert_eq!(store.last_incident().await.unwrap(), IncidentKey(3));
}
