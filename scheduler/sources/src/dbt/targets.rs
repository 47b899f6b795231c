//! Tells a project's invocations apart by their dbt target, and picks the target to learn from.

use std::collections::{BTreeMap, HashSet};

use landfall_model::time::Millis;

use super::results::Invocation;

const PRODUCTION: [&str; 4] = ["prod", "production", "prd", "live"];
const DEVELOPMENT: [&str; 7] = ["dev", "development", "local", "ci", "test", "qa", "staging"];

/// One project's targets, in the order of their first invocations.
#[derive(Default)]
pub(super) struct Targets(Vec<Target>);

#[derive(Default)]
struct Target {
    /// `None` if no invocation has named it.
    name: Option<String>,
    relations: BTreeMap<String, String>,
    days: HashSet<i64>,
    results: usize,
    last_day: i64,
}

impl Targets {
    /// Returns the position of an invocation's target. They come in the order of their starts.
    pub fn add(&mut self, invocation: &Invocation) -> usize {
        let matches = self.0.iter().enumerate().filter_map(|(position, target)| {
            Some(((target.likeness(invocation)?, target.last_day), position))
        });
        let position = matches.max().map_or(self.0.len(), |(_, position)| position);
        if position == self.0.len() {
            self.0.push(Target::default());
        }
        let target = &mut self.0[position];
        target.name = target.name.take().or_else(|| invocation.target.clone());
        target.relations.extend(invocation.relations.clone());
        target.last_day = invocation.started_at.0.div_euclid(Millis::days(1).0);
        target.days.insert(target.last_day);
        target.results += invocation.results.len();
        position
    }

    /// By position. Targets that no invocation names are `default`, `default-2` and so on.
    pub fn names(&self) -> Vec<String> {
        let mut unnamed = 0;
        let names = self.0.iter().map(|target| {
            unnamed += usize::from(target.name.is_none());
            target.name.clone().unwrap_or_else(|| match unnamed {
                1 => "default".to_owned(),
                _ => format!("default-{unnamed}"),
            })
        });
        names.collect()
    }

    /// Returns the position of the `wanted` target, or else of the likeliest to be production.
    pub fn choose(&self, wanted: Option<&str>) -> Option<usize> {
        if let Some(wanted) = wanted {
            return self.names().iter().position(|name| name == wanted);
        }
        (0..self.0.len()).max_by_key(|&position| {
            let Target { name, days, results, .. } = &self.0[position];
            let name = name.as_deref().unwrap_or_default().to_lowercase();
            let is_among =
                |words: &[&str]| name.split(['-', '_']).any(|part| words.contains(&part));
            (!is_among(&DEVELOPMENT), is_among(&PRODUCTION), days.len(), *results)
        })
    }
}

impl Target {
    /// How strong the evidence is that an invocation used this target. `None` if it did not.
    fn likeness(&self, invocation: &Invocation) -> Option<u8> {
        if let Some((own, other)) = self.name.as_ref().zip(invocation.target.as_ref()) {
            return (own == other).then_some(2);
        }
        let shared = invocation.relations.iter();
        let shared = shared.filter_map(|(id, relation)| Some(self.relations.get(id)? == relation));
        let (same, moved): (Vec<bool>, Vec<bool>) = shared.partition(|&is_same| is_same);
        match same.len() + moved.len() {
            0 => (self.name == invocation.target).then_some(0),
            // A few models may move to another schema within one target.
            _ => (same.len() > moved.len()).then_some(1),
        }
    }
}
