//! Copies a container's log to the task's, and resumes a broken stream without repeating lines.

use std::io::Write as _;
use std::pin::pin;

use futures_util::AsyncBufReadExt as _;
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;
use landfall_spec::tasks::kubernetes::CONTAINER;

use super::cluster::Cluster;
use crate::Result;

/// How much of a log has been copied. The server can resume only at a whole second.
#[derive(Default)]
pub struct LogPosition {
    /// The latest second in which a copied line was written.
    second: Option<i64>,
    /// The number of copied lines of that second.
    lines: u64,
}

impl LogPosition {
    /// Copies the new lines of a container that runs, until the stream ends. Cancel-safe.
    pub async fn follow(&mut self, cluster: &Cluster, pod: &str) -> Result<()> {
        self.copy(cluster, pod, true).await
    }

    /// Copies the remaining lines of a container that has ended.
    pub async fn finish(&mut self, cluster: &Cluster, pod: &str) -> Result<()> {
        self.copy(cluster, pod, false).await
    }

    async fn copy(&mut self, cluster: &Cluster, pod: &str, follow: bool) -> Result<()> {
        let options = LogParams {
            container: Some(CONTAINER.to_owned()),
            follow,
            timestamps: true,
            since_time: self.second.and_then(|second| Timestamp::from_second(second).ok()),
            ..LogParams::default()
        };
        let mut stream = pin!(cluster.open_log(pod, &options).await?);
        let (mut line, mut repeated) = (Vec::new(), self.lines);
        while stream.read_until(b'\n', &mut line).await.map_err(|error| error.to_string())? > 0 {
            if !line.ends_with(b"\n") {
                // The next stream has this line again, perhaps with more of it.
                if follow {
                    break;
                }
                line.push(b'\n');
            }
            if let Some(text) = self.advance(&line, &mut repeated) {
                let _ = std::io::stdout().write_all(text);
            }
            line.clear();
        }
        Ok(())
    }

    /// Returns a line's text, unless it is one of the `repeated` lines that start a stream.
    fn advance<'a>(&mut self, line: &'a [u8], repeated: &mut u64) -> Option<&'a [u8]> {
        // The kubelet's own complaints have no time.
        let Some((second, text)) = split_time(line) else { return Some(line) };
        match Some(second).cmp(&self.second) {
            std::cmp::Ordering::Greater => {
                (self.second, self.lines, *repeated) = (Some(second), 1, 0)
            }
            std::cmp::Ordering::Equal if *repeated > 0 => {
                *repeated -= 1;
                return None;
            }
            std::cmp::Ordering::Equal => self.lines += 1,
            // Lines of standard output and standard error can be slightly out of order.
            std::cmp::Ordering::Less if *repeated > 0 => return None,
            std::cmp::Ordering::Less => {}
        }
        Some(text)
    }
}

fn split_time(line: &[u8]) -> Option<(i64, &[u8])> {
    let space = memchr::memchr(b' ', line)?;
    let time: Timestamp = str::from_utf8(&line[..space]).ok()?.parse().ok()?;
    Some((time.as_second(), &line[space + 1..]))
}
