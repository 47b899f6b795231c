//! Resolves an alert's labels to its recipients.

use landfall_model::time::{Millis, Moment};

use crate::{Addressee, Alert, Config, Contact, Route, label};

/// A recipient of an alert.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub to: &'a Addressee,
    pub contact: &'a Contact,
    pub route: &'a Route,
    pub via: Via,
    /// The contact whose on-call rotation selected this recipient.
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

impl Config {
    /// Returns an alert's recipients at this time. Each is listed once, under its first match.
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
