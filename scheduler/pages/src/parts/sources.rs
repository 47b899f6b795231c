//! What is amiss with the other schedulers, which makes what is shown of them doubtful.

use landfall_web::{Block, Line, Section, Tone, spans};

use crate::visit::{Result, Visit};
use crate::words::{prose, sentence};

const MOST_WARNINGS: usize = 5;

pub async fn notices(visit: &Visit) -> Result<Option<Section>> {
    let statuses = visit.engine().source_statuses().await?;
    let notices = statuses.iter().filter_map(|source| {
        let name = &source.name;
        let told = source.problem.iter().chain(source.warnings.iter().take(MOST_WARNINGS));
        let told: Vec<_> = told.map(|text| prose(&sentence(&visit.mask(text)))).collect();
        let (headline, since) = match source.heard_at {
            None => (format!("{name} has not been heard yet"), None),
            Some(at) if source.is_stale(visit.clock.now) => {
                let since = spans!["What is shown of it is from ", visit.clock.time(at), ". "];
                (format!("{name} is stale"), Some(since))
            }
            Some(_) if told.is_empty() => return None,
            Some(_) => (format!("{name} needs attention"), None),
        };
        Some(Block::notice(Tone::Warning, headline, spans![since, Line::joined(told, " ")]))
    });
    Ok(Section::new("sources", "").with_all(notices).unless_empty())
}
