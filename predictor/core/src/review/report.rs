//! The review of a period: attainment, causes, improvements and promises.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attribution::Attribution;
use super::cause::{Charge, MissCause};
use super::changes::Improvements;
use super::promises::Promise;
use super::recording::{Outcome, Recording};
use super::usual::median;

/// Only this much of a period's end is replayed.
const REPLAYED: Millis = Millis::days(31);
const DEFAULT_DAYS: i64 = 30;

/// The local dates on which the reviewed deadlines fall, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReviewPeriod)]
pub struct Period {
    #[schema(value_type = String, format = Date)]
    pub from: Date,
    #[schema(value_type = String, format = Date)]
    pub to: Date,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Review {
    #[schema(value_type = String, format = DateTime)]
    pub as_of: Timestamp,
    #[serde(flatten)]
    pub period: Period,
    /// Set if the period had too many attempts to read. Before this date, imported runs are left
    /// out, and only misses with an incident have a cause.
    #[schema(value_type = Option<String>, format = Date)]
    pub attempts_from: Option<Date>,
    pub met: usize,
    pub missed: usize,
    /// The weeks that have an outcome, oldest first.
    pub weeks: Vec<Week>,
    /// Those who caused the most misses come first.
    pub owners: Vec<OwnerRecord>,
    /// Those of the most misses come first.
    pub causes: Vec<CauseRecord>,
    /// From the period's last 31 days.
    pub improvements: Improvements,
    /// The least often met come first.
    pub promises: Vec<Promise>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ReviewWeek)]
pub struct Week {
    #[schema(value_type = String, format = Date)]
    pub monday: Date,
    pub met: usize,
    pub missed: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OwnerRecord {
    /// Null for SLAs and causes that have no owner, such as a full pool.
    pub owner: Option<String>,
    /// Of the owner's own SLAs.
    pub met: usize,
    pub missed: usize,
    /// The same weeks as the review's.
    pub weeks: Vec<Week>,
    /// The misses that the owner's tasks caused, whoever's SLAs they were.
    pub caused: usize,
    /// Those of them that were other owners' SLAs.
    pub caused_to_others: usize,
    /// Medians over the owner's incidents and failures that caused a miss.
    pub acknowledge_seconds: Option<f64>,
    pub mend_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CauseRecord {
    #[serde(flatten)]
    pub cause: MissCause,
    pub missed: usize,
    /// The days on which those misses fell.
    pub days: usize,
    /// The owners whose SLAs were missed.
    pub affected: Vec<String>,
    /// Its stored incidents, oldest first.
    pub incidents: Vec<i64>,
    /// Medians over its incidents and failures.
    pub acknowledge_seconds: Option<f64>,
    pub mend_seconds: Option<f64>,
}

struct Miss<'a> {
    outcome: &'a Outcome,
    charge: Charge,
    /// The instance at fault, if the cause was worked out from the attempts.
    at_fault: Option<usize>,
}

impl Period {
    /// Without `to` it ends on `latest`, and without `from` it lasts 30 days.
    pub fn new(from: Option<Date>, to: Option<Date>, latest: Date) -> Result<Self, String> {
        let to = to.unwrap_or(from.map_or(latest, |from| latest.max(from)));
        match from {
            Some(from) if from > to => Err(format!("the period ends on {to}, before {from}")),
            Some(from) => Ok(Self { from, to }),
            None => Ok(Self::ending(to, DEFAULT_DAYS)),
        }
    }

    pub fn ending(to: Date, days: i64) -> Self {
        Self { from: add_days(to, 1 - days), to }
    }

    /// Its first moment, and the first after it.
    pub fn bounds(self, zone: &TimeZone) -> [Moment; 2] {
        [self.from, add_days(self.to, 1)].map(|date| {
            let nearest = if date.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
            zone.to_timestamp(date.into()).unwrap_or(nearest).into()
        })
    }
}

impl Week {
    /// `None` if the week has no outcome.
    pub fn share_met(&self) -> Option<f64> {
        (self.met + self.missed > 0).then(|| self.met as f64 / (self.met + self.missed) as f64)
    }
}

impl Recording<'_> {
    /// `attempts_from` is the tick before which the attempts were left out, if they were.
    pub fn review(&self, period: Period, attempts_from: Option<Moment>) -> Review {
        let [from, to] = period.bounds(&self.zone);
        let outcomes = self.outcomes_within(from, to);
        let attempts_from = attempts_from.filter(|&first| first > from);
        let has_attempts = |sla: &Outcome| {
            attempts_from.is_none_or(|first| self.instances[sla.instance].tick >= first)
        };

        let missed = outcomes.iter().filter(|sla| !sla.is_met());
        let misses = missed.clone().filter(|sla| sla.incident.is_some() || has_attempts(sla));
        let misses: Vec<&Outcome> = misses.collect();
        let mut attribution = Attribution::new(self, &misses);
        let misses = misses.iter().map(|&outcome| {
            let (charge, at_fault) = attribution.charge(outcome);
            Miss { outcome, charge, at_fault }
        });
        let misses: Vec<Miss> = misses.collect();
        let end = outcomes.last().map_or(to, |sla| sla.deadline + Millis(1));
        let replayed = self.outcomes_within(from.max(end - REPLAYED), to);
        let first = replayed.iter().rposition(|sla| !has_attempts(sla)).map_or(0, |last| last + 1);
        let weeks = self.weeks(outcomes.iter(), &[]);
        Review {
            as_of: self.as_of.timestamp(),
            period,
            attempts_from: attempts_from.map(|first| first.date(&self.zone)),
            met: outcomes.len() - missed.clone().count(),
            missed: missed.count(),
            owners: self.owners(outcomes, &misses, &weeks),
            weeks,
            causes: self.causes(&misses),
            improvements: self.improvements(&replayed[first..]),
            promises: self.promises(outcomes),
        }
    }

    fn outcomes_within(&self, from: Moment, to: Moment) -> &[Outcome] {
        let first_at = |at: Moment| self.outcomes.partition_point(|sla| sla.deadline < at);
        &self.outcomes[first_at(from)..first_at(to.max(from))]
    }

    /// Counts outcomes by week. The weeks of `listed` appear even if they have none.
    fn weeks<'o>(&self, outcomes: impl Iterator<Item = &'o Outcome>, listed: &[Week]) -> Vec<Week> {
        let empty = |monday| Week { monday, met: 0, missed: 0 };
        let mut weeks =
            BTreeMap::from_iter(listed.iter().map(|week| (week.monday, empty(week.monday))));
        for sla in outcomes {
            let date = sla.deadline.date(&self.zone);
            let monday = add_days(date, -i64::from(date.weekday().to_monday_zero_offset()));
            let week = weeks.entry(monday).or_insert(empty(monday));
            *if sla.is_met() { &mut week.met } else { &mut week.missed } += 1;
        }
        weeks.into_values().collect()
    }

    fn owners(
        &self,
        outcomes: &[Outcome],
        misses: &[Miss<'_>],
        weeks: &[Week],
    ) -> Vec<OwnerRecord> {
        let mut owners = BTreeMap::<&Option<String>, (Vec<&Outcome>, Vec<&Miss>)>::new();
        outcomes.iter().for_each(|sla| owners.entry(&sla.owner).or_default().0.push(sla));
        misses
            .iter()
            .for_each(|miss| owners.entry(&miss.charge.cause.owner).or_default().1.push(miss));
        let records = owners.into_iter().map(|(owner, (own, caused))| {
            let met = own.iter().filter(|sla| sla.is_met()).count();
            let [acknowledge_seconds, mend_seconds] = response_times(&caused);
            OwnerRecord {
                owner: owner.clone(),
                met,
                missed: own.len() - met,
                weeks: self.weeks(own.into_iter(), weeks),
                caused: caused.len(),
                caused_to_others: caused.iter().filter(|miss| miss.outcome.owner != *owner).count(),
                acknowledge_seconds,
                mend_seconds,
            }
        });
        let mut records: Vec<OwnerRecord> = records.collect();
        records.sort_by_key(|record| Reverse((record.caused, record.missed)));
        records
    }

    fn causes(&self, misses: &[Miss<'_>]) -> Vec<CauseRecord> {
        let mut causes = BTreeMap::<&MissCause, Vec<&Miss>>::new();
        misses.iter().for_each(|miss| causes.entry(&miss.charge.cause).or_default().push(miss));
        let records = causes.into_iter().map(|(cause, misses)| {
            let [acknowledge_seconds, mend_seconds] = response_times(&misses);
            CauseRecord {
                cause: cause.clone(),
                missed: misses.len(),
                days: distinct(misses.iter().map(|miss| miss.outcome.deadline.date(&self.zone)))
                    .len(),
                affected: distinct(misses.iter().filter_map(|miss| miss.outcome.owner.clone())),
                incidents: distinct(misses.iter().filter_map(|miss| miss.charge.incident)),
                acknowledge_seconds,
                mend_seconds,
            }
        });
        let mut records: Vec<CauseRecord> = records.collect();
        records.sort_by_key(|record| Reverse((record.missed, record.days)));
        records
    }
}

/// The median times to acknowledge and to mend. An incident counts once, however many it held up.
fn response_times(misses: &[&Miss<'_>]) -> [Option<f64>; 2] {
    let events = misses.iter().map(|miss| ((miss.charge.incident, miss.at_fault), &miss.charge));
    let events = BTreeMap::from_iter(events);
    [
        median(events.values().filter_map(|charge| charge.acknowledge_seconds)),
        median(events.values().filter_map(|charge| charge.mend_seconds)),
    ]
}

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(values).into_iter().collect()
}

fn add_days(date: Date, days: i64) -> Date {
    date.saturating_add(jiff::Span::new().days(days))
}
