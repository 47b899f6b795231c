//! Routes for releases and drafts.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use landfall_app::use_cases::diffs::{self, DiffQuery, ReleaseDiff};
use landfall_app::use_cases::drafts::{
    self, Draft, DraftCheck, DraftTest, Edit, FileQuery, MergedDraft,
};
use landfall_app::use_cases::hooks::{self};
use landfall_app::use_cases::questions::{self};
use landfall_app::use_cases::releases::{
    self, MAX_UPLOAD_BYTES, Publication, Published, Release, ReleaseFile,
};
use landfall_app::use_cases::rollback::{self, Rollback, RolledBack};
use landfall_app::use_cases::runs::Run;
use landfall_app::{Page, Paging};
use landfall_predictor::what_if::Comparison;

use super::runs::run_started;
use crate::incoming::Incoming;
use crate::route::routes;

const MAX_DRAFT_BYTES: usize = 8 << 20;
/// The body limit before authentication. Polling picks up pushes with larger payloads.
const MAX_HOOK_BYTES: usize = 4 << 20;

routes! {
    tag "releases" {
        /// Compare a release with another
        get "/api/v1/releases/{id}/diff" => diffs::compare_releases, path("id" = i64),
            query(DiffQuery) -> OK "What this release changes": ReleaseDiff;

        /// Read one of a release's files, to edit it
        get "/api/v1/releases/{id}/file" => drafts::read_release_file, path("id" = i64),
            query(FileQuery) -> OK "Its text, or null if there is none": Edit;

        /// Validate a draft, and compare it with the current release
        post "/api/v1/draft/check" => drafts::check_draft, body(Draft), limit(MAX_DRAFT_BYTES)
            -> OK "What is wrong, and what changes": DraftCheck;

        /// Merge what was published since a draft's base into the draft
        ///
        /// Nothing is stored. Where both changed the same lines, the text has conflict markers, and
        /// cannot be published until they are removed.
        post "/api/v1/draft/merge" => drafts::merge_draft, body(Draft), limit(MAX_DRAFT_BYTES)
            -> OK "The draft's files on top of the current release": MergedDraft;

        /// Compare the forecast before and after publishing a draft
        post "/api/v1/draft/effect" => drafts::simulate_draft, body(Draft), limit(MAX_DRAFT_BYTES)
            -> OK "Both use the same random samples": Comparison;

        /// Run one task of a draft on a worker, as a test run
        post "/api/v1/draft/test" => drafts::test_draft, body(DraftTest), limit(MAX_DRAFT_BYTES),
            reply(run_started) -> CREATED "The run": Run;

        /// Publish a draft
        ///
        /// A service that watches a folder also writes the files there. One that follows git
        /// refuses.
        post "/api/v1/draft/publish" => drafts::publish_draft, body(Draft), limit(MAX_DRAFT_BYTES),
            reply(published) -> CREATED "A new release": Published
            | OK "The files are unchanged": Published;

        /// Make the service fetch its git branch now
        ///
        /// For a push hook. In place of a token it takes the hook's secret, as GitLab's `X-Gitlab-Token`
        /// or as GitHub's `X-Hub-Signature-256` of the body.
        post "/api/v1/hooks/git" => hooks::git_pushed, read(git_push),
            raw_body(content = Object, description = "Whatever the git server sends"),
            limit(MAX_HOOK_BYTES), reply(accepted) -> ACCEPTED "It will look": Object;

        /// Compare the forecasts of upcoming runs under two releases
        get "/api/v1/releases/{id}/effect" => questions::get_release_effect, path("id" = i64),
            query(DiffQuery) -> OK "What this release does to SLAs": Comparison;

        /// List releases
        get "/api/v1/releases" => releases::list_releases, page(Paging)
            -> OK "The current one first": Page<Release>;

        /// Show a release
        get "/api/v1/releases/{id}" => releases::get_release, path("id" = i64)
            -> OK "The release": Release;

        /// List a release's files
        get "/api/v1/releases/{id}/files" => releases::list_release_files, path("id" = i64),
            page(Paging) -> OK "By path": Page<ReleaseFile>;

        /// Publish a project's files
        ///
        /// A workflow that is invalid keeps its last good version, and is named in `problems`.
        post "/api/v1/releases" => releases::publish, body(Publication), limit(MAX_UPLOAD_BYTES),
            reply(published) -> CREATED "A new release": Published
            | OK "The files are unchanged": Published;

        /// Make a new release with the files of this one
        post "/api/v1/releases/{id}/rollback" => rollback::roll_back, path("id" = i64),
            body(Rollback), reply(rolled_back) -> CREATED "A new release": RolledBack
            | OK "The files are unchanged, or it was a dry run": RolledBack;
    }
}

fn published(published: Published, _: &Incoming) -> impl IntoResponse {
    (if published.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(published))
}

fn rolled_back(reply: RolledBack, _: &Incoming) -> impl IntoResponse {
    (if reply.published.is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(reply))
}

fn accepted((): (), _: &Incoming) -> impl IntoResponse {
    (StatusCode::ACCEPTED, Json(serde_json::json!({})))
}
