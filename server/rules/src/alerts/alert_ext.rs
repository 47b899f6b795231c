//! Adds to an alert its task, its run, its incident, its summary and its outcome.

use landfall_alerting::{Alert, Severity, Term, Text, annotation, catalogue, label};
use landfall_store::{IncidentKey, RunKey};

pub trait AlertExt: Sized {
    /// Sets the alert's task and owner, with the task as its root cause.
    fn of_task(self, workflow: &str, task: &str, owner: Option<&str>) -> Self;

    fn in_run(self, run: RunKey) -> Self;

    fn in_incident(self, id: IncidentKey) -> Self;

    fn incident(&self) -> Option<IncidentKey>;

    fn critical(self) -> Self;

    fn summary(self, text: Text) -> Self;

    /// Resolves the alert. Those who were notified of it get a recovery message.
    fn ended(self, outcome: Text) -> Self;

    /// Like [`Self::ended`], with the result as the recovery's title.
    fn ended_as(self, result: Term, outcome: Text) -> Self;

    /// Stops the alert although nothing was fixed, so no recovery message is sent.
    fn expired(self) -> Self;
}

impl AlertExt for Alert {
    fn of_task(self, workflow: &str, task: &str, owner: Option<&str>) -> Self {
        (self.about(workflow, task))
            .with_label(label::OWNER, owner.unwrap_or_default())
            .with_label(label::ROOT_CAUSE, format!("{workflow}/{task}"))
    }

    fn in_run(self, run: RunKey) -> Self {
        self.with_label(label::RUN, run).with(annotation::LINK, format!("/runs/{run}"))
    }

    fn in_incident(self, id: IncidentKey) -> Self {
        self.with(annotation::INCIDENT, id)
    }

    fn incident(&self) -> Option<IncidentKey> {
        self.annotation(annotation::INCIDENT)?.parse().ok().map(IncidentKey)
    }

    fn critical(self) -> Self {
        self.with_label(label::SEVERITY, Severity::Critical.as_str())
    }

    fn summary(self, text: Text) -> Self {
        self.with_text(annotation::SUMMARY, text)
    }

    fn ended(self, outcome: Text) -> Self {
        self.with_text(annotation::OUTCOME, outcome)
    }

    fn ended_as(self, result: Term, outcome: Text) -> Self {
        self.with(annotation::RESULT, result.name()).with(annotation::REPLACES, "").ended(outcome)
    }

    fn expired(self) -> Self {
        let name = self.name().to_owned();
        self.with(annotation::REPLACES, name).ended(catalogue::no_longer_watched())
    }
}
