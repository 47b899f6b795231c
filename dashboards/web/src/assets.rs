//! The styles, scripts and icon, embedded.

use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::sync::LazyLock;

pub struct Asset {
    name: &'static str,
    pub media_type: &'static str,
    pub text: &'static str,
}

macro_rules! embed {
    ($($media_type:literal: $($name:literal),*;)*) => {
        &[$($(Asset {
            name: $name,
            media_type: $media_type,
            text: include_str!(concat!("../assets/", $name)),
        },)*)*]
    };
}

const ASSETS: &[Asset] = embed! {
    "text/css; charset=utf-8": "page.css", "drawings.css";
    "text/javascript; charset=utf-8": "page.js", "requests.js", "changes.js", "live.js",
        "forms.js", "texts.js", "editor.js", "open-files.js", "conflicts.js", "test-runs.js",
        "login.js", "session.js";
    "image/svg+xml": "icon.svg";
};

/// A digest in each asset's URL, so that browsers can cache assets forever.
pub(crate) static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.iter().for_each(|asset| asset.text.hash(&mut hasher));
    format!("{:x}", hasher.finish())
});

/// Returns the asset at `/assets/{version}/{name}`, and whether that version is current.
pub fn asset(version: &str, name: &str) -> Option<(&'static Asset, bool)> {
    Some((ASSETS.iter().find(|asset| asset.name == name)?, version == *VERSION))
}
