//! Sentences in both languages, and the ways in which an alert is put together.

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

pub trait Wording: Sized {
    fn saying(self, name: &str, text: Text) -> Self;

    /// Names its task, makes that the root cause, and addresses its owner.
    fn of_task(self, workflow: &str, task: &str, owner: Option<&str>) -> Self;

    fn in_run(self, run: RunKey) -> Self;

    fn summary(self, text: Text) -> Self {
        self.saying(annotation::SUMMARY, text)
    }

    /// It is over, and those who heard of it are told so.
    fn ended(self, outcome: Text) -> Self {
        self.saying(annotation::OUTCOME, outcome)
    }

    /// It stops firing although nothing was mended, so people are not told of a recovery.
    fn lapsed(self) -> Self;
}

impl Wording for Alert {
    fn saying(self, name: &str, Text { english, chinese }: Text) -> Self {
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

    fn lapsed(self) -> Self {
        let name = self.name().to_owned();
        self.with(annotation::REPLACES, name)
            .ended(text!("It is no longer watched.", "已不再跟踪。"))
    }
}
