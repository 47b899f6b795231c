//! Stores a project's files ahead of the command that publishes, tests or simulates them.

use landfall_project::{DbtRequest, Project, Sources};
use landfall_store::ReleaseFile;
use tokio::task::spawn_blocking;

use crate::error::Result;
use crate::releases::DbtParser;
use crate::{Actor, Engine, Owners, Refusal, now, release_digest};

impl Engine {
    /// Stores files, with those generated from them, ahead of the command that names them.
    pub async fn stage(&self, actor: &Actor, sources: &Sources) -> Result<Vec<ReleaseFile>> {
        let sources = self.without_secret_files(sources).await?;
        let sources = self.with_dbt_graphs(actor, &sources).await?;
        let contents: Vec<&[u8]> = sources.files().map(|(_, file)| &*file.bytes).collect();
        let digests = self.store().stage(&contents, now()).await?;
        let files = sources.files().zip(digests).map(|((path, file), digest)| ReleaseFile {
            path: path.to_owned(),
            digest,
            size: file.bytes.len() as u64,
            executable: file.executable,
        });
        Ok(files.collect())
    }

    /// Returns the files with the graph of each `dbt` task, as `actor` would publish them.
    pub async fn with_dbt_graphs(&self, actor: &Actor, sources: &Sources) -> Result<Sources> {
        let current = match actor.owners {
            Owners::All => None,
            Owners::Only(_) => self.current_release().await?,
        };
        // The leader has not yet checked the files, so they cannot give their sender more rights.
        let account = |request: &DbtRequest| match (&actor.owners, &current) {
            (Owners::All, _) => Ok(request.account.clone()),
            (Owners::Only(owners), Some(current)) if !owners.is_empty() => {
                let own = request.owner.as_ref().filter(|owner| owners.contains(*owner));
                let owner = own.or(owners.first()).map(String::as_str);
                Ok(current.project.settings.run_as(owner).map(str::to_owned))
            }
            _ => Err(format!("{} may not run dbt", actor.name)),
        };
        let complete = DbtParser::for_service(self.settings(), &account).with_graphs(sources).await;
        Ok(complete.map_err(|error| Refusal::Invalid(error.to_string()))?)
    }

    /// The leader leaves these files out of the release, but by then they would be in the store.
    async fn without_secret_files(&self, sources: &Sources) -> Result<Sources> {
        let sources = self.secret_files(&[]).await?.remove_from(sources);
        let may_name_secret = sources.files().any(|(path, file)| {
            (path.ends_with(".yaml") || path.ends_with(".yml"))
                && file.bytes.windows(4).any(|word| word == b"file")
        });
        if !may_name_secret
            || self.store().has_release_with_digest(&release_digest(&sources)).await?
        {
            return Ok(sources);
        }
        let own = sources.clone();
        let loading = spawn_blocking(move || Project::from_sources_leniently(&own));
        match loading.await {
            Ok(Ok(project)) => Ok(self.secret_files(&[&project]).await?.remove_from(&sources)),
            _ => Ok(sources),
        }
    }
}
