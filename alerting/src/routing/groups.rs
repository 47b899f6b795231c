//! Gathers alerts into one group for each contact and set of labels, and finds those that are due.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};

use crate::alert::short_hash;
use crate::{
    Addressee, Config, Grouping, Muting, Notification, Reason, Route, Severity, Target, Tracked,
    Via,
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
    grouping: &'a Grouping,
    reason_to_send: Option<Reason>,
    last_notified: Option<Moment>,
}

impl<'a> Groups<'a> {
    pub fn new(config: &'a Config, muting: &'a Muting, now: Moment) -> Self {
        Self { config, muting, now, groups: BTreeMap::new() }
    }

    pub fn add(&mut self, tracked: &'a Tracked) {
        let targets = self.config.targets(&tracked.alert, self.now);
        if tracked.ended_at.is_some() {
            // Everyone who was notified gets the recovery, regardless of later silences or routes.
            let reason_to_send =
                if tracked.replaced { Reason::Replaced } else { Reason::Recovered };
            for notified in &tracked.told {
                let target = targets.iter().find(|target| *target.to == notified.to);
                let route = target.map_or(&self.config.route, |target| target.route);
                self.join(tracked, &notified.to, route, Some(reason_to_send));
            }
        } else if self.muting.silencing(&tracked.alert, self.now).next().is_none() {
            for target in targets {
                if self.should_notify(tracked, &target) {
                    self.join(
                        tracked,
                        target.to,
                        target.route,
                        self.reason_to_send(tracked, &target),
                    );
                }
            }
        }
    }

    fn is_acknowledged(&self, tracked: &Tracked) -> bool {
        self.muting.acknowledged.contains_key(&tracked.id)
    }

    /// An acknowledged alert is not escalated, and is not sent to the next on-call shift.
    fn should_notify(&self, tracked: &Tracked, target: &Target<'_>) -> bool {
        let first_notified = tracked.told.iter().map(|notified| notified.first_at).min();
        tracked.notified_contact(target.to).is_some()
            || match target.via {
                Via::Escalation(after) => {
                    !self.is_acknowledged(tracked)
                        && first_notified.is_some_and(|first| first + after <= self.now)
                }
                _ => target.on_call_for.is_none() || !self.is_acknowledged(tracked),
            }
    }

    fn reason_to_send(&self, tracked: &Tracked, target: &Target<'_>) -> Option<Reason> {
        match (tracked.notified_contact(target.to), target.via) {
            (None, Via::Escalation(_)) => Some(Reason::Escalated),
            (None, _) => Some(Reason::New),
            (Some(notified), _) if notified.worsenings < tracked.worsenings => Some(Reason::Worse),
            (Some(notified), _) => {
                let is_due = notified.last_at + target.route.grouping.repeat_interval <= self.now;
                (is_due && !self.is_acknowledged(tracked)).then_some(Reason::Repeat)
            }
        }
    }

    fn join(
        &mut self,
        tracked: &'a Tracked,
        to: &'a Addressee,
        route: &'a Route,
        reason_to_send: Option<Reason>,
    ) {
        // A recovery uses the alert's worst severity, so that it also passes quiet hours.
        let severity = match tracked.ended_at {
            Some(_) => tracked.worst_severity,
            None => tracked.alert.severity(),
        };
        let is_quiet =
            || self.config.contacts.get(to).is_some_and(|contact| contact.is_quiet(self.now));
        if severity == Severity::Critical || !is_quiet() {
            let labels = route.grouping.group_by.of(&tracked.alert.labels);
            let last_notified = tracked.notified_contact(to).map(|notified| notified.last_at);
            let member =
                Member { tracked, grouping: &route.grouping, reason_to_send, last_notified };
            let key = GroupKey { to, labels, route: &route.path };
            self.groups.entry(key).or_default().push(member);
        }
    }

    pub fn due(self) -> Vec<Notification> {
        let Self { muting, now, groups, .. } = self;
        let notifications =
            groups.into_iter().filter_map(|(GroupKey { to, labels, .. }, members)| {
                let last_sent = members.iter().filter_map(|member| member.last_notified).max();
                members.iter().any(|member| member.is_due(last_sent, now)).then_some(())?;
                let reason = members.iter().filter_map(|member| member.reason_to_send).max()?;
                let ids = members.iter().map(|member| member.tracked.id.as_str());
                let key = short_hash(
                    [&*format!("{to} {} {}", reason.as_str(), now.0)].into_iter().chain(ids),
                );
                let alerts = members.iter().map(|Member { tracked, reason_to_send, .. }| {
                    tracked.entry(*reason_to_send, muting.acknowledged.get(&tracked.id).cloned())
                });
                let group = labels.into_iter().map(|(name, value)| (name.into(), value.into()));
                let (group, alerts) = (group.collect(), alerts.collect());
                Some(Notification { key, to: to.clone(), reason, group, alerts })
            });
        notifications.collect()
    }
}

impl Member<'_> {
    /// `last_sent` is the time of the group's last message.
    fn is_due(&self, last_sent: Option<Moment>, now: Moment) -> bool {
        let Grouping { group_wait, group_interval, .. } = *self.grouping;
        let is_interval_over = last_sent.is_none_or(|sent| sent + group_interval <= now);
        match self.reason_to_send {
            None => false,
            Some(Reason::Escalated) => true,
            Some(Reason::New) => {
                // After the clock has stepped back, the group interval could outlast the alert.
                let extra_wait = if is_interval_over { Millis::ZERO } else { group_interval };
                self.tracked.since + group_wait + extra_wait <= now
            }
            Some(_) => is_interval_over,
        }
    }
}
