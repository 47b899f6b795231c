//! Slack's incoming webhook.

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Failure, Fault, Limit, Post, Sender, Setting};
use crate::Config;
use crate::wording::{Text, shortened};

const LONGEST_HEADER: usize = 150;
const LONGEST_SECTION: usize = 3000;

/// A Slack incoming webhook.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    /// The webhook's address.
    url: Setting,
    /// Ids of members (`U…`) or user groups (`S…`) to mention, or `here`, or `all`.
    #[serde(default)]
    mention: Vec<String>,
}

impl Sender for Slack {
    fn destination(&self, _: &Config) -> String {
        self.url.identity()
    }

    fn limits(&self, _: &Config) -> Vec<Limit> {
        vec![Limit::per_second(1)]
    }

    fn faults(&self) -> Vec<Fault> {
        let hint = "give the ids of members or user groups, or `here`, or `all`";
        let ids = Fault::of_mentions("mention", &self.mention, hint);
        self.url.url_fault().into_iter().chain(ids).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::from_iter(self.url.source())
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let with_lines =
            |text: &Text| (text.clone(), escaped(&text.lines().collect::<Vec<_>>().join("\n")));
        let (text, lines) =
            post.wording.fit(with_lines, |(_, lines)| lines.chars().count() <= LONGEST_SECTION);
        let body = body(&text, &lines, post.mentions(&self.mention));
        let reply = post.post_json(post.url(&self.url)?, &body).await?;
        reply.succeeded()?;
        if reply.body.trim() == "ok" { Ok(()) } else { Err(reply.unexpected()) }
    }
}

fn body(text: &Text, lines: &str, ids: &[String]) -> Value {
    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let mut headers = (1..=LONGEST_HEADER).rev().map(|most| escaped(&shortened(&text.title, most)));
    let header = headers.find(|it| it.chars().count() <= LONGEST_HEADER).unwrap_or_default();
    let mut blocks = vec![json!({"type": "header", "text": plain(&header)})];
    if !lines.is_empty() {
        blocks.push(json!({"type": "section", "text": plain(lines)}));
    }
    let links = text.links.iter().map(|(label, url)| format!("<{}|{label}>", escaped(url)));
    let mentions = ids.iter().map(|id| match id.as_str() {
        "all" | "channel" => "<!channel>".to_owned(),
        "here" => "<!here>".to_owned(),
        group if group.starts_with('S') => format!("<!subteam^{group}>"),
        member => format!("<@{member}>"),
    });
    let footer = links.chain(mentions).collect::<Vec<_>>().join("  ");
    if !footer.is_empty() {
        let footer = json!({"type": "mrkdwn", "verbatim": true, "text": footer});
        blocks.push(json!({"type": "section", "text": footer}));
    }
    json!({"text": escaped(&text.title), "mrkdwn": false, "blocks": blocks})
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
