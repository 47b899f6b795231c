//! WeCom's group robot.

use landfall_connections::SecretSource;
use landfall_scheduler::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::dingtalk::full_width;
use super::{Failure, Fault, Limit, Post, Sender, Setting};
use crate::wording::Text;
use crate::{Config, Tone};

const LONGEST_MARKDOWN: usize = 4096;
const LONGEST_TEXT: usize = 2048;

/// A WeCom group robot.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WeCom {
    /// The robot's address, with its `key`.
    url: Setting,
    /// User ids to mention, or `all`.
    #[serde(default)]
    mention: Vec<String>,
    /// Phone numbers to mention.
    #[serde(default)]
    mention_mobiles: Vec<String>,
}

impl Sender for WeCom {
    fn destination(&self, _: &Config) -> String {
        self.url.identity()
    }

    fn limits(&self, _: &Config) -> Vec<Limit> {
        vec![Limit::per_minute(20)]
    }

    fn faults(&self) -> Vec<Fault> {
        let ids = Fault::of_mentions("mention", &self.mention, "give user ids, or `all`");
        let mobiles = Fault::of_mentions("mention_mobiles", &self.mention_mobiles, "give digits");
        [self.url.url_fault(), ids, mobiles].into_iter().flatten().collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        Vec::from_iter(self.url.source())
    }

    async fn send(&self, post: &Post<'_>) -> Result<(), Failure> {
        let (ids, mobiles) = (post.mentions(&self.mention), post.mentions(&self.mention_mobiles));
        // Only plain text can mention everyone, or anyone by phone.
        let body = if mobiles.is_empty() && ids.iter().all(|id| id != "all") {
            let fits = |content: &String| content.len() <= LONGEST_MARKDOWN;
            let content = post.wording.fit(|text| markdown(text, ids), fits);
            json!({"msgtype": "markdown", "markdown": {"content": content}})
        } else {
            let plain = |text: &Text| swapped(&format!("{}\n{}", text.title, text.plain()), "<");
            let content = post.wording.fit(plain, |content| content.len() <= LONGEST_TEXT);
            let ids: Vec<_> = ids.iter().map(|id| if id == "all" { "@all" } else { id }).collect();
            let text = json!({"content": content, "mentioned_list": ids, "mentioned_mobile_list": mobiles});
            json!({"msgtype": "text", "text": text})
        };
        let reply = post.post_json(post.url(&self.url)?, &body).await?;
        reply.coded("errcode", |code, reply| match code {
            -1 | 45_033 => Failure::Passing(reply),
            45_009 => Failure::Throttled(reply, Millis::minutes(1)),
            _ => Failure::Refused(reply),
        })
    }
}

fn markdown(text: &Text, ids: &[String]) -> String {
    let escaped = |line: &str| swapped(line, "<>[]*`#");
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

/// WeCom has no escapes, and `<@id>` is live even in plain text.
fn swapped(text: &str, signs: &str) -> String {
    text.chars().map(|it| if signs.contains(it) { full_width(it) } else { it }).collect()
}
