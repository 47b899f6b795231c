//! Checks the alerting settings and the owners' contacts, and fills in what they inherit.

use std::collections::BTreeMap;

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use landfall_alerting::channels::{Audience, SettingError, is_web_address};
use landfall_alerting::{
    Addressee, Channel, Config, Contact, Escalation, GroupBy, Grouping, Matcher, QuietHours,
    ReportKind, ReportTimes, Rotation, Route, Templates,
};
use landfall_model::time::Millis;

use super::files::{self, FileSource};
use crate::report::{Location, Reporter};
use crate::spec::alerting::{self as spec, ContactKeys};
use crate::spec::project::ProjectFile;
use crate::yaml::{Node, quoted};

/// The settings file, both as typed keys and as a tree with source locations.
struct AlertingLoader<'a> {
    keys: &'a ProjectFile,
    tree: &'a Node,
    report: &'a Reporter,
}

pub(super) fn read(
    keys: &ProjectFile,
    tree: &Node,
    files: &dyn FileSource,
    report: &Reporter,
) -> Config {
    let loader = AlertingLoader { keys, tree, report };
    let (own, node, default) = (&keys.alerting, child(tree, "alerting", 0), Config::default());
    if own.url.as_ref().is_some_and(|url| !is_web_address(url) || url.contains(['?', '#'])) {
        let hint = "write it like `https://landfall.example.com`";
        report.error(node.location_of(&["url"]), "this is not a web address", hint);
    }
    loader
        .report_problems(own.smtp.iter().flat_map(|smtp| smtp.validate()), child(node, "smtp", 0));
    let owners = keys.owners.iter().map(|(name, owner)| {
        (Addressee::Owner(name.clone()), owner.contact(), child(tree, "owners", 0))
    });
    let receivers = own.receivers.iter().map(|(name, receiver)| {
        (Addressee::Receiver(name.clone()), receiver.contact(), child(node, "receivers", 0))
    });
    let contacts = owners.chain(receivers).map(|(to, keys, parent)| {
        let contact = loader.contact(&to, keys, child(parent, to.name(), 0));
        (to, contact)
    });
    let route = own.route.as_ref().map(|route| loader.root(route, child(node, "route", 0)));
    let config = Config {
        url: own.url.as_ref().map(|url| url.trim().trim_end_matches('/').to_owned()),
        smtp: own.smtp.clone(),
        contacts: contacts.collect(),
        route: route.unwrap_or_default(),
        fallback: own
            .fallback
            .as_ref()
            .map(|name| loader.resolve_addressee(name, node.location_of(&["fallback"]))),
        fallback_after: own.fallback_after.as_ref().map_or(default.fallback_after, |delay| delay.0),
        give_up_after: own.give_up_after.as_ref().map_or(default.give_up_after, |span| span.0),
        retention: keys.retention.alerts,
        templates: loader.templates(child(node, "templates", 0), files),
    };
    loader.check_reachable(&config);
    config
}

/// Returns a key's value or its item at `index`, or else `node`, so that errors have a location.
fn child<'a>(node: &'a Node, key: &str, index: usize) -> &'a Node {
    node.get(key).and_then(|value| value.items().get(index)).unwrap_or(node)
}

impl AlertingLoader<'_> {
    fn report_problems(&self, problems: impl IntoIterator<Item = SettingError>, node: &Node) {
        for SettingError { key, message, hint } in problems {
            self.report.error(node.location_of(&[key]), message, hint);
        }
    }

    /// Looks a name up in the tree, which also has the contacts whose settings failed to parse.
    fn resolve_addressee(&self, name: &str, location: Location) -> Addressee {
        let receivers = self.tree.get("alerting").and_then(|alerting| alerting.get("receivers"));
        let sections = [receivers, self.tree.get("owners")];
        match sections.map(|section| section.and_then(|names| names.entry(name))) {
            [None, Some(_)] => return Addressee::Owner(name.to_owned()),
            [None, None] => {
                let names = sections.into_iter().flatten().flat_map(Node::entries);
                let names = names.map(|entry| &*entry.key);
                let hint = self.report.suggest(name, names, "declare it under `receivers`");
                self.report.error(location, format!("no receiver named {}", quoted(name)), hint);
            }
            [Some(_), _] => {}
        }
        Addressee::Receiver(name.to_owned())
    }

    fn contact(&self, to: &Addressee, keys: ContactKeys<'_>, node: &Node) -> Contact {
        let mut counts = BTreeMap::new();
        for channel in &keys.channels {
            let index = counts.entry(channel.kind()).and_modify(|count| *count += 1).or_insert(0);
            self.report_problems(channel.validate(), child(node, channel.kind(), *index));
            let has_server =
                self.tree.get("alerting").is_some_and(|alerting| alerting.get("smtp").is_some());
            if matches!(channel, Channel::Email(_)) && !has_server {
                let hint = "give one as `alerting: {smtp: {host: HOST, from: ADDRESS}}`";
                self.report.error(node.location_of(&["email"]), "there is no mail server", hint);
            }
        }
        let reaches_people =
            keys.channels.iter().any(|channel| channel.audience() == Audience::People);
        let reports = [
            ("digest", ReportKind::Digest, keys.digest),
            ("weekly_report", ReportKind::Weekly, keys.weekly_report),
        ];
        let reports = reports.into_iter().filter_map(|(key, kind, times)| {
            let times = self.report_times(to, kind, times?, child(node, key, 0));
            if !reaches_people {
                let message = "none of this contact's channels can carry a report";
                self.report.warn(
                    node.location_of(&[key]),
                    message,
                    "add an email address or a chat",
                );
            }
            Some(times)
        });
        let zone = keys.timezone.or(self.keys.timezone.as_ref());
        Contact {
            language: keys.language.or(self.keys.alerting.language).unwrap_or_default(),
            zone: zone.map_or(TimeZone::UTC, |zone| zone.0.clone()),
            send_resolved: keys.send_resolved.unwrap_or(true),
            quiet_hours: keys.quiet_hours.map(|hours| QuietHours {
                from: hours.from.0,
                to: hours.to.0,
                all_day: hours.all_day.iter().map(|day| day.0).collect(),
            }),
            on_call: keys.on_call.map(|on_call| self.rotation(on_call, child(node, "on_call", 0))),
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
                self.report.warn(child(node, "owners", index).location, message, hint);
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
            self.report.error(node.location_of(&["rotation"]), "the rotation has nobody in it", "");
        }
        let members = keys.rotation.iter().enumerate();
        let members = members
            .map(|(at, name)| self.resolve_addressee(name, child(node, "rotation", at).location));
        let shift = keys.shift.as_ref().map_or(Millis::days(7), |shift| shift.0);
        Rotation { members: members.collect(), start: keys.start.0, shift }
    }

    fn escalations(&self, steps: &[spec::Escalation], parent: &Node) -> Vec<Escalation> {
        let steps = steps.iter().enumerate().map(|(index, step)| Escalation {
            after: step.after.0,
            to: self
                .resolve_addressee(&step.to, child(parent, "escalate", index).location_of(&["to"])),
            severity: step.severity.unwrap_or_default(),
        });
        steps.collect()
    }

    fn root(&self, keys: &spec::Route, node: &Node) -> Route {
        for key in
            ["match", "matchers", "continue"].into_iter().filter(|key| node.get(key).is_some())
        {
            let message = format!("the top route takes every alert, so it cannot have `{key}`");
            self.report.error(node.location_of(&[key]), message, "put this route under `routes`");
        }
        let mut default = Route::default();
        // A `group_wait` of seconds implies that later messages should not wait minutes.
        if let Some(wait) = &keys.group_wait {
            let tenfold = Millis(wait.0.0.saturating_mul(10));
            default.grouping.group_interval =
                tenfold.clamp(Millis::seconds(5), default.grouping.group_interval);
        }
        self.route(keys, node, &default, "route".to_owned())
    }

    fn route(&self, keys: &spec::Route, node: &Node, parent: &Route, path: String) -> Route {
        let equal = keys.equal.iter().map(|(name, value)| Matcher::equal(name, value));
        let receiver = keys
            .receiver
            .as_ref()
            .map(|name| self.resolve_addressee(name, node.location_of(&["receiver"])));
        let escalate = keys.escalate.as_ref().map(|steps| self.escalations(steps, node));
        let default = &parent.grouping;
        let grouping = Grouping {
            group_by: match &keys.group_by {
                Some(names) if names.iter().any(|name| name == "...") => GroupBy::Everything,
                Some(names) => GroupBy::Labels(names.clone()),
                None => default.group_by.clone(),
            },
            group_wait: keys.group_wait.as_ref().map_or(default.group_wait, |delay| delay.0),
            group_interval: keys
                .group_interval
                .as_ref()
                .map_or(default.group_interval, |delay| delay.0),
            repeat_interval: keys
                .repeat_interval
                .as_ref()
                .map_or(default.repeat_interval, |span| span.0),
        };
        let route = Route {
            path,
            matchers: equal
                .chain(keys.matchers.iter().map(|condition| condition.0.clone()))
                .collect(),
            receiver: receiver.or_else(|| parent.receiver.clone()),
            notify_owner: keys.notify_owner.unwrap_or(parent.notify_owner),
            grouping,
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

    fn templates(&self, node: &Node, files: &dyn FileSource) -> Templates {
        let mut templates = Templates::default();
        for (name, path) in &self.keys.alerting.templates {
            let source = files::text(files, path.trim_start_matches("./"));
            let source = source.map_err(|error| format!("cannot read `{path}`: {error}"));
            let faulty = |error| format!("the template `{path}` fails: {error}");
            if let Err(message) = source.and_then(|text| templates.set(*name, text).map_err(faulty))
            {
                let mut values = node.entries().iter().map(|entry| &entry.value);
                let location =
                    values.find(|value| value.text() == Some(path)).unwrap_or(node).location;
                self.report.error(location, message, "");
            }
        }
        templates
    }

    /// Checks that the fallback and everyone on call have a channel, so that no alert is lost.
    fn check_reachable(&self, config: &Config) {
        let rotations = config.contacts.values().filter_map(|contact| contact.on_call.as_ref());
        let members =
            rotations.flat_map(|rotation| &rotation.members).map(|member| (member, "on call"));
        for (to, role) in
            members.chain(config.fallback.iter().map(|fallback| (fallback, "the fallback")))
        {
            let location = match to {
                Addressee::Owner(name) => self.tree.location_of(&["owners", name]),
                Addressee::Receiver(name) => {
                    self.tree.location_of(&["alerting", "receivers", name])
                }
            };
            let has_no_channel =
                config.contacts.get(to).is_some_and(|contact| contact.channels.is_empty());
            if has_no_channel && !self.report.is_broken(location.file) {
                let message = format!("{} is {role}, but has no channel", quoted(to.name()));
                self.report.error(
                    location,
                    message,
                    "give it an email address, a chat or a webhook",
                );
            }
        }
    }
}
