//! WeCom's group robot.

use landfall_connections::SecretSource;
use landfall_model::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::dingtalk::full_width;
use super::{ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp};
use crate::Tone;
use crate::rendering::PlainMessage;

const MAX_MARKDOWN_BYTES: usize = 4096;
const MAX_TEXT_BYTES: usize = 2048;

/// A WeCom group robot.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WeCom {
    /// The robot's webhook URL, including its `key`.
    url: Setting,
    /// User ids to mention, or `all`.
    #[serde(default)]
    mention: Vec<String>,
    /// Phone numbers to mention.
    #[serde(default)]
    mention_mobiles: Vec<String>,
}

impl ChannelBackend for WeCom {
    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        vec![RateLimit::per_minute(20)]
    }

    fn validate(&self) -> Vec<SettingError> {
        let ids = SettingError::of_mentions("mention", &self.mention, "give user ids, or `all`");
        let mobiles =
            SettingError::of_mentions("mention_mobiles", &self.mention_mobiles, "give digits");
        [self.url.url_error(), ids, mobiles].into_iter().flatten().collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::from_iter(self.url.source())
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let (ids, mobiles) =
            (context.mentions(&self.mention), context.mentions(&self.mention_mobiles));
        // Only plain text can mention everyone, or anyone by phone.
        let body = if mobiles.is_empty() && ids.iter().all(|id| id != "all") {
            let fits = |content: &String| content.len() <= MAX_MARKDOWN_BYTES;
            let content = context.renderer.fit(|text| markdown(text, ids), fits);
            json!({"msgtype": "markdown", "markdown": {"content": content}})
        } else {
            let plain = |text: &PlainMessage| {
                to_full_width(&format!("{}\n{}", text.title, text.plain()), "<")
            };
            let content = context.renderer.fit(plain, |content| content.len() <= MAX_TEXT_BYTES);
            let ids: Vec<_> = ids.iter().map(|id| if id == "all" { "@all" } else { id }).collect();
            let text = json!({"content": content, "mentioned_list": ids, "mentioned_mobile_list": mobiles});
            json!({"msgtype": "text", "text": text})
        };
        let reply = context.post_json(context.url(&self.url)?, &body).await?;
        reply.check_error_code("errcode", |code, reply| match code {
            -1 | 45_033 => Failure::Transient(reply),
            45_009 => Failure::Throttled(reply, Millis::minutes(1)),
            _ => Failure::Refused(reply),
        })
    }
}

fn markdown(text: &PlainMessage, ids: &[String]) -> String {
    let escaped = |line: &str| to_full_width(line, "<>[]*`#");
    let colour = match text.tone {
        Tone::Bad | Tone::Warning => "warning",
        Tone::Good => "info",
        Tone::Neutral => "comment",
    };
    let mut lines = vec![format!("**<font color=\"{colour}\">{}</font>**", escaped(&text.title))];
    lines.extend(text.lines().map(escaped));
    let links = text.links.iter().map(|(label, url)| format!("[{label}]({url})"));
    lines.push(links.chain(ids.iter().map(|id| format!("<@{id}>"))).collect::<Vec<_>>().join("  "));
    lines.join("\n").trim_end().to_owned()
}

/// WeCom has no escapes, and interprets `<@id>` even in plain text.
fn to_full_width(text: &str, signs: &str) -> String {
    text.chars()
        .map(|character| if signs.contains(character) { full_width(character) } else { character })
        .collect()
}
