//! The address at which people reach the service, which may be a proxy's.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicUrl {
    /// The scheme, the host and any port.
    origin: String,
    base_path: String,
}

impl PublicUrl {
    /// Empty, or like `/landfall`. It needs no escaping in a URL, a header or HTML.
    pub fn base_path(&self) -> &str {
        &self.base_path
    }

    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password()) == ("", None)
                && (url.query(), url.fragment()) == (None, None)
        };
        let url = Url::parse(text).ok().filter(is_plain);
        let url = url.ok_or("it must be like https://HOST or https://HOST/PATH")?;
        let base_path = url.path().trim_end_matches('/');
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
        if base_path.contains("//") || !base_path.bytes().all(is_safe) {
            return Err("its path may hold only ASCII letters, digits and `-._~` between slashes");
        }
        // A request for `/api/v1/runs` could not be told from one that still has the prefix.
        if matches!(base_path, "/api" | "/api/v1" | "/ack" | "/assets" | "/healthz" | "/metrics") {
            return Err("its path is one of Landfall's own; choose another, such as /landfall");
        }
        Ok(Self { origin: url.origin().ascii_serialization(), base_path: base_path.to_owned() })
    }
}

/// With no final slash.
impl fmt::Display for PublicUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin, self.base_path)
    }
}
