//! Follows a script's statements in order, to tell its own tables from those that outlive it.

use std::collections::{BTreeMap, BTreeSet};

use landfall_model::table::Lineage;
use sqlparser::tokenizer::Token;

use super::dialect::ScriptDialect;
use super::effect::{Effect, Lifetime};
use super::found::FoundTables;
use super::variables::Variables;
use super::{statement, tree};
use crate::sql::statement::StatementKind;

pub(crate) struct Session {
    dialect: ScriptDialect,
    variables: Variables,
    /// Set by `USE`.
    schema: Option<String>,
    /// Each with the tables that reading it would add.
    temporary: BTreeMap<String, Vec<String>>,
    /// Tables that hold no rows from before the script, so that reading them needs no other task.
    fresh: BTreeSet<String>,
    reads: BTreeSet<String>,
    writes: BTreeSet<String>,
    pub found: FoundTables,
}

/// What was found in one statement.
pub(crate) struct Analysis {
    pub tokens: Vec<Token>,
    pub effects: Vec<Effect>,
    pub is_understood: bool,
}

impl Session {
    pub fn new(dialect: ScriptDialect) -> Self {
        let (variables, schema, temporary, fresh, reads, writes, found) = Default::default();
        Self { dialect, variables, schema, temporary, fresh, reads, writes, found }
    }

    pub fn run(&mut self, sql: &str, kind: StatementKind, line: usize) -> Analysis {
        // In PostgreSQL, `${` may be the end of a dollar quote.
        let sql = match self.dialect {
            ScriptDialect::Postgres if sql.contains("$$") => sql.into(),
            _ => self.variables.fill(sql),
        };
        let (tokens, is_whole) = tree::tokenize(&sql, self.dialect);
        let is_setting = self.dialect.has_variables()
            && matches!(tokens.first(), Some(Token::Word(word)) if word.value.eq_ignore_ascii_case("SET"));
        if is_setting {
            self.variables.define(&sql);
        }
        let (effects, mut is_understood) = statement::effects(&tokens, is_whole, self.dialect);
        // The statements that follow may be the rest of a routine's body.
        is_understood &= kind != StatementKind::Compound;
        // An apostrophe in a value, as in a job's name, hides the statements up to the next one.
        is_understood &= !(is_setting && sql.matches(';').chain(sql.matches(r"\073")).count() > 1);
        if !is_understood {
            self.found.set_unknown(format!("the statement on line {line} is not understood"));
        }
        self.apply(&effects);
        Analysis { tokens, effects, is_understood }
    }

    fn apply(&mut self, effects: &[Effect]) {
        let mut reads = Vec::new();
        for effect in effects {
            let Effect::Read(name) = effect else { continue };
            match self.temporary.get(&self.temporary_name(name)) {
                Some(sources) => reads.extend(sources.iter().cloned()),
                None => reads.extend(self.lasting(name).filter(|name| !self.fresh.contains(name))),
            }
        }
        for effect in effects {
            match effect {
                Effect::Read(_) | Effect::Delete(_) | Effect::Alter(_) => {}
                Effect::Create(name, lifetime @ (Lifetime::Temporary | Lifetime::Cached)) => {
                    let is_cached = *lifetime == Lifetime::Cached;
                    let deferred = if is_cached { std::mem::take(&mut reads) } else { Vec::new() };
                    self.temporary.insert(self.temporary_name(name), deferred);
                }
                Effect::Write(name) => self.writes.extend(self.lasting(name)),
                Effect::Create(name, Lifetime::NewOrKept) => self.writes.extend(self.lasting(name)),
                Effect::Overwrite(name) | Effect::Create(name, _) => {
                    self.writes.extend(self.lasting(name));
                    self.fresh.extend(self.lasting(name));
                }
                Effect::Drop(name) => match self.lasting(name) {
                    Some(name) => {
                        self.writes.remove(&name);
                        self.fresh.insert(name);
                    }
                    None => drop(self.temporary.remove(&self.temporary_name(name))),
                },
                Effect::Rename { from, to } => self.rename(from, to),
                Effect::Use(schema) => self.schema = schema.as_deref().map(str::to_lowercase),
            }
        }
        self.reads.extend(reads);
    }

    fn rename(&mut self, from: &str, to: &str) {
        if let Some(sources) = self.temporary.remove(&self.temporary_name(from)) {
            self.temporary.insert(self.temporary_name(to), sources);
        } else if let (Some(from), Some(to)) = (self.lasting(from), self.lasting(to)) {
            for tables in [&mut self.writes, &mut self.fresh] {
                if tables.remove(&from) {
                    tables.insert(to.clone());
                } else {
                    tables.remove(&to);
                }
            }
        }
    }

    /// Returns the qualified name of a table that outlives the session, or `None` for another.
    fn lasting(&self, name: &str) -> Option<String> {
        let is_temporary = self.in_temporary_schema(name).is_some()
            || self.temporary.contains_key(&self.temporary_name(name));
        (!is_temporary).then(|| self.qualified(name))
    }

    /// Returns the name that a temporary table would be kept under.
    fn temporary_name(&self, name: &str) -> String {
        match self.dialect {
            // Their temporary tables belong to an ordinary schema.
            ScriptDialect::Hive | ScriptDialect::MySql => self.qualified(name),
            _ => self.in_temporary_schema(name).unwrap_or(name).to_lowercase(),
        }
    }

    /// Returns the rest of a name that starts with the schema of temporary tables.
    fn in_temporary_schema<'a>(&self, name: &'a str) -> Option<&'a str> {
        let temporary_schema = match self.dialect {
            ScriptDialect::Spark => "global_temp",
            ScriptDialect::Postgres => "pg_temp",
            ScriptDialect::Sqlite => "temp",
            _ => return None,
        };
        let (schema, table) = name.split_once('.')?;
        schema.eq_ignore_ascii_case(temporary_schema).then_some(table)
    }

    fn qualified(&self, name: &str) -> String {
        match &self.schema {
            Some(schema) if !name.contains('.') => format!("{schema}.{}", name.to_lowercase()),
            _ => name.to_lowercase(),
        }
    }

    pub fn finish(self, connection: Option<&str>) -> FoundTables {
        let mut found = self.found;
        let [reads, writes] = [self.reads, self.writes].map(|names| {
            let tables = names.iter().filter_map(|name| found.table(name, connection));
            tables.collect::<Vec<_>>()
        });
        found.lineage =
            Lineage { is_unknown: found.lineage.is_unknown, ..Lineage::new(reads, writes) };
        found
    }
}
