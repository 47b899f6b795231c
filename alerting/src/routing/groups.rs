//! Gathers alerts into one group for each contact and set of labels, and finds those that are due.

use std::collections::BTreeMap;

use landfall_model::time::Moment;

use super::incidents::limit_readers;
use super::member::Member;
use super::tracked::Briefing;
use crate::alert::short_hash;
use crate::{
    Addressee, Config, Entry, Muting, Notification, Reason, Route, Severity, Target, Tracked, Via,
    annotation,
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

/// A notification, and for each of its entries what people learn from it, if they see it.
pub(super) type Due = (Notification, Vec<Option<Briefing>>);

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
                    let has = |name| tracked.alert.annotation(name).is_some();
                    let is_being_mended = has(annotation::MENDED_BY) && !has(annotation::DEADLINE);
                    !self.is_acknowledged(tracked)
                        && !is_being_mended
                        && first_notified.is_some_and(|first| first + after <= self.now)
                }
                _ => target.on_call_for.is_none() || !self.is_acknowledged(tracked),
            }
    }

    fn reason_to_send(&self, tracked: &Tracked, target: &Target<'_>) -> Option<Reason> {
        match (tracked.notified_contact(target.to), target.via) {
            (None, Via::Escalation(_)) => Some(Reason::Escalated),
            (None, _) => Some(Reason::New),
            (Some(notified), _) if notified.has_recurred || notified.is_end_held => {
                Some(Reason::New)
            }
            (Some(notified), _) if notified.worsenings < tracked.worsenings => Some(Reason::Worse),
            (Some(notified), _) => {
                let is_due = notified.last_at + target.route.grouping.repeat_interval <= self.now;
                let is_wanted = tracked.alert.annotation(annotation::REMINDERS) != Some("off");
                (is_due && is_wanted && !self.is_acknowledged(tracked)).then_some(Reason::Repeat)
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
            let (grouping, notified) = (&route.grouping, tracked.notified_contact(to));
            let member = Member { tracked, grouping, reason_to_send, only_for: None, notified };
            let key = GroupKey { to, labels, route: &route.path };
            self.groups.entry(key).or_default().push(member);
        }
    }

    pub fn due(self) -> Vec<Due> {
        let Self { muting, now, groups, .. } = self;
        let due = groups.into_iter().filter_map(|(GroupKey { to, labels, .. }, mut members)| {
            let briefings = limit_readers(&mut members, now);
            let last_sent =
                members.iter().filter_map(|member| Some(member.notified?.last_at)).max();
            members.iter().any(|member| member.is_due(last_sent, now)).then_some(())?;
            let reason = members.iter().filter_map(|member| member.reason_to_send).max()?;
            let ids = members.iter().map(|member| member.tracked.id.as_str());
            let key = short_hash(
                [&*format!("{to} {} {}", reason.as_str(), now.0)].into_iter().chain(ids),
            );
            let is_seen = members.iter().any(Member::is_news_for_people);
            let listed = members.iter().zip(briefings).filter(|(member, _)| {
                member.reason_to_send.is_some() || member.tracked.ended_at.is_none()
            });
            let entries = listed.map(|(member, briefing)| {
                let Member { tracked, reason_to_send, only_for, .. } = *member;
                let entry =
                    tracked.entry(reason_to_send, muting.acknowledged.get(&tracked.id).cloned());
                (Entry { only_for, ..entry }, is_seen.then_some(briefing))
            });
            let (alerts, briefings) = entries.unzip();
            let group =
                labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
            Some((Notification { key, to: to.clone(), reason, group, alerts }, briefings))
        });
        due.collect()
    }
}
