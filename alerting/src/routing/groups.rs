//! Gathers alerts into one group for each contact and set of labels, and finds those that are due.

use std::collections::BTreeMap;

use landfall_scheduler::time::{Millis, Moment};

use crate::alert::short_hash;
use crate::{
    Addressee, Config, Muting, Notice, Pace, Reason, Route, Severity, Target, Tracked, Via,
};

pub(super) struct Groups<'a> {
    config: &'a Config,
    muting: &'a Muting,
    now: Moment,
    groups: BTreeMap<GroupKey<'a>, Vec<Member<'a>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey<'a> {
    to: &'a Addressee,
    labels: Vec<(&'a str, &'a str)>,
    route: &'a str,
}

struct Member<'a> {
    tracked: &'a Tracked,
    pace: &'a Pace,
    news: Option<Reason>,
    last_told: Option<Moment>,
}

impl<'a> Groups<'a> {
    pub fn new(config: &'a Config, muting: &'a Muting, now: Moment) -> Self {
        Self { config, muting, now, groups: BTreeMap::new() }
    }

    pub fn add(&mut self, tracked: &'a Tracked) {
        let targets = self.config.targets(&tracked.alert, self.now);
        if tracked.ended_at.is_some() {
            // Whoever saw it fire hears of its end, whatever has been silenced or rerouted since.
            let news = if tracked.replaced { Reason::Replaced } else { Reason::Recovered };
            for told in &tracked.told {
                let target = targets.iter().find(|target| *target.to == told.to);
                let route = target.map_or(&self.config.route, |target| target.route);
                self.join(tracked, &told.to, route, Some(news));
            }
        } else if self.muting.silencing(&tracked.alert, self.now).next().is_none() {
            for target in targets {
                if self.concerns(tracked, &target) {
                    self.join(tracked, target.to, target.route, self.news(tracked, &target));
                }
            }
        }
    }

    fn is_acknowledged(&self, tracked: &Tracked) -> bool {
        self.muting.acknowledged.contains_key(&tracked.id)
    }

    /// An acknowledged alert goes no further up, and is not handed to the next shift.
    fn concerns(&self, tracked: &Tracked, target: &Target<'_>) -> bool {
        let first_told = tracked.told.iter().map(|told| told.first_at).min();
        tracked.told_to(target.to).is_some()
            || match target.via {
                Via::Escalation(after) => {
                    !self.is_acknowledged(tracked)
                        && first_told.is_some_and(|first| first + after <= self.now)
                }
                _ => target.on_call_for.is_none() || !self.is_acknowledged(tracked),
            }
    }

    fn news(&self, tracked: &Tracked, target: &Target<'_>) -> Option<Reason> {
        match (tracked.told_to(target.to), target.via) {
            (None, Via::Escalation(_)) => Some(Reason::Escalated),
            (None, _) => Some(Reason::New),
            (Some(told), _) if told.worsenings < tracked.worsenings => Some(Reason::Worse),
            (Some(told), _) => {
                let is_due = told.last_at + target.route.pace.repeat_interval <= self.now;
                (is_due && !self.is_acknowledged(tracked)).then_some(Reason::Repeat)
            }
        }
    }

    fn join(
        &mut self,
        tracked: &'a Tracked,
        to: &'a Addressee,
        route: &'a Route,
        news: Option<Reason>,
    ) {
        // Someone who was woken by an alert may also be told that it is over.
        let severity = match tracked.ended_at {
            Some(_) => tracked.worst_severity,
            None => tracked.alert.severity(),
        };
        let is_quiet = || self.config.contacts.get(to).is_some_and(|it| it.is_quiet(self.now));
        if severity == Severity::Critical || !is_quiet() {
            let labels = route.pace.group_by.of(&tracked.alert.labels);
            let last_told = tracked.told_to(to).map(|told| told.last_at);
            let member = Member { tracked, pace: &route.pace, news, last_told };
            let key = GroupKey { to, labels, route: &route.path };
            self.groups.entry(key).or_default().push(member);
        }
    }

    pub fn due(self) -> Vec<Notice> {
        let Self { muting, now, groups, .. } = self;
        let notices = groups.into_iter().filter_map(|(GroupKey { to, labels, .. }, members)| {
            let last_sent = members.iter().filter_map(|member| member.last_told).max();
            members.iter().any(|member| member.is_due(last_sent, now)).then_some(())?;
            let reason = members.iter().filter_map(|member| member.news).max()?;
            let ids = members.iter().map(|member| member.tracked.id.as_str());
            let key =
                short_hash([&*format!("{to} {} {}", reason.word(), now.0)].into_iter().chain(ids));
            let alerts = members.iter().map(|Member { tracked, news, .. }| {
                tracked.entry(*news, muting.acknowledged.get(&tracked.id).cloned())
            });
            let group = labels.into_iter().map(|(name, value)| (name.into(), value.into()));
            let (group, alerts) = (group.collect(), alerts.collect());
            Some(Notice { key, to: to.clone(), reason, group, alerts })
        });
        notices.collect()
    }
}

impl Member<'_> {
    /// `last_sent` is when its group last had a message.
    fn is_due(&self, last_sent: Option<Moment>, now: Moment) -> bool {
        let Pace { group_wait, group_interval, .. } = *self.pace;
        let has_rested = last_sent.is_none_or(|sent| sent + group_interval <= now);
        match self.news {
            None => false,
            Some(Reason::Escalated) => true,
            Some(Reason::New) => {
                // After the clock has stepped back, the group's rest could outlast the alert.
                let rest = if has_rested { Millis::ZERO } else { group_interval };
                self.tracked.since + group_wait + rest <= now
            }
            Some(_) => has_rested,
        }
    }
}
