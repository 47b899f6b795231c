//! DingTalk's custom group robot.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::Mac as _;
use landfall_connections::SecretSource;
use landfall_model::time::Millis;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ChannelBackend, Failure, RateLimit, SendContext, Setting, SettingError, Smtp};
use crate::link::hmac_of;
use crate::rendering::PlainMessage;

const MAX_REQUEST_BYTES: usize = 20_000;

/// A DingTalk group robot.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DingTalk {
    /// The robot's webhook URL, including its `access_token`.
    url: Setting,
    /// The robot's signing secret, which starts with `SEC`.
    secret: Option<SecretSource>,
    /// A word that the robot requires. It is added to every message.
    keyword: Option<String>,
    /// User ids to mention, or `all`.
    #[serde(default)]
    mention: Vec<String>,
    /// Phone numbers to mention.
    #[serde(default)]
    mention_mobiles: Vec<String>,
}

impl ChannelBackend for DingTalk {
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
        self.url.source().into_iter().chain(&self.secret).collect()
    }

    async fn send(&self, context: &SendContext<'_>) -> Result<(), Failure> {
        let mut url = context.url(&self.url)?;
        if let Some(secret) = &self.secret {
            let (secret, timestamp) = (context.secret(secret)?, context.now.0.to_string());
            let signature = hmac_of(&secret, &format!("{timestamp}\n{secret}")).finalize();
            let signature = STANDARD.encode(signature.into_bytes());
            context.mask(&signature);
            url.query_pairs_mut()
                .append_pair("timestamp", &timestamp)
                .append_pair("sign", &signature);
        }
        let fits = |body: &Value| body.to_string().len() < MAX_REQUEST_BYTES;
        let body = context.renderer.fit(|text| self.body(text, context), fits);
        context.post_json(url, &body).await?.check_error_code("errcode", |code, reply| match code {
            -1 => Failure::Transient(reply),
            410_100 | 130_101 => Failure::Throttled(reply, Millis::minutes(10)),
            660_026 => Failure::Throttled(reply, Millis::minutes(1)),
            _ => Failure::Refused(reply),
        })
    }
}

impl DingTalk {
    fn body(&self, text: &PlainMessage, context: &SendContext<'_>) -> Value {
        let (everyone, ids): (Vec<_>, Vec<_>) =
            context.mentions(&self.mention).iter().partition(|id| *id == "all");
        let mobiles = context.mentions(&self.mention_mobiles);
        let links = text.links.iter().map(|(label, url)| format!("[{label}]({url})"));
        let mentions = ids.iter().copied().chain(mobiles).map(|id| format!("@{id}"));
        let mut lines = vec![format!("#### {}", escaped(&text.title))];
        lines.extend(text.lines().map(escaped));
        lines.push(links.collect::<Vec<_>>().join(" · "));
        lines.push(mentions.chain(self.keyword.clone()).collect::<Vec<_>>().join(" "));
        lines.retain(|line| !line.is_empty());
        json!({
            "msgtype": "markdown",
            "markdown": {"title": text.title, "text": lines.join("\n\n")},
            "at": {"atUserIds": ids, "atMobiles": mobiles, "isAtAll": !everyone.is_empty()},
            "msgUuid": context.delivery.key,
        })
    }
}

/// Escapes markup. A backslash works for three characters, and the rest become full-width.
fn escaped(line: &str) -> String {
    let mut safe = String::new();
    for character in line.trim().chars() {
        match character {
            '_' | '*' | '`' => safe.extend(['\\', character]),
            '[' | ']' | '<' | '>' | '#' | '~' | '\\' => safe.push(full_width(character)),
            _ => safe.push(character),
        }
    }
    safe
}

/// Returns the full-width form of an ASCII symbol, which no markup interprets.
pub(super) fn full_width(sign: char) -> char {
    char::from_u32(u32::from(sign) + 0xFEE0).unwrap_or(sign)
}
