//! Finds what others have published in a draft's files since its base, and merges it in.

use diffy::{ConflictStyle, IncompleteHunkStyle, MergeOptions};
use landfall_store::{ReleaseKey, digest};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::applied::{AppliedDraft, Draft};
use super::files::{Edit, editable_text};
use crate::access::policy::Publisher;
use crate::use_cases::releases::Release;
use crate::{AppError, Call, Context, Result};

const MAX_LISTED_RELEASES: usize = 10;
/// Markers are made this long at first, to tell them from the files' own lines.
const UNIQUE_MARKER_LENGTH: usize = 97;

/// An edited file that was also changed after the draft's base.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewerFile {
    pub path: String,
    /// The last ten releases that changed it, the newest first.
    pub releases: Vec<Release>,
    /// A unified diff from the base to the current release. Null if the file cannot be edited.
    pub diff: Option<String>,
}

/// A draft on top of the current release.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MergedDraft {
    /// The current release, which is the draft's base from now on.
    pub base: i64,
    /// One for each edit.
    pub files: Vec<MergedFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MergedFile {
    pub path: String,
    /// The text with both sides' changes. Null if the file is deleted.
    pub text: Option<String>,
    /// The text in the current release. Null if that has no such file.
    pub published: Option<String>,
    /// Whether `text` has conflict markers.
    pub has_conflicts: bool,
}

pub async fn merge_draft(call: &Call<Publisher>, draft: Draft) -> Result<MergedDraft> {
    let (base, current) = (ReleaseKey(draft.base), draft.target(call).await?.0.release.id);
    let mut files = Vec::new();
    for Edit { path, text } in draft.edits {
        let published = editable_text(call, current, &path).await?;
        let original = editable_text(call, base, &path).await?;
        let label = match changing_releases(call, &path, base, current).await?.first() {
            Some(last) => format!("release {} by {}", last.id, last.created_by),
            None => format!("release {current}"),
        };
        // A browser's editor has only LF. Publishing puts the file's CRLFs back.
        let [original, ours, theirs] = [original, text, published.clone()].map(with_line_feeds);
        let merging = spawn_blocking(move || merge(original, ours, theirs, &label));
        let merged = merging.await.map_err(AppError::internal)?;
        let has_conflicts = merged.is_err();
        files.push(MergedFile {
            path,
            text: merged.unwrap_or_else(Some),
            published,
            has_conflicts,
        });
    }
    Ok(MergedDraft { base: current.0, files })
}

/// Returns the files in which the draft would undo a release after its base.
pub(super) async fn newer_files(
    call: &Context,
    draft: &Draft,
    applied: &AppliedDraft,
) -> Result<Vec<NewerFile>> {
    let (base, current) = (ReleaseKey(draft.base), applied.current.release.id);
    let mut newer = Vec::new();
    for path in applied.changes().into_keys().filter(|_| base != current) {
        let edited = call.store().release_file(base, &path).await?.map(|file| file.digest);
        if edited == applied.before.get(&path).map(|file| digest(&file.bytes)) {
            continue;
        }
        let old = editable_text(call, base, &path).await.ok();
        let texts = old.zip(editable_text(call, current, &path).await.ok());
        let comparing = spawn_blocking(|| {
            let [old, new] =
                <[_; 2]>::from(texts?).map(with_line_feeds).map(Option::unwrap_or_default);
            Some(diffy::create_patch(&old, &new).to_string())
        });
        let diff = comparing.await.map_err(AppError::internal)?;
        let releases = changing_releases(call, &path, base, current).await?;
        newer.push(NewerFile { path, releases, diff });
    }
    Ok(newer)
}

impl NewerFile {
    pub(super) fn refusal(&self, base: i64) -> AppError {
        let each =
            self.releases.iter().map(|own| format!("release {} by {}", own.id, own.created_by));
        let listed = Vec::from_iter(each).join(", ");
        let listed = if listed.is_empty() { listed } else { format!(", in {listed}") };
        AppError::conflict(format!(
            "`{}` has changed since release {base}{listed}; merge that into the draft first",
            self.path
        ))
    }
}

/// Returns the last releases after `base` that changed a file, the newest first.
async fn changing_releases(
    call: &Context,
    path: &str,
    base: ReleaseKey,
    current: ReleaseKey,
) -> Result<Vec<Release>> {
    let store = call.store();
    let mut previous =
        store.release_file(base, path).await?.map(|file| file.digest).unwrap_or_default();
    let mut history = store.file_history(path, base).await?;
    history.retain(|(id, digest)| {
        *id <= current && std::mem::replace(&mut previous, digest.clone()) != *digest
    });
    let mut releases = Vec::new();
    for (id, _) in history.into_iter().rev().take(MAX_LISTED_RELEASES) {
        releases.extend(store.release(id).await?.map(|release| Release::of(release, &call.view())));
    }
    Ok(releases)
}

fn with_line_feeds(text: Option<String>) -> Option<String> {
    text.map(|text| text.replace("\r\n", "\n"))
}

/// Merges three versions of a file, where `None` is no file. An error is the text with conflicts.
fn merge(
    original: Option<String>,
    ours: Option<String>,
    theirs: Option<String>,
    their_label: &str,
) -> Result<Option<String>, String> {
    if ours == original || ours == theirs {
        return Ok(theirs);
    } else if theirs == original {
        return Ok(ours);
    }
    let (Some(ours), Some(theirs)) = (&ours, &theirs) else {
        let note = |side: &Option<String>| if side.is_none() { " (deleted)" } else { "" };
        let (our_note, their_note) = (note(&ours), note(&theirs));
        let [ours, theirs] = [&ours, &theirs].map(|side| ended(side.as_deref().unwrap_or("")));
        return Err(format!(
            "<<<<<<< your draft{our_note}\n{ours}=======\n{theirs}>>>>>>> {their_label}{their_note}\n"
        ));
    };
    let mut options = MergeOptions::new();
    options.set_conflict_style(ConflictStyle::Merge);
    options.set_incomplete_hunk_style(IncompleteHunkStyle::Git);
    options.set_conflict_marker_length(UNIQUE_MARKER_LENGTH);
    // Without a last line break, adding a line would also change the one before it.
    let is_ended = [ours, theirs].iter().any(|text| text.ends_with('\n'));
    let original = ended(original.as_deref().unwrap_or(""));
    match options.merge(&original, &ended(ours), &ended(theirs)) {
        Ok(text) if is_ended => Ok(Some(text)),
        Ok(text) => Ok(Some(text.strip_suffix('\n').unwrap_or(&text).to_owned())),
        Err(text) => {
            let [open, middle, close] =
                ["<", "=", ">"].map(|mark| mark.repeat(UNIQUE_MARKER_LENGTH));
            let (mut is_open, mut marked) = (false, String::new());
            for line in text.lines() {
                if line.starts_with(&open) {
                    (is_open, marked) = (true, marked + "<<<<<<< your draft");
                } else if is_open && line == middle {
                    (is_open, marked) = (false, marked + "=======");
                } else if line.starts_with(&close) {
                    marked += &format!(">>>>>>> {their_label}");
                } else {
                    marked += line;
                }
                marked.push('\n');
            }
            Err(marked)
        }
    }
}

/// Returns the text with a line break at its end, unless it is empty.
fn ended(text: &str) -> String {
    if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character of a version is a line, and `-` is no file.
    fn merged(versions: [&str; 3]) -> Result<Option<String>, String> {
        let [original, ours, theirs] = versions.map(|letters| {
            (letters != "-").then(|| letters.chars().flat_map(|letter| [letter, '\n']).collect())
        });
        merge(original, ours, theirs, "release 2 by bo")
    }

    #[test]
    fn a_deletion_conflicts_with_an_edit_and_with_nothing_else() {
        assert_eq!(merged(["a", "-", "a"]), Ok(None));
        assert_eq!(merged(["a", "a", "-"]), Ok(None));
        let expected = "<<<<<<< your draft\nb\n=======\n>>>>>>> release 2 by bo (deleted)\n";
        assert_eq!(merged(["a", "b", "-"]), Err(expected.to_owned()));
        let expected = "<<<<<<< your draft\na\n=======\nb\n>>>>>>> release 2 by bo\n";
        assert_eq!(merged(["-", "a", "b"]), Err(expected.to_owned()));
    }

    #[test]
    fn no_line_that_a_side_added_is_lost() {
        // Every way to keep, drop, replace or add to each of three lines.
        let versions = |new: [char; 3]| {
            (0..64).map(move |choice: usize| {
                let lines = "abc".chars().zip(new).enumerate();
                let lines = lines.flat_map(|(at, (old, new))| match (choice >> (2 * at)) & 3 {
                    0 => vec![old],
                    1 => vec![],
                    2 => vec![new],
                    _ => vec![old, new],
                });
                String::from_iter(lines)
            })
        };
        for ours in versions(['1', '3', '4']) {
            for theirs in versions(['5', '6', '7']) {
                let text = merged(["abc", &ours, &theirs]).unwrap_or_else(Some).unwrap();
                let is_due = |line: &char| {
                    line.is_numeric() || ours.contains(*line) && theirs.contains(*line)
                };
                for line in ours.chars().chain(theirs.chars()).filter(is_due) {
                    assert!(
                        text.lines().any(|own| own == line.to_string()),
                        "{ours} {theirs}: {text}"
                    );
                }
            }
        }
    }
}
