//! The git push webhook.

use crate::access::policy::{Anyone, WritesPrivately};
use crate::{AppError, Call, Result};

/// A webhook request, which proves the secret with either a token or a signature.
pub struct GitPush<'a> {
    pub body: &'a [u8],
    /// GitLab sends the secret itself.
    pub token: Option<&'a [u8]>,
    /// GitHub signs the body.
    pub signature: Option<&'a [u8]>,
}

pub async fn git_pushed(call: &Call<Anyone, WritesPrivately>, push: GitPush<'_>) -> Result<()> {
    let hook = call.settings.push_hook.as_ref().ok_or_else(|| {
        AppError::not_found(
            "the hook needs a service started with --git and LANDFALL_GIT_HOOK_SECRET",
        )
    })?;
    if !hook.accept(push.body, push.token, push.signature) {
        let message = "neither X-Gitlab-Token nor X-Hub-Signature-256 matches the hook's secret";
        return Err(AppError::unauthenticated(message));
    }
    Ok(())
}
