//! `landfall incidents`: what went wrong, whose it was, and what it held up.

use clap::Args;
use landfall_app::use_cases::incidents::{Incident, IncidentDetail, IncidentQuery};

use crate::client::Remote;
use crate::client::output::{Limit, optional, time};
use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    /// Print this incident in Markdown, for a post-mortem
    #[arg(conflicts_with_all = ["owner", "open", "since", "until", "search"])]
    id: Option<i64>,
    /// List those that this owner caused, or was held up by
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// List only those that are not closed
    #[arg(long)]
    open: bool,
    /// List those that began at or after this time, in RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// List those that began at or before this time, in RFC 3339
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Part of the workflow/task that caused it or was held up, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(
    Arguments { id, owner, open, since, until, search, limit, remote }: Arguments,
) -> Result<(), Failure> {
    let client = remote.connect()?;
    if let Some(id) = id {
        let detail: IncidentDetail = client.get(&["incidents", &id.to_string()])?;
        return remote.format.show(&detail, || detail.post_mortem.clone());
    }
    let query = IncidentQuery { owner, open: open.then_some(true), since, until, search };
    let page = client.list::<Incident>(&["incidents"], &query, Some(limit.limit))?;
    let header = ["ID", "STATE", "BEGAN", "ROOT", "KIND", "OWNER", "SLAS", "MISSED", "MENDED BY"];
    remote.format.list(&page, header, |incident| {
        [
            incident.id.to_string(),
            incident.state.clone(),
            time(&incident.began_at),
            incident.root.clone(),
            incident.kind.clone(),
            optional(&incident.owner),
            incident.slas.to_string(),
            incident.misses.to_string(),
            optional(&incident.mended_by),
        ]
    })
}
