//! The leader lease, whose epoch fences out the writes of earlier leaders.

use landfall_model::time::{Millis, Moment};
use sqlx::{Any, Transaction};

use crate::{AttemptKey, BackfillKey, ReleaseKey, Result, RunKey, Store, StoreError};

const MAX_IDLE_IN_TRANSACTION: Millis = Millis::seconds(5);

record! {
    pub struct Lease {
        pub epoch: i64,
        pub holder: String,
        /// By the database's clock.
        pub expires_at: Moment,
        /// Incremented by each non-empty leader commit.
        pub revision: u64,
    }
}

record! {
    /// The last ids that the leader has allocated.
    #[derive(Copy, Default)]
    pub struct LastKeys {
        pub last_run: RunKey,
        pub last_attempt: AttemptKey,
        pub last_release: ReleaseKey,
        pub last_backfill: BackfillKey,
    }
}

/// One leader's hold on the lease. Every commit renews it for `length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub epoch: i64,
    pub length: Millis,
}

impl Term {
    /// The term of a node that is not the leader. Every write in it is rejected.
    pub const NONE: Self = Self { epoch: -1, length: Millis::seconds(1) };
}

impl LastKeys {
    pub fn next_run(&mut self) -> RunKey {
        self.last_run.0 += 1;
        self.last_run
    }

    pub fn next_attempt(&mut self) -> AttemptKey {
        self.last_attempt.0 += 1;
        self.last_attempt
    }

    pub fn next_release(&mut self) -> ReleaseKey {
        self.last_release.0 += 1;
        self.last_release
    }

    pub fn next_backfill(&mut self) -> BackfillKey {
        self.last_backfill.0 += 1;
        self.last_backfill
    }
}

impl Store {
    /// Takes the lease if it has expired. `force` is for when its holder is known to be gone.
    pub async fn take_lease(
        &self,
        holder: &str,
        length: Millis,
        force: bool,
    ) -> Result<Option<Term>> {
        let now = self.clock();
        let text = format!(
            "UPDATE lease SET epoch = epoch + 1, holder = $1, expires_at = {now} + $2
             WHERE expires_at <= {now} OR $3 = 1
             RETURNING epoch"
        );
        let taken = sql!(text, holder, length, force).first(&self.writer).await?;
        Ok(taken.map(|(epoch,)| Term { epoch, length }))
    }

    /// Releases the lease, so that a standby can take over immediately.
    pub async fn release_lease(&self, term: Term) -> Result<()> {
        sql!("UPDATE lease SET epoch = epoch + 1, expires_at = 0 WHERE epoch = $1", term.epoch)
            .run(&self.writer)
            .await
            .map(drop)
    }

    pub async fn lease(&self) -> Result<Lease> {
        sql!("FROM lease").selecting::<Lease>().one(&self.reader).await
    }

    /// Returns whether a scheduler or a worker holds an unexpired lease.
    pub async fn has_active_node(&self) -> Result<bool> {
        let now = self.clock();
        let text = format!(
            "SELECT 1 FROM lease WHERE expires_at > {now}
             UNION SELECT 1 FROM workers WHERE state IN ('active', 'stopping') AND expires_at > {now}"
        );
        Ok(sql!(text).run(&self.reader).await? > 0)
    }

    /// Returns the last ids issued, after waiting for any in-flight commit to finish.
    pub async fn last_keys(&self, term: Term) -> Result<LastKeys> {
        let mut transaction = self.begin_renewing(term, LastKeys::default(), false).await?;
        let keys = sql!("FROM lease").selecting::<LastKeys>().one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(keys)
    }

    /// Begins a transaction that locks and renews the lease, if the term is current.
    pub(crate) async fn begin_renewing(
        &self,
        term: Term,
        keys: LastKeys,
        increments_revision: bool,
    ) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.begin_with_idle_timeout(term).await?;
        let (now, larger) = (self.clock(), if self.embedded { "max" } else { "greatest" });
        let text = format!(
            "UPDATE lease
             SET expires_at = {now} + $2,
                 revision = revision + $7,
                 last_run = {larger}(last_run, $3),
                 last_attempt = {larger}(last_attempt, $4),
                 last_release = {larger}(last_release, $5),
                 last_backfill = {larger}(last_backfill, $6)
             WHERE epoch = $1"
        );
        let LastKeys { last_run, last_attempt, last_release, last_backfill } = keys;
        let renewal = sql!(
            text,
            term.epoch,
            term.length,
            last_run,
            last_attempt,
            last_release,
            last_backfill,
            increments_revision
        );
        match renewal.run(&mut *transaction).await? {
            0 => Err(StoreError::LeaseLost),
            _ => Ok(transaction),
        }
    }

    /// Begins a transaction for a background loop, to end with [`Self::commit_fenced`]. It does not
    /// renew the lease, which must expire if the scheduler loop is stuck.
    pub(crate) async fn begin_with_idle_timeout(
        &self,
        term: Term,
    ) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.begin().await?;
        if !self.embedded {
            // A leader that freezes while holding row locks must not block a takeover or a worker.
            let limit = (term.length.0 / 2).clamp(1, MAX_IDLE_IN_TRANSACTION.0).to_string();
            sql!("SELECT set_config('idle_in_transaction_session_timeout', $1, true)", limit)
                .run(&mut *transaction)
                .await?;
        }
        Ok(transaction)
    }

    /// Commits if the term is current. The check comes last to keep the lease row's lock short.
    pub(crate) async fn commit_fenced(
        &self,
        term: Term,
        mut transaction: Transaction<'static, Any>,
    ) -> Result<()> {
        let lock = if self.embedded { "" } else { "FOR SHARE" };
        let query = sql!(format!("SELECT epoch FROM lease {lock}"));
        match query.one::<(i64,)>(&mut *transaction).await? == (term.epoch,) {
            true => Ok(transaction.commit().await?),
            false => Err(StoreError::LeaseLost),
        }
    }
}
