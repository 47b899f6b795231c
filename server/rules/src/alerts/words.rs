//! Bilingual alert text, and helpers for building alerts.

use landfall_alerting::{Alert, annotation, label};
use landfall_store::RunKey;

/// A [`Text`] from two format strings, in English and in Chinese.
macro_rules! text {
    ($english:literal, $chinese:literal $(,)?) => {
        $crate::alerts::words::Text { english: format!($english), chinese: format!($chinese) }
    };
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub english: String,
    pub chinese: String,
}

impl Text {
    /// For what users or their programs wrote.
    pub fn untranslated(text: impl Into<String>) -> Self {
        let english = text.into();
        Self { chinese: english.clone(), english }
    }

    pub fn and(self, more: Self) -> Self {
        Self { english: self.english + &more.english, chinese: self.chinese + &more.chinese }
    }
}

pub trait AlertExt: Sized {
    fn with_text(self, name: &str, text: Text) -> Self;

    /// Names its task, makes that the root cause, and addresses its owner.
    fn of_task(self, workflow: &str, task: &str, owner: Option<&str>) -> Self;

    fn in_run(self, run: RunKey) -> Self;

    fn summary(self, text: Text) -> Self {
        self.with_text(annotation::SUMMARY, text)
    }

    /// Resolves the alert. Those who were notified of it get a recovery message.
    fn ended(self, outcome: Text) -> Self {
        self.with_text(annotation::OUTCOME, outcome)
    }

    /// Stops the alert although nothing was fixed, so no recovery message is sent.
    fn expired(self) -> Self;
}

impl AlertExt for Alert {
    fn with_text(self, name: &str, Text { english, chinese }: Text) -> Self {
        let chinese = if chinese == english { String::new() } else { chinese };
        self.with(name, english).with(&format!("{name}_zh"), chinese)
    }

    fn of_task(self, workflow: &str, task: &str, owner: Option<&str>) -> Self {
        (self.about(workflow, task))
            .with_label(label::OWNER, owner.unwrap_or_default())
            .with_label(label::ROOT_CAUSE, format!("{workflow}/{task}"))
    }

    fn in_run(self, run: RunKey) -> Self {
        self.with_label(label::RUN, run).with(annotation::LINK, format!("/runs/{run}"))
    }

    fn expired(self) -> Self {
        let name = self.name().to_owned();
        self.with(annotation::REPLACES, name)
            .ended(text!("It is no longer watched.", "已不再跟踪。"))
    }
}
