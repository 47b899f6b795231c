//! Sends an `http` task's request.

use landfall_spec::tasks::http::HttpJob;
use landfall_spec::{JobReport, MAX_OUTPUT_BYTES, Outputs};
use reqwest::Method;
use reqwest::header::HeaderValue;
use serde_json::Value;

use crate::Result;
use crate::web::{HttpClient, error_message};

/// How much of a response body is kept for `outputs`, and how much is logged.
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_LOGGED_BYTES: usize = 4096;

pub async fn run(job: &HttpJob, report: &mut JobReport) -> Result<()> {
    let method = Method::from_bytes(job.method.as_bytes()).map_err(|error| error.to_string())?;
    let web = HttpClient::with_redirect_limits(&job.target, job.has_secrets, !method.is_safe());
    let mut request = web?.request(method, &job.url);
    for (name, value) in &job.headers {
        let value = HeaderValue::try_from(value);
        request =
            request.header(name, value.map_err(|_| format!("header {name} holds a line break"))?);
    }
    if let Some(body) = &job.body {
        request = request.body(body.clone());
    }
    let failed = |error| format!("the request failed: {}", error_message(error));
    let mut response = request.send().await.map_err(failed)?;
    let (status, mut kept, mut size) = (response.status(), Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        size += chunk.len();
        kept.extend_from_slice(&chunk[..chunk.len().min(MAX_BODY_BYTES - kept.len())]);
    }
    println!("{status}, with {size} bytes");
    let is_expected =
        job.expect.contains(&status.as_u16()) || job.expect.is_empty() && status.is_success();
    if !is_expected {
        // A successful response may hold a token, so only unexpected ones are logged.
        println!("{}", String::from_utf8_lossy(&kept[..kept.len().min(MAX_LOGGED_BYTES)]));
        return Err(format!("the server responded with {status}"));
    }
    report.outputs = extract_outputs(job, &kept)?;
    report.outputs.entry("status".to_owned()).or_insert(status.as_u16().to_string());
    report.record_counts(
        report.outputs.get("rows").and_then(|rows| rows.parse().ok()),
        Some(size as u64),
    );
    Ok(())
}

fn extract_outputs(job: &HttpJob, body: &[u8]) -> Result<Outputs> {
    let mut extracted = Outputs::new();
    if job.outputs.is_empty() {
        return Ok(extracted);
    }
    let body: Value = serde_json::from_slice(body)
        .map_err(|error| format!("the response is not JSON of at most 16 MiB: {error}"))?;
    for (name, pointer) in &job.outputs {
        let value =
            body.pointer(pointer).ok_or(format!("the response has nothing at `{pointer}`"))?;
        extracted
            .insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    let is_invalid = extracted.values().map(String::len).sum::<usize>() > MAX_OUTPUT_BYTES
        || extracted.values().any(|value| value.contains('\0'));
    if is_invalid {
        Err("the outputs are larger than 1 MiB, or hold a NUL".to_owned())
    } else {
        Ok(extracted)
    }
}
