//! Reads `shared_resources` in `landfall.yaml`.

use std::collections::HashMap;

use landfall_scheduler::workflow::SharedResource;

use crate::report::Reporter;
use crate::spec::project::ProjectFile;
use crate::yaml::{Node, quoted};

pub fn read(keys: &ProjectFile, tree: &Node, report: &Reporter) -> Vec<SharedResource> {
    let pools: Vec<&str> = keys.pools.keys().map(String::as_str).collect();
    let connections: Vec<&str> = keys.connections.keys().map(String::as_str).collect();
    let mut listed_in = HashMap::new();
    let resources = keys.shared_resources.iter().map(|(name, own)| {
        let resource = SharedResource {
            name: name.clone(),
            pools: own.pools.clone(),
            connections: own.connections.clone(),
            queues: own.queues.iter().map(|queue| queue.0.clone()).collect(),
            capacity: own.capacity.as_ref().map(|slots| slots.0 as u32),
        };
        let location = |key| tree.location_of(&["shared_resources", name, key]);
        if resource.capacity == Some(0) {
            report.error(location("capacity"), "a capacity must be at least 1", "");
        }
        let lists = [
            ("pool", "pools", &resource.pools, Some(&pools)),
            ("connection", "connections", &resource.connections, Some(&connections)),
            ("queue", "queues", &resource.queues, None),
        ];
        if lists.iter().all(|(_, _, members, _)| members.is_empty()) {
            let location = tree.location_of(&["shared_resources", name]);
            let hint = "list its `pools`, `connections` or `queues`";
            report.error(location, format!("nothing runs on {}", quoted(name)), hint);
        }
        for (kind, key, members, declared) in lists {
            for member in members {
                if let Some(declared) = declared.filter(|all| !all.contains(&member.as_str())) {
                    let otherwise = format!("declare it under `{key}`");
                    let hint = report.suggest(member, declared.iter().copied(), &otherwise);
                    report.error(
                        location(key),
                        format!("no {kind} named {}", quoted(member)),
                        hint,
                    );
                } else if let Some(other) = listed_in.insert((kind, member.clone()), name) {
                    let message =
                        format!("{kind} {} is already listed in {}", quoted(member), quoted(other));
                    report.error(location(key), message, "list it once");
                }
            }
        }
        resource
    });
    resources.collect()
}
