//! Warnings about external schedulers whose data may be stale or incomplete.

use landfall_app::use_cases::sources::list_sources;
use landfall_app::{Paging, Result};
use landfall_web::{Block, Line, Section, Tone, spans};

use crate::page_request::PageRequest;
use crate::text::{prose, sentence};

const MAX_WARNINGS: usize = 5;

pub async fn notices(request: &PageRequest) -> Result<Option<Section>> {
    let statuses = list_sources(request, Paging::ALL).await?.items;
    let notices = statuses.iter().filter_map(|source| {
        let name = &source.name;
        let messages = source.problem.iter().chain(source.warnings.iter().take(MAX_WARNINGS));
        let messages: Vec<_> = messages.map(|text| prose(&sentence(text))).collect();
        let (headline, since) = match &source.heard_at {
            None => (t!("{name} has not reported yet", name), None),
            Some(at) if source.stale => {
                let since =
                    t_line!("Its data is from {time}. ", time = request.clock.format_text(at));
                (t!("{name} is stale", name), Some(since))
            }
            Some(_) if messages.is_empty() => return None,
            Some(_) => (t!("{name} needs attention", name), None),
        };
        Some(Block::notice(Tone::Warning, headline, spans![since, Line::joined(messages, " ")]))
    });
    Ok(Section::new("sources", "").with_all(notices).non_empty())
}
