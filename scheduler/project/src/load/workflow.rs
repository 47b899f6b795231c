//! Reads one workflow file, and expands its `for_each` tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::workflow::{CatchUp, Workflow};
use landfall_spec::list_expression;

use super::fan_out::{self, ForEach};
use super::files::{self, FileSource};
use super::shared::SharedConfig;
use super::subscriptions::{self, SubscriptionDraft};
use super::task::{TaskDraft, task_keys};
use super::timetable::read_timetable;
use crate::report::{FileId, Location, Reporter};
use crate::spec::values::{Name, parse_name};
use crate::spec::workflow::WorkflowFile;
use crate::yaml::{Entry, Node, Scope, Value, Vars, decode, keys_of, parse, recover_key};

pub(super) const MAX_TASKS: usize = 250_000;

/// A possibly incomplete workflow, whose tasks are not yet linked.
pub(super) struct WorkflowDraft {
    pub file: FileId,
    /// Its `tasks` stay empty until the project is assembled.
    pub workflow: Workflow,
    pub description: Option<String>,
    pub subscription: Option<SubscriptionDraft>,
    pub tasks: Vec<TaskDraft>,
    /// The tasks that each name stands for: one, or all of a `for_each`.
    pub names: BTreeMap<String, Range<usize>>,
    /// The pools that its tasks bring, with their slots.
    pub pools: Vec<(String, u32)>,
    /// The other files that its tasks name.
    pub named_files: BTreeSet<String>,
    /// False if an error hid some tasks, so that an unknown name may be one of them.
    pub is_complete: bool,
    /// Whether an error may have hidden the workflow's real name.
    pub is_name_guessed: bool,
    pub name_location: Location,
    pub schedule_location: Location,
    pub renamed_location: Location,
}

impl WorkflowDraft {
    /// Reads a workflow file. `remaining_tasks` is how many more tasks the project may have.
    pub fn read(
        file: FileId,
        files: &dyn FileSource,
        shared: &SharedConfig,
        remaining_tasks: &mut usize,
        report: &Reporter,
    ) -> Self {
        report.set_current_file(file);
        let mut draft = Self::empty(file, shared, report);
        let Some(bytes) = files::definition(files, file, report) else { return draft };
        let root = parse(&bytes, file, report);
        if root.as_ref().is_some_and(Node::is_null) {
            let hint = "write a workflow in it, or remove it";
            report.error(file.whole(), "the workflow file is empty", hint);
            return draft;
        }
        let keys = keys_of::<WorkflowFile>();
        let Some(root) = root.and_then(|root| root.with_keys(keys, "a workflow", report)) else {
            if let Some(name) = recover_key(&bytes, "name").filter(|name| parse_name(name).is_ok())
            {
                (draft.workflow.name, draft.is_name_guessed) = (name, false);
            }
            return draft;
        };
        let vars = Vars::of(Some(&root), report);
        let scope = Scope::new(&vars, &shared.vars, report);
        let head = root.only(|key| !matches!(key, "vars" | "defaults" | "tasks"));
        draft.read_head(&scope.fill(&head), shared, report);
        draft.read_tasks(&root, scope, shared, *remaining_tasks, report);
        if !report.is_broken(file) {
            *remaining_tasks -= draft.tasks.len();
        }
        draft
    }

    fn empty(file: FileId, shared: &SharedConfig, report: &Reporter) -> Self {
        let stem = Path::new(report.path(file)).file_stem().unwrap_or_default();
        Self {
            file,
            workflow: Workflow {
                name: stem.to_string_lossy().into_owned(),
                owner: None,
                timetable: Timetable::unscheduled(shared.timezone.clone()),
                on: None,
                max_active_runs: None,
                catch_up: CatchUp::default(),
                renamed_from: Vec::new(),
                tasks: Vec::new(),
                observed: None,
            },
            description: None,
            subscription: None,
            tasks: Vec::new(),
            names: BTreeMap::new(),
            pools: Vec::new(),
            named_files: BTreeSet::new(),
            is_complete: false,
            is_name_guessed: true,
            name_location: file.whole(),
            schedule_location: file.whole(),
            renamed_location: file.whole(),
        }
    }

    /// The location of a key under `on`, or else of `on`.
    pub fn subscription_location(&self, key: &str) -> Location {
        self.subscription.as_ref().map_or(self.file.whole(), |own| own.node.location_of(&[key]))
    }

    fn read_head(&mut self, head: &Node, shared: &SharedConfig, report: &Reporter) {
        let keys: WorkflowFile = decode(head, "workflow", report).unwrap_or_default();
        let workflow = &mut self.workflow;
        self.name_location = head.location_of(&["name"]);
        self.schedule_location = head.location_of(&["schedule"]);
        self.renamed_location = head.location_of(&["renamed_from"]);
        workflow.timetable = read_timetable(&keys, head, shared, report);
        (workflow.on, self.subscription) = subscriptions::read(head, shared, report).unzip();
        self.is_name_guessed = keys.name.is_none();
        match keys.name {
            Some(Name(name)) => workflow.name = name,
            None if head.get("name").is_none() && parse_name(&workflow.name).is_err() => {
                report.error(head.location, "the file's name cannot name a workflow", "add `name`");
            }
            None => {}
        }
        workflow.owner = keys.owner.map(|owner| owner.0);
        workflow.max_active_runs = keys.max_active_runs.map(|runs| runs.0 as u32);
        workflow.catch_up = keys.catch_up.unwrap_or_default();
        workflow.renamed_from = keys.renamed_from.into_iter().map(|name| name.0).collect();
        self.description = keys.description;
    }

    fn read_tasks(
        &mut self,
        root: &Node,
        scope: Scope,
        shared: &SharedConfig,
        remaining_tasks: usize,
        report: &Reporter,
    ) {
        let defaults = shared.defaults.overridden_by(Some(root), report);
        let entries = root.get("tasks").map_or(&[][..], Node::entries);
        let known = task_keys();
        self.is_complete = !entries.is_empty();
        for entry in entries {
            if let Err(bad) = parse_name(&entry.key) {
                report.error(entry.location, bad.message, bad.hint);
            }
            let Some(own) = entry.value.with_keys(&known, "a task", report) else {
                self.name(&entry.key, 0..0, entry.location, report);
                continue;
            };
            let list = own.get("for_each").map(|list| scope.fill(list));
            let expression = list.as_ref().and_then(Node::text).and_then(list_expression);
            let items = list.as_ref().filter(|_| expression.is_none());
            let items = items.map(|list| self.items(list, report));
            if self.tasks.len() + items.map_or(1, <[_]>::len) > remaining_tasks {
                report.error(entry.location, "the project has more than 250,000 tasks", "");
                self.is_complete = false;
                return;
            }
            let template = own.only(|key| key != "for_each" || expression.is_some());
            let mut first = self.tasks.len();
            for item in items.map_or(vec![None], |items| items.iter().map(Some).collect()) {
                let keys =
                    defaults.apply(&template, item.map_or(scope, |node| scope.with_item(node)));
                if scope.is_too_large() {
                    self.is_complete = false;
                    return;
                }
                let mut task = TaskDraft::read(entry, &keys, shared, report);
                self.name_task(&mut task, entry, item, &keys, report);
                let listing = fan_out::split_tables(&mut task);
                let (listing, tables) = listing.unzip();
                if let Some(listing) = listing {
                    self.add_listing(listing, list.is_some(), &keys, report);
                    first = self.tasks.len();
                }
                let for_each = match tables.as_deref().or(expression) {
                    Some(expression) => ForEach::AtRunTime { expression, position: first },
                    None if item.is_some() => ForEach::Fixed { first },
                    None => ForEach::Absent,
                };
                fan_out::apply(&mut task, for_each, &keys, report);
                self.tasks.push(task);
            }
            self.name(&entry.key, first..self.tasks.len(), entry.location, report);
        }
        if entries.is_empty() || (self.tasks.is_empty() && !report.is_broken(self.file)) {
            let message = match root.get("tasks").filter(|tasks| !tasks.is_map()) {
                Some(tasks) => format!("invalid `tasks`: expected a map, found {}", tasks.kind()),
                None => "the workflow has no tasks".to_owned(),
            };
            let hint = "under `tasks:`, write each task's name as a key, with its keys below it";
            report.error(root.location_of(&["tasks"]), message, hint);
        }
    }

    /// Adds the task that lists the `tables` of a `sync` task.
    fn add_listing(&mut self, listing: TaskDraft, has_list: bool, keys: &Node, report: &Reporter) {
        if has_list {
            let location = keys.location_of(&["sync", "from", "tables"]);
            let hint =
                "`tables` already makes an instance for each table; write a task for each schema";
            report.error(location, "`tables` does not go with `for_each`", hint);
        }
        let position = self.tasks.len();
        self.name(&listing.task.name, position..position + 1, listing.location, report);
        self.tasks.push(listing);
    }

    fn items<'a>(&mut self, list: &'a Node, report: &Reporter) -> &'a [Node] {
        match &list.value {
            Value::List(items) => return items,
            Value::Invalid => {}
            _ => {
                let message = format!("invalid `for_each`: expected a list, found {}", list.kind());
                let hint = "write `[a, b]`, `${{ vars.NAME }}` or, in quotes, \
                            `\"{{ outputs.TASK.NAME }}\"`";
                report.error(list.location, message, hint);
            }
        }
        self.is_complete = false;
        &[]
    }

    /// Names the task that will be added next. `task` holds its `name` key, if that is valid.
    fn name_task(
        &mut self,
        task: &mut TaskDraft,
        entry: &Entry,
        item: Option<&Node>,
        keys: &Node,
        report: &Reporter,
    ) {
        let Some(item) = item else {
            if let Some(Entry { location, .. }) = keys.entry("name") {
                let hint = "a task's key is its name; to describe it, use `description`";
                report.error(
                    *location,
                    "`name` is only for a task with `for_each` and a list in the file",
                    hint,
                );
            }
            task.task.name = entry.key.to_string();
            return;
        };
        if keys.get("name").is_none() {
            let label = item.get("name").unwrap_or(item).text();
            match label.map(|label| parse_name(&format!("{}_{label}", entry.key))) {
                Some(Ok(name)) => task.task.name = name,
                _ if matches!(item.value, Value::Invalid) => {}
                _ => report.error(
                    item.location,
                    format!("this item cannot name a task of `{}`", entry.key),
                    "beside `for_each`, add a `name` such as `copy_${{ item.table }}`",
                ),
            }
        }
        let position = self.tasks.len();
        match task.task.name.as_str() {
            "" => self.is_complete = false,
            name => self.name(name, position..position + 1, item.location, report),
        }
    }

    pub fn name(&mut self, name: &str, tasks: Range<usize>, location: Location, report: &Reporter) {
        if self.names.insert(name.to_owned(), tasks).is_some() {
            let hint = "each item of a `for_each` must give a name that no other task or key has";
            report.error(location, format!("more than one task is named `{name}`"), hint);
        }
    }
}
