//! Other schedulers: what they push, Airflow's API and exports, and the plugin.

mod airflow;
mod exports;
mod mock_airflow;
mod openlineage;
mod openlineage_client;
mod polling;
mod pushing;
mod semantics;

use jiff::{SignedDuration, Timestamp};
use landfall_testing::eventually_blocking;
use serde_json::Value;

use super::node::{ADMIN, Node, answer, column};

fn seconds_ago(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
        - SignedDuration::from_secs(seconds)
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

impl Node {
    /// Waits until a list has an item that passes a check.
    pub fn wait_for_item(&self, list: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually_blocking(&format!("an item of {list}"), || self.item(list, &check))
    }

    fn item(&self, list: &str, check: impl Fn(&Value) -> bool) -> Option<Value> {
        let (_, page) = self.call(ADMIN, &format!("GET {list}"), Value::Null);
        page["items"].as_array()?.iter().find(|item| check(item)).cloned()
    }

    pub fn wait_for_alert(&self, name: &str, (label, value): (&str, &str)) -> Value {
        self.wait_for_item("alerts", |entry| {
            entry["state"] == "firing"
                && entry["labels"]["alertname"] == name
                && entry["labels"][label] == value
        })
    }

    /// Two keys of each item in a list, with a space between them.
    fn pairs(&self, list: &str, [first, second]: [&str; 2]) -> Vec<String> {
        let items = &self.get(list)["items"];
        let pairs = column(items, first).into_iter().zip(column(items, second));
        pairs.map(|(first, second)| format!("{first} {second}")).collect()
    }

    pub fn page(&self, path: &str) -> String {
        let (status, page) = answer(self.request(&format!("GET {path}")).bearer_auth(ADMIN));
        assert_eq!(status, 200, "{path}: {page}");
        page.as_str().unwrap().to_owned()
    }
}
