//! Reads dbt's JSON log, which also carries the plugin's events.

use landfall_spec::JobReport;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt as _, BufReader, Split};
use tokio::net::unix::pipe::Receiver;

/// Starts the message of a dbt `Note` that is one of the plugin's events.
const PLUGIN_PREFIX: &str = "landfall:";
const MAX_REASON_BYTES: usize = 1500;

pub struct JsonLog {
    lines: Split<BufReader<Receiver>>,
    /// The first error that dbt logged about no node.
    error: Option<String>,
    /// The last line that was not JSON, such as the end of a traceback.
    last_plain: Option<String>,
}

pub enum Entry {
    Plugin(PluginEvent),
    Text { node: Option<String>, text: String },
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum PluginEvent {
    /// dbt has parsed the project, connected, and run the `on-run-start` hooks.
    Ready,
    /// A node's whole error or warning, which dbt itself logs only at the end of the build.
    Message {
        id: String,
        text: String,
    },
    Result {
        id: String,
        report: Box<JobReport>,
    },
    Finished {
        failure: Option<String>,
    },
}

#[derive(Deserialize)]
struct Line {
    info: Info,
    #[serde(default)]
    data: Data,
}

#[derive(Deserialize)]
struct Info {
    name: String,
    level: String,
    msg: String,
}

#[derive(Default, Deserialize)]
struct Data {
    node_info: Option<NodeInfo>,
}

#[derive(Deserialize)]
struct NodeInfo {
    unique_id: String,
}

impl JsonLog {
    pub fn new(output: Receiver) -> Self {
        Self { lines: BufReader::new(output).split(b'\n'), error: None, last_plain: None }
    }

    /// Returns the next entry that is not blank, or `None` at the end. Cancel-safe.
    pub async fn next(&mut self) -> Option<Entry> {
        loop {
            let line = self.lines.next_segment().await.ok()??;
            match self.read(&String::from_utf8_lossy(&line)) {
                Entry::Text { text, .. } if text.trim().is_empty() => {}
                entry => return Some(entry),
            }
        }
    }

    /// Returns what the log says went wrong, as one line.
    pub fn reason(&self) -> Option<String> {
        let text = self.error.as_ref().or(self.last_plain.as_ref())?;
        Some(one_line(text.trim_start_matches("Encountered an error:")))
    }

    fn read(&mut self, line: &str) -> Entry {
        let Ok(Line { info, data }) = serde_json::from_str(line) else {
            if !line.trim().is_empty() {
                self.last_plain = Some(line.to_owned());
            }
            return Entry::Text { node: None, text: line.to_owned() };
        };
        let event = info.msg.strip_prefix(PLUGIN_PREFIX).filter(|_| info.name == "Note");
        if let Some(mut event) = event.and_then(|event| serde_json::from_str(event).ok()) {
            if let PluginEvent::Result { report, .. } = &mut event {
                report.failure = report.failure.as_deref().map(one_line);
            }
            return Entry::Plugin(event);
        }
        let node = data.node_info.map(|node| node.unique_id).filter(|id| !id.is_empty());
        if info.level == "error" && node.is_none() {
            self.error.get_or_insert_with(|| info.msg.clone());
        }
        Entry::Text { node, text: info.msg }
    }
}

pub fn one_line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    // A cut within a word could leave the start of a secret, which would not be masked.
    match line.get(..line.floor_char_boundary(MAX_REASON_BYTES)).filter(|head| *head != line) {
        Some(head) => format!("{} …", head.rsplit_once(' ').map_or("", |(words, _)| words)),
        None => line,
    }
}
