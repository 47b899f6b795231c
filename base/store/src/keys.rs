//! The ids of stored records.

/// Declares a stored id.
macro_rules! key {
    ($(#[$outer:meta])* $name:ident) => {
        $(#[$outer])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }

        stored_as!($name, i64, |key| key.0, |number| Ok($name(number)));
    };
}

key!(AttemptKey);
key!(AuditKey);
key!(BackfillKey);
key!(CommandKey);
key!(IncidentKey);
key! {
    /// Published releases count from 1. See [`ReleaseKey::of_test_run`] for the others.
    ReleaseKey
}
key! {
    /// A run's persistent id, as opposed to its index in a plan.
    RunKey
}
key!(SilenceKey);

impl ReleaseKey {
    /// The key of a test run's files. It is negative, so that it takes no release's number.
    pub fn of_test_run(run: RunKey) -> Self {
        Self(-run.0)
    }
}
