//! Indexes into a plan.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A task instance's position in one plan. Not valid in another plan.
    InstanceId,
    /// A run's position in one plan.
    RunId,
    /// A pool's position in one plan.
    PoolId,
    /// A queue's position in one plan.
    QueueId,
    /// The position in one plan of a task whose instances run one at a time.
    SerialTaskId
}
