//! The routing tree, and from it everyone whom an alert's labels lead to.

use landfall_model::time::{Millis, Moment};

use crate::{Addressee, Alert, Config, Contact, Escalation, Labels, Matcher, label};

/// A node of the tree, with all that it inherits filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Where it is written, such as `route.routes[2]`.
    pub path: String,
    pub matchers: Vec<Matcher>,
    pub receiver: Option<Addressee>,
    /// Whether the alert's owner is told as well.
    pub notify_owner: bool,
    pub grouping: Grouping,
    pub escalate: Vec<Escalation>,
    /// Whether later siblings are tried after this one has matched.
    pub continues: bool,
    pub routes: Vec<Route>,
}

/// Which alerts share a message, and how often one is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub group_by: GroupBy,
    pub group_wait: Millis,
    pub group_interval: Millis,
    pub repeat_interval: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Labels(Vec<String>),
    /// Each alert is sent alone.
    Everything,
}

/// A contact with channels, whom an alert reaches.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub to: &'a Addressee,
    pub contact: &'a Contact,
    pub route: &'a Route,
    pub via: Via,
    /// The contact whose rotation they are on duty in.
    pub on_call_for: Option<&'a Addressee>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Owner,
    Receiver,
    /// The alert would otherwise reach nobody.
    Fallback,
    /// Only if nobody has acknowledged the alert this long after its first message.
    Escalation(Millis),
}

impl Default for Route {
    fn default() -> Self {
        let group_by = GroupBy::Labels([label::OWNER, label::ROOT_CAUSE].map(String::from).into());
        Self {
            path: "route".to_owned(),
            matchers: Vec::new(),
            receiver: None,
            notify_owner: true,
            grouping: Grouping {
                group_by,
                group_wait: Millis::seconds(30),
                group_interval: Millis::minutes(5),
                repeat_interval: Millis::hours(4),
            },
            escalate: Vec::new(),
            continues: false,
            routes: Vec::new(),
        }
    }
}

impl Route {
    /// The deepest routes that these labels match, in order. The root matches everything.
    pub fn matching(&self, labels: &Labels) -> Vec<&Self> {
        let mut found = Vec::new();
        for route in &self.routes {
            if route.matchers.iter().all(|matcher| matcher.matches(labels)) {
                found.extend(route.matching(labels));
                if !route.continues {
                    break;
                }
            }
        }
        if found.is_empty() { vec![self] } else { found }
    }
}

impl GroupBy {
    pub(super) fn of<'a>(&self, labels: &'a Labels) -> Vec<(&'a str, &'a str)> {
        let all = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        match self {
            Self::Labels(names) => {
                all.filter(|pair| names.iter().any(|name| name == pair.0)).collect()
            }
            Self::Everything => all.collect(),
        }
    }
}

impl Config {
    /// Everyone whom an alert reaches at this time. Each is listed once, by the first way to them.
    pub fn targets(&self, alert: &Alert, now: Moment) -> Vec<Target<'_>> {
        let routes = self.route.matching(&alert.labels);
        let owner = alert.label(label::OWNER).map(|name| Addressee::Owner(name.to_owned()));
        let (mut targets, mut steps) = (Vec::new(), Vec::new());
        let mut reach = |to: &Addressee, route, via, targets: &mut _| {
            let own = self.contacts.get(to).map_or(&[][..], |contact| &contact.escalate);
            steps.extend(own.iter().map(|step| (step, route)));
            self.add_target(to, route, via, now, targets);
        };
        for &route in &routes {
            if let Some(receiver) = &route.receiver {
                reach(receiver, route, Via::Receiver, &mut targets);
            }
            if let Some(owner) = owner.as_ref().filter(|_| route.notify_owner) {
                reach(owner, route, Via::Owner, &mut targets);
            }
        }
        // A route that names a receiver without channels, or nobody, drops alerts on purpose.
        let unclaimed = routes.iter().find(|route| route.receiver.is_none() && route.notify_owner);
        if let (true, Some(route), Some(to)) = (targets.is_empty(), unclaimed, &self.fallback) {
            reach(to, route, Via::Fallback, &mut targets);
        }
        steps.extend(
            routes.iter().flat_map(|&route| route.escalate.iter().map(move |step| (step, route))),
        );
        steps.sort_by_key(|(step, _)| step.after);
        for (step, route) in steps {
            if alert.severity() >= step.severity {
                self.add_target(&step.to, route, Via::Escalation(step.after), now, &mut targets);
            }
        }
        targets
    }

    fn add_target<'a>(
        &'a self,
        to: &Addressee,
        route: &'a Route,
        via: Via,
        now: Moment,
        targets: &mut Vec<Target<'a>>,
    ) {
        let Some(named) = self.contacts.get_key_value(to) else { return };
        let on_duty = named.1.on_duty(now).and_then(|member| self.contacts.get_key_value(member));
        let on_duty = on_duty.map(|member| (member, Some(named.0)));
        for ((to, contact), on_call_for) in [(named, None)].into_iter().chain(on_duty) {
            if !contact.channels.is_empty() && targets.iter().all(|target| target.to != to) {
                targets.push(Target { to, contact, route, via, on_call_for });
            }
        }
    }
}
