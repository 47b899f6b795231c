//! `landfall serve`: the scheduler as a service.

use std::path::PathBuf;

use clap::Args;
use landfall_engine::{ALERT_LOOPS, Engine, EngineError, Refusal, Service, Slots};
use landfall_live::Monitor;
use landfall_model::time::Millis;
use landfall_rules::Watcher;

use crate::allocator::return_freed_memory_at_once;
use crate::failure::Failure;
use crate::http::HttpOptions;
use crate::release_source::{Rejection, SourceOptions};
use crate::service_log::{log_events, log_line, log_release, print_warnings};
use crate::service_options::{Database, StopSignals, failure, lease};
use crate::worker_options::WorkerOptions;

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    #[command(flatten)]
    database: Database,
    /// How many tasks run here at once: a number, or by queue as in cpu=8,memory=2
    #[arg(long, value_name = "N", default_value = "16")]
    slots: Slots,
    /// How soon a standby takes over from an unresponsive leader
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = lease)]
    lease: Millis,
    /// On PostgreSQL, how long local tasks keep running while the database is unreachable
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = lease)]
    worker_lease: Millis,
    #[command(flatten)]
    worker: WorkerOptions,
    #[command(flatten)]
    pub(super) http: HttpOptions,
    #[command(flatten)]
    source: SourceOptions,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    tokio::runtime::Runtime::new()?.block_on(serve(arguments, None, |_, _| async {}))
}

/// The demo sets a shorter `horizon`, and passes an `observer` that prints the forecasts.
pub(super) async fn serve<F: Future<Output = ()> + Send + 'static>(
    arguments: Arguments,
    horizon: Option<Millis>,
    observer: impl FnOnce(Engine, Monitor) -> F,
) -> Result<(), Failure> {
    return_freed_memory_at_once();
    print_warnings();
    let mut signals = StopSignals::catch()?;
    let mut settings = arguments.database.settings(arguments.directory.clone())?;
    (settings.slots, settings.lease) = (arguments.slots, arguments.lease);
    settings.worker = arguments.worker.settings(arguments.worker_lease);
    let sso = arguments.http.single_sign_on(&mut settings)?;
    let listener = arguments.http.bind(&mut settings).await?;
    settings.horizon = horizon.unwrap_or(settings.horizon);
    let source = arguments.source.open(&mut settings).await?;
    let service = Service::start(settings, source.first.as_ref()).await.map_err(failure)?;
    let engine = service.engine().clone();

    let public_url = arguments.http.public_url;
    let (alerter, _alerting) =
        crate::alerting::start(&engine, public_url.as_ref().map(ToString::to_string));
    let (monitor, mut monitoring) = Monitor::start(&engine);
    landfall_preflight::start(&engine, &monitor, &mut monitoring);
    monitoring.spawn(engine.supervise("sources", landfall_sources::airflow::run));
    monitoring.spawn(engine.supervise("openlineage", landfall_sources::openlineage::run));
    tokio::spawn(observer(engine.clone(), monitor.clone()));

    let mut http = None;
    let serving = async {
        check_first_publication(&service, &source.rejection).await?;
        tokio::spawn(engine.supervise("log", log_events));
        let rejection = source.rejection.subscribe();
        let watcher =
            Watcher { engine: engine.clone(), monitor: monitor.clone(), alerter, rejection };
        let [name, _] = ALERT_LOOPS;
        monitoring.spawn(engine.supervise(name, move |_| watcher.clone().run()));
        http = Some(listener.serve(landfall_app::Settings {
            engine: engine.clone(),
            monitor: monitor.clone(),
            admin_tokens: Vec::new(),
            public_url,
            sso,
            source: source.kind(),
            push_hook: source.hook.clone(),
            rejection: source.rejection.subscribe(),
            log: |line| log_line(line),
        })?);
        tokio::select! {
            () = service.failed() => Ok(()),
            followed = source.follow(&engine) => followed,
        }
    };
    let served = tokio::select! {
        served = serving => served,
        () = signals.next() => Ok(()),
    };

    drop(monitoring);
    // The API keeps serving while tasks drain.
    let stopped = service.stop(arguments.worker.drain_deadline(&mut signals)).await;
    if let Some(http) = http {
        http.stop().await;
    }
    stopped?;
    served
}

/// An invalid `landfall.yaml` stops a first start. A restart carries on with the last release.
async fn check_first_publication(service: &Service, rejection: &Rejection) -> Result<(), Failure> {
    let published = service.first_publication().await;
    match (published, service.engine().current_release().await?) {
        (Ok(_), Some(current)) => log_release(&current.release),
        (Err(EngineError::Refused(Refusal::InvalidProject(errors))), Some(current)) => {
            log_line(format_args!("the project is invalid, and was not published:\n{errors}"));
            rejection.send_replace(Some(errors.to_string()));
            log_release(&current.release);
        }
        (Err(error), _) => return Err(failure(error)),
        (Ok(_), None) => {}
    }
    Ok(())
}
