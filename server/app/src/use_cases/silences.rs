//! Silences, which any node can create and end.

use landfall_alerting::{Alert, Labels, Matcher, label};
use landfall_engine::now;
use landfall_model::time::{Millis, Moment};
use landfall_store::{SilenceKey, SilenceRecord};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::alerts::check_comment;
use crate::access::policy::{Operator, Viewer, Writes};
use crate::access::{Caller, Role};
use crate::context::ReplyFormatter;
use crate::parse::{duration, optional_moment};
use crate::{AppError, Call, Context, Page, Paging, Result};

const MAX_MATCHERS: usize = 20;
/// The limit on silences that have not ended. The leader checks each against every alert.
const MAX_SILENCES: u32 = 1000;
const MAX_DURATION: Millis = Millis::days(366);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: i64,
    /// `pending`, `active` or `ended`.
    pub state: String,
    pub matchers: Vec<String>,
    #[schema(format = DateTime)]
    pub starts_at: String,
    #[schema(format = DateTime)]
    pub ends_at: String,
    pub created_by: String,
    pub comment: String,
    /// How many of the alerts that are firing now it covers, or would cover if it were active.
    pub matches: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    /// Conditions that an alert must all meet, such as `workflow=orders` or `task=~load.*`.
    pub matchers: Vec<String>,
    /// Such as `2h`.
    pub duration: String,
    /// Now by default.
    #[schema(format = DateTime)]
    pub starts_at: Option<String>,
    #[serde(default)]
    pub comment: String,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SilenceQuery {
    /// Also list ended silences.
    pub all: Option<bool>,
}

impl Silence {
    fn of(silence: SilenceRecord, firing: &[Alert], view: &ReplyFormatter) -> Self {
        let matches = landfall_notifier::silence(silence.clone())
            .map_or(0, |silence| firing.iter().filter(|alert| silence.covers(alert)).count());
        let state = match now() {
            now if silence.ends_at <= now => "ended",
            now if silence.starts_at <= now => "active",
            _ => "pending",
        };
        Self {
            id: silence.id.0,
            state: state.to_owned(),
            matchers: silence.matchers.iter().map(|matcher| view.text(matcher)).collect(),
            starts_at: view.time(silence.starts_at),
            ends_at: view.time(silence.ends_at),
            created_by: silence.made_by,
            comment: view.text(&silence.comment),
            matches,
        }
    }
}

pub async fn list_silences(
    call: &Call<Viewer>,
    SilenceQuery { all }: SilenceQuery,
    paging: Paging,
) -> Result<Page<Silence>> {
    let (after, view) = (if all == Some(true) { Moment(i64::MIN) } else { now() }, call.view());
    let before = paging.after()?.map(SilenceKey);
    let silences = call.store().silences(after, before, paging.fetch_limit()).await?;
    let firing = if silences.is_empty() { Vec::new() } else { firing(call).await? };
    Ok(paging
        .page(silences, |silence| silence.id)
        .map(|silence| Silence::of(silence, &firing, &view)))
}

pub async fn create_silence(call: &Call<Operator, Writes>, new: NewSilence) -> Result<Silence> {
    let matchers = permitted(&call.caller, &new.matchers)?;
    if matchers.iter().all(|matcher| matcher.matches(&Labels::new())) {
        return Err(AppError::invalid(
            "matchers: one must require a label; to silence everything, write `alertname=~.+`",
        ));
    }
    check_comment(&new.comment)?;
    let length = duration("duration", &new.duration)?;
    let starts_at = optional_moment("starts_at", new.starts_at)?.unwrap_or_else(now);
    if length > MAX_DURATION || starts_at + length < now() {
        return Err(AppError::invalid(
            "duration: it must end in the future, and be at most a year",
        ));
    }
    if call.store().silences(now(), None, MAX_SILENCES).await?.len() >= MAX_SILENCES as usize {
        return Err(AppError::conflict("there are 1,000 silences already; end some"));
    }
    let silence = SilenceRecord {
        id: SilenceKey::default(),
        matchers: matchers.iter().map(Matcher::to_string).collect(),
        starts_at,
        ends_at: starts_at + length,
        made_by: call.caller.name.clone(),
        comment: call.view().text(&new.comment),
    };
    let silence = call.store().add_silence(silence).await?;
    call.audit_detail(format!("silence {}", silence.id));
    Ok(Silence::of(silence, &firing(call).await?, &call.view()))
}

pub async fn end_silence(call: &Call<Operator, Writes>, id: i64) -> Result<Silence> {
    let (found, now) = (call.store().silence(SilenceKey(id)).await?, now());
    let mut silence = found.ok_or(AppError::not_found(format!("there is no silence {id}")))?;
    permitted(&call.caller, &silence.matchers)?;
    call.store().end_silence(silence.id, now).await?;
    silence.ends_at = silence.ends_at.min(now);
    Ok(Silence::of(silence, &firing(call).await?, &call.view()))
}

async fn firing(call: &Context) -> Result<Vec<Alert>> {
    let firing = call.store().firing_labels().await?.into_iter();
    Ok(firing.map(|[labels, annotations]| Alert::from_parts(labels, annotations)).collect())
}

/// Returns the matchers, if they are valid and match only alerts that the caller may silence.
fn permitted(caller: &Caller, texts: &[String]) -> Result<Vec<Matcher>> {
    if texts.len() > MAX_MATCHERS {
        return Err(AppError::invalid("matchers: give at most 20"));
    }
    let matchers = texts.iter().map(|text| {
        // Validate the stored form too, since the leader must be able to parse it.
        let parsed = text.parse().and_then(|matcher: Matcher| matcher.to_string().parse());
        parsed.map_err(|error| AppError::invalid(format!("matchers: {error}")))
    });
    let matchers: Vec<Matcher> = matchers.collect::<Result<_>>()?;
    let owner = matchers.iter().find_map(|matcher| matcher.required(label::OWNER));
    let purpose = if owner.is_some() { "this silence" } else { "a silence without `owner=NAME`" };
    caller.roles.require(&Role::Operator(owner.map(str::to_owned)), purpose)?;
    Ok(matchers)
}
