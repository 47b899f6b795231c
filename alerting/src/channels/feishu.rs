//! The custom group bot of Feishu and Lark.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::Mac as _;
use landfall_connections::SecretSource;
use landfall_model::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::dingtalk::full_width;
use super::{ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp};
use crate::link::hmac_of;
use crate::rendering::PlainMessage;

/// The service's 20 KB limit, minus room for the signature.
const MAX_REQUEST_BYTES: usize = 19_800;

/// A Feishu or Lark group bot.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feishu {
    /// The bot's webhook URL, which ends with its token.
    url: Setting,
    /// The bot's signing secret.
    secret: Option<SecretSource>,
    /// A word that the bot requires. It is added to every message.
    keyword: Option<String>,
    /// Open ids or user ids to mention, or `all`.
    #[serde(default)]
    mention: Vec<String>,
}

impl ChannelBackend for Feishu {
    fn destination(&self, _: Option<&Smtp>) -> String {
        self.url.identity()
    }

    fn limits(&self, _: Option<&Smtp>) -> Vec<RateLimit> {
        vec![RateLimit::per_minute(100), RateLimit::per_second(5)]
    }

    fn validate(&self) -> Vec<SettingError> {
        let ids = SettingError::of_mentions("mention", &self.mention, "give open ids, or `all`");
        self.url.url_error().into_iter().chain(ids).collect()
    }

    fn secrets(&self) -> Vec<&SecretSource> {
        self.url.source().into_iter().chain(&self.secret).collect()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let fits = |body: &Value| body.to_string().len() <= MAX_REQUEST_BYTES;
        let mut body = context.renderer.fit(|text| self.body(text, context), fits);
        if let Some(secret) = &self.secret {
            let timestamp = (context.now.0 / 1000).to_string();
            // The secret is part of the key, and the message is empty.
            let signature = hmac_of(&format!("{timestamp}\n{}", context.secret(secret)?), "");
            let signature = STANDARD.encode(signature.finalize().into_bytes());
            context.mask(&signature);
            (body["timestamp"], body["sign"]) = (timestamp.into(), signature.into());
        }
        context.post_json(context.url(&self.url)?, &body).await?.check_error_code(
            "code",
            |code, reply| match [11_232, 11_233, 11_247].contains(&code)
                || code == 9499 && reply.contains("too many request")
            {
                true => Failure::Throttled(reply, Millis::seconds(15)),
                false => Failure::Refused(reply),
            },
        )
    }
}

impl Feishu {
    /// Builds a rich-text post. Text nodes should have no markup, but `<at` is escaped to be safe.
    fn body(&self, text: &PlainMessage, context: &SendContext<'_>) -> Value {
        let safe = |text: &str| text.replace("<at", &format!("{}at", full_width('<')));
        let node = |text: &str| json!({"tag": "text", "text": safe(text)});
        let mut paragraphs: Vec<Vec<Value>> = text.lines().map(|line| vec![node(line)]).collect();
        let links =
            text.links.iter().map(|(label, url)| json!({"tag": "a", "text": label, "href": url}));
        let mentions =
            context.mentions(&self.mention).iter().map(|id| json!({"tag": "at", "user_id": id}));
        let last = links.chain(mentions).chain(self.keyword.as_deref().map(node));
        paragraphs.push(last.flat_map(|part| [part, node("  ")]).collect());
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        // A post in one locale is shown to readers of every locale.
        let content = json!({"zh_cn": {"title": safe(&text.title), "content": paragraphs}});
        json!({"msg_type": "post", "content": {"post": content}})
    }
}
