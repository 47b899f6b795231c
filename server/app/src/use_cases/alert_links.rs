//! Signed links in messages, which acknowledge alerts without a login.

use landfall_alerting::{Delivery, LinkKey, LinkPage};
use landfall_engine::now;
use landfall_store::DeliveryFilter;

use crate::access::policy::{Anyone, WritesPrivately};
use crate::{Call, Context, Result};

/// The page that a link leads to.
pub struct LinkReply {
    pub html: String,
    /// The link is invalid or has expired.
    pub is_gone: bool,
}

/// Changes nothing, since mail scanners follow links.
pub async fn open_alert_link(call: &Call<Anyone>, token: String) -> Result<LinkReply> {
    let Some(delivery) = verified_delivery(call, &token).await? else {
        return Ok(page(call, LinkPage::Gone));
    };
    let (firing, mut is_acknowledged) = (still_firing(call, &delivery).await?, true);
    for id in &firing {
        is_acknowledged = is_acknowledged && call.store().acknowledgement(id).await?.is_some();
    }
    let shown = match (firing.is_empty(), is_acknowledged) {
        (true, _) => LinkPage::Resolved(&delivery),
        (false, true) => LinkPage::Acknowledged(&delivery),
        (false, false) => LinkPage::Ask(&delivery, &token),
    };
    Ok(page(call, shown))
}

pub async fn acknowledge_by_link(
    call: &Call<Anyone, WritesPrivately>,
    token: String,
) -> Result<LinkReply> {
    let Some(delivery) = verified_delivery(call, &token).await? else {
        return Ok(page(call, LinkPage::Gone));
    };
    let (firing, by) =
        (still_firing(call, &delivery).await?, format!("link:{}", delivery.to.name()));
    call.store().acknowledge(&firing, &by, "", now()).await?;
    call.audit_detail(format!("{} alerts of delivery {}", firing.len(), delivery.number));
    call.audit_actor(by);
    let shown = match firing.is_empty() {
        true => LinkPage::Resolved(&delivery),
        false => LinkPage::Acknowledged(&delivery),
    };
    Ok(page(call, shown))
}

/// Returns the delivery that the token was signed for, if the token is valid.
async fn verified_delivery(call: &Context, token: &str) -> Result<Option<Delivery>> {
    let key = call.store().link_key().await?.map(LinkKey::new);
    let Some(Ok(dedup_key)) = key.map(|key| key.verify(token, now())) else { return Ok(None) };
    call.refresh().await;
    let filter = DeliveryFilter { dedup_key: Some(dedup_key.to_owned()), ..Default::default() };
    let record = call.store().deliveries(&filter, 1).await?.pop();
    Ok(record.map(landfall_notifier::delivery).transpose()?)
}

async fn still_firing(call: &Context, delivery: &Delivery) -> Result<Vec<String>> {
    let mut firing = Vec::new();
    for entry in delivery.message.alerts().iter().filter(|entry| entry.ended_at.is_none()) {
        let alert = call.store().alert(&entry.id).await?;
        firing.extend(alert.filter(|alert| alert.ended_at.is_none()).map(|alert| alert.id));
    }
    Ok(firing)
}

fn page(call: &Context, shown: LinkPage<'_>) -> LinkReply {
    let config =
        call.project().map(|project| project.settings.alerting.clone()).unwrap_or_default();
    LinkReply { is_gone: matches!(shown, LinkPage::Gone), html: shown.html(&config) }
}
