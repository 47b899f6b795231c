//! Helpers for fault tests: a seeded generator, the run size, and counters.

use std::collections::BTreeMap;
use std::fmt::Debug;

/// SplitMix64.
pub struct Rng(pub u64);

/// The counters of one trial, which `tests/faults.sh` adds up.
#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

/// Returns whether `tests/faults.sh` requested the full run rather than the short one.
pub fn is_full_run() -> bool {
    std::env::var("LANDFALL_TEST_FAULTS").is_ok_and(|size| size == "all")
}

/// Runs `count` trials in parallel, each with its own seed.
pub fn run(side: &str, count: u64, trial: impl Fn(Rng) -> Tally + Sync) {
    let first = std::env::var("LANDFALL_TEST_SEED").map_or(5, |seed| seed.parse().unwrap());
    let trial = &trial;
    std::thread::scope(|scope| {
        for seed in first..first + count {
            // A panic prints the thread name, which includes the seed.
            let thread = std::thread::Builder::new().name(format!("{side}, seed {seed}"));
            let work = move || {
                for (name, count) in trial(Rng(seed)).0 {
                    println!("\ntally {side} {name} {count}");
                }
            };
            thread.stack_size(16 << 20).spawn_scoped(scope, work).unwrap();
        }
    });
}

impl Rng {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 33) as usize % limit
    }

    /// Returns `count` items from repeated shuffles of `all`.
    pub fn deal<T: Copy>(&mut self, all: &[T], count: usize) -> Vec<T> {
        let mut left = Vec::new();
        let mut next = || {
            if left.is_empty() {
                left = all.to_vec();
            }
            left.swap_remove(self.below(left.len()))
        };
        (0..count).map(|_| next()).collect()
    }
}

impl Tally {
    pub fn fault(&mut self, kind: impl Debug) {
        *self.0.entry(format!("fault {kind:?}")).or_default() += 1;
    }

    pub fn checked(&mut self, what: &str, count: usize) {
        *self.0.entry(format!("checked {what}")).or_default() += count;
    }
}
