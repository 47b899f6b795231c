//! The lease: who leads, and the epoch that fences every write of an earlier leader.

use landfall_scheduler::time::{Millis, Moment};
use sqlx::{Any, Transaction};

use crate::{AttemptKey, BackfillKey, ReleaseKey, Result, RunKey, Store, StoreError};

const LONGEST_PAUSE: Millis = Millis::seconds(5);

record! {
    pub struct Lease {
        pub epoch: i64,
        pub holder: String,
        /// By the database's clock.
        pub expires_at: Moment,
        /// Grows with each of the leader's commits that changes anything.
        pub revision: u64,
    }
}

record! {
    /// The last ids that the leader has given out.
    #[derive(Copy, Default)]
    pub struct LastKeys {
        pub last_run: RunKey,
        pub last_attempt: AttemptKey,
        pub last_release: ReleaseKey,
        pub last_backfill: BackfillKey,
    }
}

/// One leader's time in office. Every commit renews it for `length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub epoch: i64,
    pub length: Millis,
}

impl Term {
    /// That of a node which does not lead. Every write in it is refused.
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
    /// Takes the lease if it has run out, or regardless when the last holder is `known_gone`.
    pub async fn take_lease(
        &self,
        holder: &str,
        length: Millis,
        known_gone: bool,
    ) -> Result<Option<Term>> {
        let now = self.clock();
        let text = format!(
            "UPDATE lease SET epoch = epoch + 1, holder = $1, expires_at = {now} + $2
             WHERE expires_at <= {now} OR $3 = 1
             RETURNING epoch"
        );
        let taken = sql!(text, holder, length, known_gone).first(&self.writer).await?;
        Ok(taken.map(|(epoch,)| Term { epoch, length }))
    }

    /// Lets a standby take over at once.
    pub async fn give_up_lease(&self, term: Term) -> Result<()> {
        sql!("UPDATE lease SET epoch = epoch + 1, expires_at = 0 WHERE epoch = $1", term.epoch)
            .run(&self.writer)
            .await
            .map(drop)
    }

    pub async fn lease(&self) -> Result<Lease> {
        sql!("FROM lease").selecting::<Lease>().one(&self.reader).await
    }

    /// Whether a scheduler or a worker holds a lease that has not run out.
    pub async fn is_attended(&self) -> Result<bool> {
        let now = self.clock();
        let text = format!(
            "SELECT 1 FROM lease WHERE expires_at > {now}
             UNION SELECT 1 FROM workers WHERE state IN ('active', 'stopping') AND expires_at > {now}"
        );
        Ok(sql!(text).run(&self.reader).await? > 0)
    }

    /// Waits out any commit whose outcome is unknown, so that what is read next is settled.
    pub async fn last_keys(&self, term: Term) -> Result<LastKeys> {
        let mut transaction = self.begin_in(term, LastKeys::default(), false).await?;
        let keys = sql!("FROM lease").selecting::<LastKeys>().one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(keys)
    }

    /// A transaction that holds the lease's row, and has renewed it, in the given term.
    pub(crate) async fn begin_in(
        &self,
        term: Term,
        keys: LastKeys,
        is_revision: bool,
    ) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.begin_beside(term).await?;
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
            is_revision
        );
        match renewal.run(&mut *transaction).await? {
            0 => Err(StoreError::Deposed),
            _ => Ok(transaction),
        }
    }

    /// A transaction beside the scheduler's own, to be ended by [`Self::commit_beside`]. It does not
    /// renew the lease, which must run out if the scheduler is stuck, however well the rest does.
    pub(crate) async fn begin_beside(&self, term: Term) -> Result<Transaction<'static, Any>> {
        let mut transaction = self.begin().await?;
        if !self.embedded {
            // A leader that freezes while it holds rows must block no takeover, and no worker.
            let limit = (term.length.0 / 2).clamp(1, LONGEST_PAUSE.0).to_string();
            sql!("SELECT set_config('idle_in_transaction_session_timeout', $1, true)", limit)
                .run(&mut *transaction)
                .await?;
        }
        Ok(transaction)
    }

    /// The epoch is checked last, so that the scheduler waits for the lease's row only a moment.
    pub(crate) async fn commit_beside(
        &self,
        term: Term,
        mut transaction: Transaction<'static, Any>,
    ) -> Result<()> {
        let lock = if self.embedded { "" } else { "FOR SHARE" };
        let query = sql!(format!("SELECT epoch FROM lease {lock}"));
        match query.one::<(i64,)>(&mut *transaction).await? == (term.epoch,) {
            true => Ok(transaction.commit().await?),
            false => Err(StoreError::Deposed),
        }
    }
}
