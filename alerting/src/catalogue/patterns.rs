//! Translates the English sentences that the API also returns: waits, evidence, refusals, schedules.
//!
//! They are made by crates that know no languages, and many are stored. So each is recognised by its pattern in
//! `locales/zh/`. In a translation, `{name:message}` translates that value in turn, `{name:word}`
//! looks it up as a name, and `{name:duration}` translates its units.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::LazyLock;

use super::layout::chinese_units;
use super::{Text, alerts};

/// Longer texts are the output of other programs.
const MAX_BYTES: usize = 2048;

static MESSAGES: LazyLock<Patterns> = LazyLock::new(|| {
    let own = parse(include_str!("../../locales/zh/messages.json"));
    let diagnoses = alerts::DIAGNOSES.map(|text| text()).map(|text| (text.english, text.chinese));
    Patterns::new(own.into_iter().chain(diagnoses))
});
static SCHEDULES: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(parse(include_str!("../../locales/zh/schedules.json"))));
static WORDS: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| parse(include_str!("../../locales/zh/words.json")));

/// A sentence that is not in the catalogue, such as a database's error, stays as it is.
pub fn message(english: &str) -> Text {
    let clauses: Option<Vec<_>> = english.split("; ").map(|part| MESSAGES.find(part)).collect();
    let chinese = clauses.map_or_else(|| MESSAGES.translate(english), |all| all.join("；"));
    Text { english: english.to_owned(), chinese }
}

/// Translates a schedule's description, such as `At 01:00, every day (UTC)`, clause by clause.
pub fn schedule(english: &str) -> Text {
    let clauses = english.split(", ").map(|clause| {
        match clause.strip_suffix(')').and_then(|clause| clause.rsplit_once(" (")) {
            Some((text, zone)) if zone.starts_with(char::is_uppercase) => {
                format!("{}（{zone}）", SCHEDULES.translate(text))
            }
            _ => SCHEDULES.translate(clause),
        }
    });
    Text { english: english.to_owned(), chinese: Vec::from_iter(clauses).join("，") }
}

/// Spells out a name from the API, such as `timed_out`.
pub fn word(name: &str) -> Text {
    let english = name.replace('_', " ");
    Text { chinese: WORDS.get(name).unwrap_or(&english).clone(), english }
}

fn parse(json: &str) -> HashMap<String, String> {
    serde_json::from_str(json).expect("a test reads every file of translations")
}

/// The most specific first.
struct Patterns(Vec<Pattern>);

struct Pattern {
    start: String,
    /// Each placeholder's name, with the text that follows it.
    rest: Vec<(String, String)>,
    chinese: String,
}

impl Patterns {
    fn new(all: impl IntoIterator<Item = (String, String)>) -> Self {
        let all = all.into_iter().map(|(english, chinese)| Pattern::new(&english, chinese));
        let mut all = Vec::from_iter(all);
        all.sort_by_cached_key(|pattern| {
            let fixed = pattern.rest.iter().map(|part| part.1.len()).sum::<usize>();
            (Reverse(pattern.start.len() + fixed), pattern.chinese.clone())
        });
        Self(all)
    }

    fn translate(&self, english: &str) -> String {
        self.find(english).unwrap_or_else(|| english.to_owned())
    }

    fn find(&self, english: &str) -> Option<String> {
        if english.len() > MAX_BYTES {
            return None;
        }
        let (pattern, values) =
            self.0.iter().find_map(|pattern| Some((pattern, pattern.values_in(english)?)))?;
        let pieces = pattern.chinese.split_inclusive('}').map(|piece| {
            let Some((text, placeholder)) = piece.trim_end_matches('}').split_once('{') else {
                return Some(piece.to_owned());
            };
            let (name, kind) = placeholder.split_once(':').unwrap_or((placeholder, ""));
            let value = values.iter().find(|value| value.0 == name)?.1;
            let value = match kind {
                "message" => self.translate(value),
                "word" => word(value).chinese,
                "duration" => chinese_units(value),
                _ => value.to_owned(),
            };
            Some(format!("{text}{value}"))
        });
        pieces.collect()
    }
}

impl Pattern {
    fn new(english: &str, chinese: String) -> Self {
        let mut parts = english.split('{');
        let start = parts.next().unwrap_or_default().to_owned();
        let rest = parts.filter_map(|part| part.split_once('}'));
        let rest = rest.map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
        Self { start, rest, chinese }
    }

    /// Each placeholder's name and value, if the text has this pattern.
    fn values_in<'a>(&self, english: &'a str) -> Option<Vec<(&str, &'a str)>> {
        let (mut unread, mut values) = (english.strip_prefix(&self.start)?, Vec::new());
        for (index, (name, after)) in self.rest.iter().enumerate() {
            let value;
            (value, unread) = match index + 1 == self.rest.len() {
                true => (unread.strip_suffix(after.as_str())?, ""),
                false => unread.split_once(after.as_str())?,
            };
            values.push((name.as_str(), value));
        }
        unread.is_empty().then_some(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_is_translated_around_its_names() {
        let check = |english, chinese| assert_eq!(message(english).chinese, chinese);
        check("`the workers` failed", "`the workers` 运行失败");
        check("4 more slots in pool `{name}`", "为资源池 `{name}` 增加 4 个槽位");
        check("timed out after 1h 05m", "运行 1小时5分钟后超时");
        check("exited with status 127 (a command was not found)", "退出码为 127（找不到命令）");
        check(
            "it has failed once in this run; it failed in 2 of its last 9 runs",
            "本次运行中已失败 1 次；最近 9 次运行中失败了 2 次",
        );
        check("there is no forecast yet; try again shortly", "还没有预测，请稍后重试");
        check("syntax error; it depends on itself", "syntax error; it depends on itself");
        check("Out of memory", "内存不足");
        check("timed out after 1m 10s", "运行 1分10秒后超时");
        check(
            "templates have no value named `dss` (the file is named at a.yaml:1)",
            "模板中没有名为 `dss` 的值（a.yaml:1 引用了该文件）",
        );
        check(
            "write it like `07:00` or `19:30`; for a later day, add `day: 1`",
            "请写成 `07:00` 或 `19:30`；如果是次日，请加上 `day: 1`",
        );
        check(
            "invalid `schedule`: the hour cannot be `25`: its values are 0 to 23",
            "`schedule` 无效：小时不能是 `25`，取值范围为 0 至 23",
        );
    }

    #[test]
    fn a_schedule_is_translated() {
        let check = |english, chinese| assert_eq!(schedule(english).chinese, chinese);
        check(
            "At 01:00, every day (Asia/Shanghai), until 2026-03-03",
            "01:00，每天（Asia/Shanghai），到 2026-03-03 为止",
        );
        check("At 09:00, on Monday and Friday (UTC)", "09:00，周一和周五（UTC）");
        check(
            "At 09:00, on the 3rd workday of the month in calendar cn (UTC)",
            "09:00，日历 cn 中的每月第 3 个工作日（UTC）",
        );
        check("Started when ods.orders is written", "当 ods.orders 被写入时触发");
    }
}
