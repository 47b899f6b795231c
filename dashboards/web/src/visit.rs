//! What every part of a page depends on: the visitor's language, and the service's path prefix.

use landfall_alerting::Language;

#[derive(Clone, Default)]
pub struct Visit {
    pub language: Language,
    /// Empty, or such as `/landfall` behind a proxy.
    pub base_path: String,
}

tokio::task_local! {
    static VISIT: Visit;
}

impl Visit {
    /// Applies to all that `handler` builds and renders, but not to tasks that it spawns.
    pub async fn scope<F: Future>(self, handler: F) -> F::Output {
        VISIT.scope(self, handler).await
    }
}

pub fn language() -> Language {
    VISIT.try_with(|visit| visit.language).unwrap_or_default()
}

/// Returns the address at which the browser finds a path of this service.
pub fn address(path: &str) -> String {
    let prefixed = VISIT.try_with(|visit| format!("{}{path}", visit.base_path));
    prefixed.ok().filter(|_| path.starts_with('/')).unwrap_or_else(|| path.to_owned())
}
