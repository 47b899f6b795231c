//! Which order the live dispatcher is given.

use landfall_predictor::steering::{Reason, Steering, Verdict};
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{Definitions, Task};

use crate::nights::*;

const TONIGHT: f64 = 20.0 * DAY;

/// A task with its minutes, and its deadline and importance.
type Rival = (&'static str, f64, Option<(i64, u8)>);

/// Tasks that share one slot from 01:00.
fn rivals(tasks: &[Rival]) -> (Definitions, Nights) {
    let mut nights = Nights::default();
    let tasks = tasks.iter().map(|&(name, length, sla)| {
        nights.0.extend(Nights::daily(&format!("etl/{name}"), [length; 20]).0);
        let Some((within, importance)) = sla else { return pooled(task(name, &[])) };
        let mut task: Task = due_within(within, pooled(task(name, &[])));
        task.sla.as_mut().unwrap().importance = importance;
        task
    });
    (project([workflow("etl", "0 1 * * *", tasks.collect())]), nights)
}

/// The verdict, and each task's latest start in its earliest run.
fn steer(
    steering: &mut Steering,
    night: &(Definitions, Nights),
    at: f64,
) -> (Verdict, Vec<Option<Moment>>) {
    let steered = night.1.study(Some(&night.0), at, |study| steering.steer(study));
    (steered.verdict, steered.latest_starts[..night.0.workflows["etl"].tasks.len()].to_vec())
}

#[test]
fn an_order_that_saves_an_sla_is_adopted_with_its_reason() {
    let (project, nights) =
        rivals(&[("big", 60.0, Some((300, 5))), ("urgent", 10.0, Some((30, 1)))]);
    nights.study(Some(&project), TONIGHT, |study| {
        let steered = Steering::default().steer(study);
        let Verdict::Adopted { misses_before, misses_after } = steered.verdict else { panic!() };
        assert!(misses_before > misses_after + 0.9);
        let why = |name| steered.promotion(study.scene(), open(study, name));
        let Reason::Sla { sla, .. } = why("etl/urgent").unwrap().reason else { panic!() };
        assert_eq!(sla.task, "urgent");
        assert_eq!(why("etl/big"), None);
    });
}

#[test]
fn an_order_that_gives_up_an_sla_for_a_hopeless_one_is_rejected() {
    let night = rivals(&[("vital", 20.0, Some((40, 5))), ("hopeless", 60.0, Some((30, 1)))]);
    let (verdict, starts) = steer(&mut Steering::default(), &night, TONIGHT);
    assert!(matches!(verdict, Verdict::Rejected { .. }), "{verdict:?}");
    assert_eq!(starts, [None, None]);
}

#[test]
fn a_slight_move_changes_nothing_and_a_large_one_does() {
    let night =
        |length| rivals(&[("one", 30.0, Some((300, 1))), ("other", length, Some((300, 1)))]);
    let mut steering = Steering::default();
    let (_, first) = steer(&mut steering, &night(29.0), TONIGHT);
    assert!(first[0] < first[1]);
    assert_eq!(steer(&mut steering, &night(31.0), TONIGHT), (Verdict::Unchanged, first));
    let (_, moved) = steer(&mut steering, &night(120.0), TONIGHT);
    assert!(moved[0] > moved[1]);
}

#[test]
fn work_with_no_sla_gains_urgency_as_it_waits() {
    let night = rivals(&[("promised", 10.0, Some((600, 1))), ("chore", 10.0, None)]);
    let mut steering = Steering::new(Millis::hours(1));
    assert_eq!(steer(&mut steering, &night, TONIGHT + 90.0).1[1], None);
    let (_, starts) = steer(&mut steering, &night, TONIGHT + 130.0);
    assert_eq!(starts[1], Some(minute(TONIGHT + 180.0)));
    assert!(starts[1] < starts[0]);
}

#[test]
fn the_load_of_a_pool_is_what_runs_in_it_and_what_waits() {
    let (project, nights) = rivals(&[("one", 60.0, None), ("other", 60.0, None)]);
    let load = nights.study(Some(&project), TONIGHT, |study| study.load(Millis::hours(8)));
    let [series] = &load.series[..] else { panic!("{load:?}") };
    let minutes = |steps: &[f32]| steps.iter().sum::<f32>() * load.step.as_seconds() as f32 / 60.0;
    assert!((115.0..130.0).contains(&minutes(&series.busy)), "{load:?}");
    assert!((55.0..65.0).contains(&minutes(&series.waiting)), "{load:?}");
    // It is midnight, and they tick at 01:00.
    assert_eq!([11, 13, 30, 50].map(|step| series.busy[step].round()), [0.0, 1.0, 1.0, 0.0]);
}
