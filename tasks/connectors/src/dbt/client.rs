//! A node's attempt: asks the run's server for the work, and prints its log.

use std::io;
use std::time::Duration;

use landfall_spec::JobReport;
use landfall_spec::tasks::dbt::DbtRequest;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::UnixStream;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::socket::{self, Reply};

/// The runner starts the server just before this process.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_INTERVAL: Duration = Duration::from_millis(10);
const STOPPED: &str = "stopped by SIGTERM";
const SERVER_GONE: &str = "the process that runs dbt has ended";

pub async fn run(request: &DbtRequest) -> io::Result<JobReport> {
    let mut termination = signal(SignalKind::terminate())?;
    let (address, deadline) = (socket::address()?, Instant::now() + CONNECT_TIMEOUT);
    while Instant::now() < deadline {
        if let Some(stream) = UnixStream::connect(&address).await.ok().filter(socket::is_own_user)
            && let Some(report) = exchange(stream, request, &mut termination).await?
        {
            return Ok(report);
        }
        tokio::select! {
            _ = termination.recv() => return Ok(JobReport::failed(STOPPED)),
            () = sleep(CONNECT_INTERVAL) => {}
        }
    }
    Ok(JobReport::failed(SERVER_GONE))
}

/// Returns `None` if the server was exiting and never answered. The runner then starts another.
async fn exchange(
    stream: UnixStream,
    request: &DbtRequest,
    termination: &mut Signal,
) -> io::Result<Option<JobReport>> {
    let (reader, mut writer) = stream.into_split();
    if socket::send(&mut writer, request).await.is_err() {
        return Ok(None);
    }
    let (mut lines, mut failure) = (BufReader::new(reader).lines(), None);
    loop {
        tokio::select! {
            // The attempt lasts until the server has cancelled the node, so that no retry overlaps.
            _ = termination.recv() => {
                failure = Some(STOPPED);
                let _ = writer.shutdown().await;
            }
            line = lines.next_line() => {
                let Ok(Some(line)) = line else { return Ok(failure.map(JobReport::failed)) };
                match serde_json::from_str(&line)? {
                    Reply::Log(text) => println!("{text}"),
                    Reply::End(report) => return Ok(Some(*report)),
                }
                failure.get_or_insert(SERVER_GONE);
            }
        }
    }
}
