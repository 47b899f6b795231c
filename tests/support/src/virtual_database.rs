//! A real PostgreSQL database whose clock a test sets, and whose writes it can refuse.

use landfall_model::time::{Millis, Moment};
use landfall_store::{Location, Store};
use sqlx::AnyConnection;

use crate::trials::Rng;
use crate::{connect, execute};

/// Midnight on 2 March 2026.
pub const START: Moment = Moment(1_772_409_600_000);
const UNLIMITED: usize = 1_000_000_000;

pub struct VirtualDatabase {
    pub store: Store,
    /// The offset of the database clock from the true time.
    pub skew: Millis,
    pub read_only_until: Moment,
    /// Until this time, inserts fail but updates succeed.
    pub full_until: Moment,
    admin: AnyConnection,
}

impl VirtualDatabase {
    pub async fn create() -> Self {
        let server = std::env::var("LANDFALL_TEST_POSTGRES_URL").expect("run tests/services.sh");
        let unique = format!("{} {:?}", std::process::id(), std::thread::current().id());
        let name = format!("faults_{:.16}", landfall_store::digest(unique.as_bytes()));
        let mut admin = connect(&server).await;
        execute(&mut admin, &format!("CREATE DATABASE {name}")).await;
        // With this path, the clock in virtual.sql hides PostgreSQL's own.
        let settings = format!(
            "ALTER DATABASE {name} SET search_path = public, pg_catalog;
             ALTER DATABASE {name} SET synchronous_commit = off"
        );
        execute(&mut admin, &settings).await;
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        let store = Store::open(&Location::Postgres(url.clone())).await.unwrap();
        let mut admin = connect(&url).await;
        execute(&mut admin, include_str!("virtual.sql")).await;
        let (skew, read_only_until, full_until) = (Millis::ZERO, START, START);
        let mut database = Self { store, skew, read_only_until, full_until, admin };
        database.advance_to(START).await;
        database
    }

    pub async fn advance_to(&mut self, now: Moment) {
        self.set(now, UNLIMITED).await;
    }

    /// Fails all writes after a random few, until the next `advance_to`.
    pub async fn fail_soon(&mut self, now: Moment, rng: &mut Rng) {
        self.set(now, rng.below(8)).await;
    }

    async fn set(&mut self, now: Moment, writes: usize) {
        let writes = if now < self.read_only_until { 0 } else { writes };
        let inserts = if now < self.full_until { 0 } else { UNLIMITED };
        let text = format!(
            "SELECT setval('virtual_clock', {}), setval('writes_left', {writes}),
                    setval('inserts_left', {inserts})",
            (now + self.skew).0
        );
        execute(&mut self.admin, &text).await;
    }
}

/// Returns a random duration between `min` and `max` seconds.
pub fn seconds(rng: &mut Rng, min: i64, max: i64) -> Millis {
    Millis(min * 1000 + rng.below((max - min) as usize * 1000) as i64)
}
