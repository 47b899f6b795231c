//! Slack's incoming webhook.

use landfall_connections::SecretSource;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp};
use crate::rendering::{PlainMessage, truncated};

const MAX_HEADER_CHARS: usize = 150;
const MAX_SECTION_CHARS: usize = 3000;

/// A Slack incoming webhook.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slack {
    /// The webhook URL.
    url: Setting,
    /// Ids of members (`U…`) or user groups (`S…`) to mention, or `here`, or `all`.
    #[serde(default)]
    mention: Vec<String>,
}

impl ChannelBackend for Slack {
    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        vec![RateLimit::per_second(1)]
    }

    fn validate(&self) -> Vec<SettingError> {
        let hint = "give the ids of members or user groups, or `here`, or `all`";
        let ids = SettingError::of_mentions("mention", &self.mention, hint);
        self.url.url_error().into_iter().chain(ids).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::from_iter(self.url.source())
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let with_lines = |text: &PlainMessage| {
            (text.clone(), escaped(&text.lines().collect::<Vec<_>>().join("\n")))
        };
        let (text, lines) = context
            .renderer
            .fit(with_lines, |(_, lines)| lines.chars().count() <= MAX_SECTION_CHARS);
        let body = body(&text, &lines, context.mentions(&self.mention));
        let reply = context.post_json(context.url(&self.url)?, &body).await?;
        reply.check_status()?;
        if reply.body.trim() == "ok" { Ok(()) } else { Err(reply.unexpected()) }
    }
}

fn body(text: &PlainMessage, lines: &str, ids: &[String]) -> Value {
    let plain = |text: &str| json!({"type": "plain_text", "text": text, "emoji": false});
    let mut headers =
        (1..=MAX_HEADER_CHARS).rev().map(|limit| escaped(&truncated(&text.title, limit)));
    let header =
        headers.find(|header| header.chars().count() <= MAX_HEADER_CHARS).unwrap_or_default();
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
