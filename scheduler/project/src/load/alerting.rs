//! Checks the alerting settings and the owners' contacts, and fills in what they inherit.

use std::collections::BTreeMap;

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use landfall_alerting::channels::{Audience, Fault, is_web_address};
use landfall_alerting::{
    Addressee, Channel, Config, Contact, Escalation, GroupBy, Matcher, Pace, QuietHours,
    ReportKind, ReportTimes, Rotation, Route, Templates,
};
use landfall_scheduler::time::Millis;

use super::files::{self, Files};
use crate::report::{Place, Report};
use crate::spec::alerting::{self as spec, ContactKeys};
use crate::spec::project::ProjectFile;
use crate::yaml::{Node, quoted};

/// The settings file, as typed keys and as a tree with their places.
struct Reading<'a> {
    keys: &'a ProjectFile,
    tree: &'a Node,
    report: &'a Report,
}

pub(super) fn read(keys: &ProjectFile, tree: &Node, files: &dyn Files, report: &Report) -> Config {
    let reading = Reading { keys, tree, report };
    let (own, node, usual) = (&keys.alerting, child(tree, "alerting", 0), Config::default());
    if own.url.as_ref().is_some_and(|url| !is_web_address(url) || url.contains(['?', '#'])) {
        let hint = "write it like `https://landfall.example.com`";
        report.error(node.place_of(&["url"]), "this is not a web address", hint);
    }
    reading.tell(own.smtp.iter().flat_map(|smtp| smtp.faults()), child(node, "smtp", 0));
    let owners = keys.owners.iter().map(|(name, owner)| {
        (Addressee::Owner(name.clone()), owner.contact(), child(tree, "owners", 0))
    });
    let receivers = own.receivers.iter().map(|(name, receiver)| {
        (Addressee::Receiver(name.clone()), receiver.contact(), child(node, "receivers", 0))
    });
    let contacts = owners.chain(receivers).map(|(to, keys, parent)| {
        let contact = reading.contact(&to, keys, child(parent, to.name(), 0));
        (to, contact)
    });
    let route = own.route.as_ref().map(|route| reading.root(route, child(node, "route", 0)));
    let config = Config {
        url: own.url.as_ref().map(|url| url.trim().trim_end_matches('/').to_owned()),
        smtp: own.smtp.clone(),
        contacts: contacts.collect(),
        route: route.unwrap_or_default(),
        fallback: own.fallback.as_ref().map(|it| reading.find(it, node.place_of(&["fallback"]))),
        fallback_after: own.fallback_after.as_ref().map_or(usual.fallback_after, |it| it.0),
        give_up_after: own.give_up_after.as_ref().map_or(usual.give_up_after, |it| it.0),
        kept_for: keys.retention.alerts,
        templates: reading.templates(child(node, "templates", 0), files),
    };
    reading.check_reachable(&config);
    config
}

/// A key's value, or an item of it if it is a list. Failing that `node`, to blame in its place.
fn child<'a>(node: &'a Node, key: &str, index: usize) -> &'a Node {
    node.get(key).and_then(|value| value.items().get(index)).unwrap_or(node)
}

impl Reading<'_> {
    fn tell(&self, faults: impl IntoIterator<Item = Fault>, node: &Node) {
        for Fault { key, message, hint } in faults {
            self.report.error(node.place_of(&[key]), message, hint);
        }
    }

    /// Looks in the tree, which also has those whose settings could not be read.
    fn find(&self, name: &str, place: Place) -> Addressee {
        let receivers = self.tree.get("alerting").and_then(|it| it.get("receivers"));
        let sections = [receivers, self.tree.get("owners")];
        match sections.map(|section| section.and_then(|it| it.entry(name))) {
            [None, Some(_)] => return Addressee::Owner(name.to_owned()),
            [None, None] => {
                let names = sections.into_iter().flatten().flat_map(Node::entries);
                let names = names.map(|entry| &*entry.key);
                let hint = self.report.suggest(name, names, "declare it under `receivers`");
                self.report.error(place, format!("no receiver named {}", quoted(name)), hint);
            }
            [Some(_), _] => {}
        }
        Addressee::Receiver(name.to_owned())
    }

    fn contact(&self, to: &Addressee, keys: ContactKeys<'_>, node: &Node) -> Contact {
        let mut counts = BTreeMap::new();
        for channel in &keys.channels {
            let index = counts.entry(channel.kind()).and_modify(|it| *it += 1).or_insert(0);
            self.tell(channel.faults(), child(node, channel.kind(), *index));
            let has_server = self.tree.get("alerting").is_some_and(|it| it.get("smtp").is_some());
            if matches!(channel, Channel::Email(_)) && !has_server {
                let hint = "give one as `alerting: {smtp: {host: HOST, from: ADDRESS}}`";
                self.report.error(node.place_of(&["email"]), "there is no mail server", hint);
            }
        }
        let is_read = keys.channels.iter().any(|channel| channel.audience() == Audience::People);
        let reports = [
            ("digest", ReportKind::Digest, keys.digest),
            ("weekly_report", ReportKind::Weekly, keys.weekly_report),
        ];
        let reports = reports.into_iter().filter_map(|(key, kind, times)| {
            let times = self.report_times(to, kind, times?, child(node, key, 0));
            if !is_read {
                let message = "none of this contact's channels can carry a report";
                self.report.warn(node.place_of(&[key]), message, "add an email address or a chat");
            }
            Some(times)
        });
        let zone = keys.timezone.or(self.keys.timezone.as_ref());
        Contact {
            language: keys.language.or(self.keys.alerting.language).unwrap_or_default(),
            zone: zone.map_or(TimeZone::UTC, |zone| zone.0.clone()),
            send_resolved: keys.send_resolved.unwrap_or(true),
            quiet_hours: keys.quiet_hours.map(|it| QuietHours {
                from: it.from.0,
                to: it.to.0,
                all_day: it.all_day.iter().map(|day| day.0).collect(),
            }),
            on_call: keys.on_call.map(|it| self.rotation(it, child(node, "on_call", 0))),
            escalate: self.escalations(keys.escalate, node),
            reports: reports.collect(),
            channels: keys.channels,
        }
    }

    fn report_times(
        &self,
        to: &Addressee,
        kind: ReportKind,
        keys: &spec::ReportTimes,
        node: &Node,
    ) -> ReportTimes {
        for (index, name) in keys.owners.iter().flatten().enumerate() {
            let known = &self.keys.owners;
            if !known.is_empty() && !known.contains_key(name) {
                let hint = self.report.suggest(name, known.keys().map(String::as_str), "");
                let message = format!("{} is not among the `owners`", quoted(name));
                self.report.warn(child(node, "owners", index).place, message, hint);
            }
        }
        ReportTimes {
            kind,
            times: keys.at.iter().map(|time| time.0).collect(),
            days: match (&keys.days, kind) {
                (Some(days), _) => days.iter().map(|day| day.0).collect(),
                (None, ReportKind::Weekly) => vec![Weekday::Monday],
                (None, ReportKind::Digest) => Vec::new(),
            },
            owners: keys.owners.clone().unwrap_or_else(|| match to {
                Addressee::Owner(name) => vec![name.clone()],
                Addressee::Receiver(_) => Vec::new(),
            }),
        }
    }

    fn rotation(&self, keys: &spec::OnCall, node: &Node) -> Rotation {
        if keys.rotation.is_empty() {
            self.report.error(node.place_of(&["rotation"]), "the rotation has nobody in it", "");
        }
        let members = keys.rotation.iter().enumerate();
        let members = members.map(|(at, name)| self.find(name, child(node, "rotation", at).place));
        let shift = keys.shift.as_ref().map_or(Millis::days(7), |shift| shift.0);
        Rotation { members: members.collect(), start: keys.start.0, shift }
    }

    fn escalations(&self, steps: &[spec::Escalation], parent: &Node) -> Vec<Escalation> {
        let steps = steps.iter().enumerate().map(|(index, step)| Escalation {
            after: step.after.0,
            to: self.find(&step.to, child(parent, "escalate", index).place_of(&["to"])),
            severity: step.severity.unwrap_or_default(),
        });
        steps.collect()
    }

    fn root(&self, keys: &spec::Route, node: &Node) -> Route {
        for key in ["match", "matchers", "continue"].into_iter().filter(|it| node.get(it).is_some())
        {
            let message = format!("the top route takes every alert, so it cannot have `{key}`");
            self.report.error(node.place_of(&[key]), message, "put this route under `routes`");
        }
        let mut usual = Route::default();
        // Whoever asks for a first message within seconds does not mean to wait minutes for the next.
        if let Some(wait) = &keys.group_wait {
            let tenfold = Millis(wait.0.0.saturating_mul(10));
            usual.pace.group_interval =
                tenfold.clamp(Millis::seconds(5), usual.pace.group_interval);
        }
        self.route(keys, node, &usual, "route".to_owned())
    }

    fn route(&self, keys: &spec::Route, node: &Node, parent: &Route, path: String) -> Route {
        let equal = keys.equal.iter().map(|(name, value)| Matcher::equal(name, value));
        let receiver = keys.receiver.as_ref().map(|it| self.find(it, node.place_of(&["receiver"])));
        let escalate = keys.escalate.as_ref().map(|steps| self.escalations(steps, node));
        let usual = &parent.pace;
        let pace = Pace {
            group_by: match &keys.group_by {
                Some(names) if names.iter().any(|name| name == "...") => GroupBy::Everything,
                Some(names) => GroupBy::Labels(names.clone()),
                None => usual.group_by.clone(),
            },
            group_wait: keys.group_wait.as_ref().map_or(usual.group_wait, |it| it.0),
            group_interval: keys.group_interval.as_ref().map_or(usual.group_interval, |it| it.0),
            repeat_interval: keys.repeat_interval.as_ref().map_or(usual.repeat_interval, |it| it.0),
        };
        let route = Route {
            path,
            matchers: equal.chain(keys.matchers.iter().map(|it| it.0.clone())).collect(),
            receiver: receiver.or_else(|| parent.receiver.clone()),
            notify_owner: keys.notify_owner.unwrap_or(parent.notify_owner),
            pace,
            escalate: escalate.unwrap_or_else(|| parent.escalate.clone()),
            continues: keys.continues,
            routes: Vec::new(),
        };
        let routes = keys.routes.iter().enumerate().map(|(index, keys)| {
            let path = format!("{}.routes[{index}]", route.path);
            self.route(keys, child(node, "routes", index), &route, path)
        });
        Route { routes: routes.collect(), ..route }
    }

    fn templates(&self, node: &Node, files: &dyn Files) -> Templates {
        let mut templates = Templates::default();
        for (name, path) in &self.keys.alerting.templates {
            let source = files::text(files, path.trim_start_matches("./"));
            let source = source.map_err(|error| format!("cannot read `{path}`: {error}"));
            let faulty = |error| format!("the template `{path}` fails: {error}");
            if let Err(message) = source.and_then(|it| templates.set(*name, it).map_err(faulty)) {
                let mut values = node.entries().iter().map(|entry| &entry.value);
                let place = values.find(|value| value.text() == Some(path)).unwrap_or(node).place;
                self.report.error(place, message, "");
            }
        }
        templates
    }

    /// A fallback, or a turn on call, with no channel would swallow alerts unnoticed.
    fn check_reachable(&self, config: &Config) {
        let rotations = config.contacts.values().filter_map(|contact| contact.on_call.as_ref());
        let members = rotations.flat_map(|rotation| &rotation.members).map(|it| (it, "on call"));
        for (to, role) in members.chain(config.fallback.iter().map(|it| (it, "the fallback"))) {
            let place = match to {
                Addressee::Owner(name) => self.tree.place_of(&["owners", name]),
                Addressee::Receiver(name) => self.tree.place_of(&["alerting", "receivers", name]),
            };
            let is_mute = config.contacts.get(to).is_some_and(|it| it.channels.is_empty());
            if is_mute && !self.report.is_broken(place.file) {
                let message = format!("{} is {role}, but has no channel", quoted(to.name()));
                self.report.error(place, message, "give it an email address, a chat or a webhook");
            }
        }
    }
}
