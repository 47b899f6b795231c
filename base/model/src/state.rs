//! The states of attempts, instances and runs. Their names are stored, and are part of the API.

crate::named_enum! {
    pub enum AttemptStatus {
        Running,
        Success,
        Failed,
        TimedOut,
        Cancelled,
        /// The worker or scheduler died, or was stopped, before the attempt ended.
        Lost,
        /// A sensor poll that found nothing. The next poll replaces this attempt.
        Deferred,
        /// Only in imported history.
        Skipped,
    }
}

impl AttemptStatus {
    /// Returns the status as history records it, which has no timeouts or lost attempts.
    pub fn in_history(self) -> Self {
        match self {
            Self::TimedOut => Self::Failed,
            Self::Lost | Self::Deferred => Self::Cancelled,
            other => other,
        }
    }
}

crate::named_enum! {
    /// From `Success` to `Failed`, the states are in order from best to worst.
    pub enum InstanceState {
        Waiting,
        Running,
        Success,
        Skipped,
        /// An upstream failed, was cancelled or is blocked itself.
        Blocked,
        Cancelled,
        Failed,
        /// The run's tick was skipped.
        PassedOver,
    }
}

impl InstanceState {
    #[inline]
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }

    /// Whether downstream instances see this as a failure.
    #[inline]
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Blocked | Self::Cancelled | Self::Failed)
    }
}

crate::named_enum! {
    pub enum RunState {
        /// No attempt has started yet.
        Waiting,
        Running,
        Success,
        Failed,
        Cancelled,
        /// The tick was missed during an outage or a pause, and `catch_up` did not run it.
        PassedOver,
    }
}
