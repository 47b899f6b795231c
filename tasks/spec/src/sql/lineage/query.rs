//! Finds the tables of queries, and of the statements that change rows.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::clause::{self, Source};
use super::dialect::ScriptDialect;
use super::effect::{Effect, Lifetime};
use super::tree::{Cursor, Node, is_from, keyword_at, split_at_first, split_at_keyword};

/// Functions whose arguments name tables.
const OPAQUE_FUNCTIONS: [&str; 12] = [
    "cluster",
    "clusterallreplicas",
    "crosstab",
    "dblink",
    "dblink_exec",
    "identifier",
    "merge",
    "mysql",
    "openquery",
    "postgresql",
    "remote",
    "table_changes",
];

/// Reads one statement. Its methods return `None` for SQL that they do not understand.
pub(super) struct Reader {
    pub dialect: ScriptDialect,
    pub effects: Vec<Effect>,
    /// The common table expressions in scope.
    ctes: Vec<String>,
}

impl Reader {
    pub fn new(dialect: ScriptDialect) -> Self {
        Self { dialect, effects: Vec::new(), ctes: Vec::new() }
    }

    /// Reads a query or a change, with its `WITH` clause.
    pub fn query(&mut self, nodes: &[Node]) -> Option<()> {
        let outer_ctes = self.ctes.len();
        let nodes = self.with_clause(nodes)?;
        match nodes.first()?.keyword() {
            Keyword::INSERT | Keyword::REPLACE => self.insert(nodes),
            Keyword::UPDATE => self.update(&nodes[1..]),
            Keyword::DELETE => self.delete(&nodes[1..]),
            Keyword::MERGE => self.merge(&nodes[1..]),
            Keyword::FROM => self.source_first(&nodes[1..]),
            _ => self.set_operations(nodes),
        }?;
        self.ctes.truncate(outer_ctes);
        Some(())
    }

    /// Reads the common table expressions into scope, and returns what follows them.
    fn with_clause<'a>(&mut self, nodes: &'a [Node]) -> Option<&'a [Node]> {
        let mut cursor = Cursor(nodes);
        if !cursor.eat(&["WITH"]) {
            return Some(nodes);
        }
        let is_recursive = cursor.eat(&["RECURSIVE"]) || self.dialect == ScriptDialect::Sqlite;
        let mut ctes = Vec::new();
        loop {
            match common_table_expression(&mut cursor) {
                Some(cte) => ctes.push(cte),
                // ClickHouse also names values here.
                None if self.dialect == ScriptDialect::ClickHouse => {
                    let value;
                    (value, cursor.0) = split_at_first(cursor.0, |nodes, at| {
                        nodes[at].is_comma() || nodes[at].keyword() == Keyword::SELECT
                    });
                    self.expressions(value)?;
                }
                None => return None,
            }
            if !cursor.eat_if(Node::is_comma) {
                break;
            }
        }
        if is_recursive {
            self.ctes.extend(ctes.iter().map(|(name, _)| name.clone()));
        }
        for (name, body) in ctes {
            self.query(body)?;
            self.ctes.push(name);
        }
        Some(cursor.0)
    }

    fn set_operations(&mut self, mut nodes: &[Node]) -> Option<()> {
        loop {
            let (term, rest) = split_at_first(nodes, is_set_operator);
            match term {
                [Node::Group(inner), rest @ ..] => {
                    self.query(inner)?;
                    (rest.is_empty() || starts_last_clauses(rest, 0)).then_some(())?;
                    self.expressions(rest)?;
                }
                [first, rest @ ..] => match first.keyword() {
                    Keyword::SELECT => self.select(rest)?,
                    Keyword::VALUES if !rest.is_empty() => self.expressions(rest)?,
                    Keyword::TABLE => drop(self.source_and_rest(rest, true)?),
                    _ => return None,
                },
                [] => return None,
            }
            let [_, rest @ ..] = rest else { return Some(()) };
            let mut cursor = Cursor(rest);
            cursor.eat_any(&["ALL", "DISTINCT"]);
            cursor.eat(&["BY", "NAME"]);
            nodes = cursor.0;
        }
    }

    /// Reads what follows `SELECT`.
    fn select(&mut self, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(nodes);
        if cursor.eat(&["DISTINCT", "ON"]) {
            self.parentheses(cursor.group()?)?;
        }
        let modifiers = ["DISTINCT", "ALL", "STRAIGHT_JOIN", "SQL_NO_CACHE", "SQL_CALC_FOUND_ROWS"];
        while cursor.eat_any(&modifiers) {}
        if let [top, Node::Token(Token::Number(..)), rest @ ..] = cursor.0
            && top.is("TOP")
        {
            cursor.0 = rest;
        }
        let (list, rest) = split_at_first(cursor.0, is_from);
        // Without `FROM`, the list ends at the next clause.
        let (list, rest) = match rest {
            [] => split_at_first(list, |nodes, at| {
                nodes[at].keyword() != Keyword::INTO && starts_filter_or_later(nodes, at)
            }),
            _ => (list, rest),
        };
        let (list, into) = split_at_keyword(list, Keyword::INTO);
        self.expressions(list)?;
        let runs_script = list.windows(2).any(|pair| pair[0].is("USING") && pair[1].is_text());
        if !(runs_script || list.is_empty() && self.dialect == ScriptDialect::Postgres) {
            clause::check_select_list(list, self.dialect)?;
        }
        match rest {
            [from, rest @ ..] if from.keyword() == Keyword::FROM => {
                self.source_and_rest(rest, true).map(drop)
            }
            _ => self.filter_and_rest(rest),
        }?;
        // In MySQL, `INTO` names variables or a file.
        if let ([_, target @ ..], false) = (into, self.dialect == ScriptDialect::MySql) {
            let mut cursor = Cursor(target);
            let is_temporary = cursor.eat_any(&["TEMP", "TEMPORARY"]);
            cursor.eat(&["UNLOGGED"]);
            cursor.eat(&["TABLE"]);
            let name = cursor.name().filter(|_| cursor.0.is_empty())?;
            let lifetime = if is_temporary { Lifetime::Temporary } else { Lifetime::New };
            self.effects.push(Effect::Create(name, lifetime));
        }
        Some(())
    }

    /// Reads what follows `FROM`, to the end of the query.
    fn source_and_rest(&mut self, nodes: &[Node], is_read: bool) -> Option<Vec<Source>> {
        let (from, rest) = split_at_first(nodes, starts_filter_or_later);
        let sources = self.sources(from)?;
        if is_read {
            self.read(&sources);
        }
        self.filter_and_rest(rest)?;
        Some(sources)
    }

    fn filter_and_rest(&mut self, nodes: &[Node]) -> Option<()> {
        self.expressions(nodes)?;
        if keyword_at(nodes, 0) == Keyword::WHERE {
            let (condition, _) = split_at_first(&nodes[1..], starts_last_clauses);
            clause::check_condition(condition, self.dialect)?;
        }
        (!nodes.last().is_some_and(|last| last.is_comma() || last.is("BY"))).then_some(())
    }

    /// Returns the items of a `FROM` clause, and reads the subqueries in it.
    fn sources(&mut self, nodes: &[Node]) -> Option<Vec<Source>> {
        let mut sources = clause::sources(nodes, self.dialect)?;
        let mut has_rows = false;
        for (at, node) in nodes.iter().enumerate() {
            has_rows |= node.keyword() == Keyword::VALUES;
            let Node::Group(inner) = node else { continue };
            let is_item = at == 0
                || nodes[at - 1].is_comma() && !has_rows
                || matches!(nodes[at - 1].keyword(), Keyword::JOIN | Keyword::STRAIGHT_JOIN);
            if is_item && !is_query(inner) {
                sources.extend(self.sources(inner)?);
            } else {
                (at == 0 || !nodes[at - 1].is_any(&OPAQUE_FUNCTIONS)).then_some(())?;
                self.parentheses(inner)?;
            }
        }
        Some(sources)
    }

    fn read<'a>(&mut self, sources: impl IntoIterator<Item = &'a Source>) {
        for name in sources.into_iter().filter_map(|source| source.table.as_ref()) {
            let is_dual = self.dialect == ScriptDialect::MySql && name.eq_ignore_ascii_case("dual");
            if !is_dual && !self.ctes.iter().any(|cte| cte.eq_ignore_ascii_case(name)) {
                self.effects.push(Effect::Read(name.clone()));
            }
        }
    }

    /// Reads the subqueries of clauses that name no table themselves. Fails on a word that would,
    /// as when a `;` is missing.
    pub fn expressions(&mut self, nodes: &[Node]) -> Option<()> {
        use Keyword::{ALTER, CREATE, DROP, FROM, INTO, JOIN, SELECT, TABLE};
        for (at, node) in nodes.iter().enumerate() {
            match (node, node.keyword(), keyword_at(nodes, at + 1)) {
                (Node::Group(inner), ..) => {
                    (at == 0 || !nodes[at - 1].is("dblink_exec")).then_some(())?;
                    self.parentheses(inner)?;
                }
                (_, FROM, _) if is_from(nodes, at) => return None,
                (_, SELECT | JOIN | CREATE, _) | (_, DROP | ALTER, TABLE) => return None,
                (_, Keyword::INSERT, INTO | Keyword::OVERWRITE) => return None,
                (Node::Token(Token::SemiColon | Token::LBrace), ..) => return None,
                _ => {}
            }
        }
        Some(())
    }

    fn parentheses(&mut self, nodes: &[Node]) -> Option<()> {
        if is_query(nodes) {
            return self.query(nodes);
        }
        for node in nodes {
            match (node, node.keyword()) {
                (Node::Group(inner), _) => self.parentheses(inner)?,
                (_, Keyword::SELECT | Keyword::JOIN | Keyword::TABLE) => return None,
                _ => {}
            }
        }
        Some(())
    }

    /// Reads Hive's `FROM source INSERT … SELECT … INSERT … SELECT …`, after the first word.
    fn source_first(&mut self, nodes: &[Node]) -> Option<()> {
        let starts_insert = |nodes: &[Node], at: usize| {
            nodes[at].keyword() == Keyword::INSERT
                && matches!(keyword_at(nodes, at + 1), Keyword::INTO | Keyword::OVERWRITE)
        };
        let (from, mut rest) = split_at_first(nodes, |nodes, at| {
            starts_insert(nodes, at) || nodes[at].is("SELECT") || at > 0 && is_script(&nodes[at..])
        });
        self.source_and_rest(from, true)?;
        loop {
            let length = split_at_first(rest.get(1..)?, starts_insert).0.len() + 1;
            let branch;
            (branch, rest) = rest.split_at(length);
            match branch[0].keyword() {
                Keyword::INSERT => self.insert(branch)?,
                _ if is_script(branch) => self.expressions(branch)?,
                _ => self.set_operations(branch)?,
            }
            if rest.is_empty() {
                return Some(());
            }
        }
    }

    fn insert(&mut self, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(&nodes[1..]);
        if cursor.eat(&["OR"]) {
            cursor.eat_if(|_| true);
        }
        while cursor.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE"]) {}
        let mut replaces_all = cursor.eat(&["OVERWRITE"]);
        if cursor.eat(&["LOCAL", "DIRECTORY"]) || replaces_all && cursor.eat(&["DIRECTORY"]) {
            let (_, rows) = split_at_first(cursor.0, |nodes, at| {
                starts_query(&nodes[at..]) || is_script(&nodes[at..])
            });
            return if is_script(rows) { self.expressions(rows) } else { self.query(rows) };
        }
        cursor.eat(&["INTO"]);
        cursor.eat(&["TABLE"]);
        let name = cursor.name()?;
        if cursor.eat(&["AS"]) && !starts_query(cursor.0) {
            cursor.name()?;
        }
        loop {
            if cursor.eat(&["PARTITION"]) {
                replaces_all = false;
                self.parentheses(cursor.group()?)?;
            } else if !(cursor.eat(&["IF", "NOT", "EXISTS"])
                || cursor.eat(&["BY", "NAME"])
                || cursor.eat(&["OVERRIDING", "SYSTEM", "VALUE"])
                || cursor.eat(&["OVERRIDING", "USER", "VALUE"])
                || !starts_query(cursor.0) && cursor.group().is_some())
            {
                break;
            }
        }
        if cursor.eat(&["REPLACE", "WHERE"]) {
            let condition;
            (condition, cursor.0) = split_at_keyword(cursor.0, Keyword::SELECT);
            self.expressions(condition)?;
        }
        let has_literal_rows = cursor.0.len() > 1
            && (cursor.0[0].is_any(&["VALUE", "SET", "DEFAULT", "FORMAT"]) || is_script(cursor.0));
        (has_literal_rows || starts_query(cursor.0)).then_some(())?;
        self.effects.push(if replaces_all { Effect::Overwrite(name) } else { Effect::Write(name) });
        match cursor.0[0].keyword() {
            _ if has_literal_rows => self.expressions(cursor.0),
            Keyword::FROM => self.source_first(&cursor.0[1..]),
            _ => {
                let outer_ctes = self.ctes.len();
                let rows = self.with_clause(cursor.0)?;
                self.set_operations(rows).map(|()| self.ctes.truncate(outer_ctes))
            }
        }
    }

    fn update(&mut self, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(nodes);
        if cursor.eat(&["OR"]) {
            cursor.eat_if(|_| true);
        }
        while cursor.eat_any(&["LOW_PRIORITY", "IGNORE"]) {}
        let (targets, rest) = split_at_keyword(cursor.0, Keyword::SET);
        let (assignments, rest) = split_at_first(rest.get(1..)?, |nodes, at| {
            is_from(nodes, at) || nodes[at].keyword() == Keyword::WHERE
        });
        let targets = self.sources(targets)?;
        assignments.iter().find(|node| matches!(node, Node::Token(Token::Eq)))?;
        self.expressions(assignments)?;
        let others = match keyword_at(rest, 0) {
            Keyword::FROM => self.source_and_rest(&rest[1..], false)?,
            _ => self.filter_and_rest(rest).map(|()| Vec::new())?,
        };
        // SQL Server names the target by its alias in `FROM`.
        if let [Source { table: Some(name), alias: None }] = &targets[..]
            && others
                .iter()
                .flat_map(|other| &other.alias)
                .any(|alias| alias.eq_ignore_ascii_case(name))
        {
            return self.change(&others, std::slice::from_ref(name), Effect::Write);
        }
        self.read(&others);
        if let [target] = &targets[..] {
            self.effects.push(Effect::Write(target.table.clone()?));
            return Some(());
        }
        // In a join, only a column's qualifier tells which table is changed.
        let (assignments, _) = split_at_first(assignments, starts_last_clauses);
        let qualifiers = assignments
            .split(Node::is_comma)
            .map(|assignment| Some(Cursor(assignment).name()?.rsplit_once('.')?.0.to_owned()));
        self.change(&targets, &qualifiers.collect::<Option<Vec<_>>>()?, Effect::Write)
    }

    fn delete(&mut self, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(nodes);
        while cursor.eat_any(&["LOW_PRIORITY", "QUICK", "IGNORE"]) {}
        let mut targets = if cursor.eat(&["FROM"]) {
            Vec::new()
        } else {
            cursor.names().filter(|_| cursor.eat(&["FROM"]))?
        };
        cursor.eat(&["TABLE"]);
        let (own, using) = split_at_keyword(cursor.0, Keyword::USING);
        let is_joined = own.iter().any(|node| node.keyword() == Keyword::JOIN);
        let sources = match using {
            [_, others @ ..] if !is_joined && self.dialect == ScriptDialect::MySql => {
                targets = Cursor(own).names()?;
                self.source_and_rest(others, false)?
            }
            [_, others @ ..] if !is_joined => {
                self.source_and_rest(others, true)?;
                self.sources(own)?
            }
            _ => self.source_and_rest(cursor.0, false)?,
        };
        if targets.is_empty() {
            let [only] = &sources[..] else { return None };
            targets.extend(only.table.clone());
        }
        if nodes.iter().any(|node| node.keyword() == Keyword::RETURNING) {
            self.change(&sources, &targets, Effect::Read)?;
        }
        self.change(&sources, &targets, Effect::Delete)
    }

    /// Changes the sources that `targets` name, and reads the others.
    fn change(
        &mut self,
        sources: &[Source],
        targets: &[String],
        effect: fn(String) -> Effect,
    ) -> Option<()> {
        let names = |source: &Source, target: &str| {
            let last_part = source.table.as_deref().and_then(|table| table.rsplit('.').next());
            let names = [source.alias.as_deref().or(last_part), source.table.as_deref()];
            names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(target))
        };
        for target in targets {
            let source = sources.iter().find(|source| names(source, target))?;
            self.effects.push(effect(source.table.clone()?));
        }
        self.read(sources.iter().filter(|source| !targets.iter().any(|name| names(source, name))));
        Some(())
    }

    fn merge(&mut self, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(nodes);
        cursor.eat(&["WITH", "SCHEMA", "EVOLUTION"]);
        cursor.eat(&["INTO"]);
        let (target, rest) = split_at_keyword(cursor.0, Keyword::USING);
        let (joined, actions) = split_at_first(rest.get(1..)?, |nodes, at| {
            nodes[at].keyword() == Keyword::WHEN
                && nodes[at + 1..].iter().take(2).any(|node| node.is("MATCHED"))
        });
        let on = joined.iter().rposition(|node| node.keyword() == Keyword::ON)?;
        let [target] = &self.sources(target)?[..] else { return None };
        self.effects.push(Effect::Write(target.table.clone()?));
        let sources = self.sources(&joined[..on])?;
        self.read(&sources);
        self.expressions(&joined[on..])?;
        self.expressions(actions)
    }
}

/// Consumes `name [(columns)] [AS] (query)`, or nothing.
fn common_table_expression<'a>(cursor: &mut Cursor<'a>) -> Option<(String, &'a [Node])> {
    let mut next = *cursor;
    let name = next.name()?;
    if !starts_query(next.0) {
        next.group();
    }
    next.eat(&["AS"]);
    next.eat(&["NOT"]);
    next.eat(&["MATERIALIZED"]);
    let body = next.group()?;
    *cursor = next;
    Some((name, body))
}

/// Whether a query starts at the first node.
pub(super) fn starts_query(nodes: &[Node]) -> bool {
    match nodes {
        [Node::Group(inner), ..] => is_query(inner),
        [first, rest @ ..] => match first.keyword() {
            Keyword::SELECT | Keyword::FROM | Keyword::VALUES => true,
            Keyword::TABLE => rest.first().is_some_and(|next| !next.is_group()),
            // Table options are written `WITH (…)` or `WITH SERDEPROPERTIES (…)`.
            Keyword::WITH => {
                rest.iter().take(5).enumerate().any(|(at, node)| at > 0 && is_cte_body(node))
                    && !rest[0].is_group()
                    && !rest[0].is("SERDEPROPERTIES")
            }
            _ => false,
        },
        [] => false,
    }
}

fn is_cte_body(node: &Node) -> bool {
    node.keyword() == Keyword::AS || matches!(node, Node::Group(inner) if is_query(inner))
}

/// Whether the contents of parentheses are a query, and not a join or an expression that starts
/// with one.
fn is_query(nodes: &[Node]) -> bool {
    match nodes {
        [Node::Group(inner), rest @ ..] => {
            (rest.is_empty() || is_set_operator(rest, 0) || starts_last_clauses(rest, 0))
                && is_query(inner)
        }
        // `trim(FROM x)` is not one.
        [first, rest @ ..] if first.keyword() == Keyword::FROM => {
            (0..rest.len()).any(|at| rest[at].is("SELECT") || is_script(&rest[at..]))
        }
        _ => keyword_at(nodes, 0) == Keyword::WITH || starts_query(nodes),
    }
}

/// Whether this is Hive's `MAP columns USING 'script'`, or its `REDUCE`.
fn is_script(nodes: &[Node]) -> bool {
    nodes.first().is_some_and(|first| first.is_any(&["MAP", "REDUCE"]))
        && nodes.windows(2).any(|pair| pair[0].is("USING") && pair[1].is_text())
}

fn is_set_operator(nodes: &[Node], at: usize) -> bool {
    use Keyword::{ALL, BY, DISTINCT, EXCEPT, INTERSECT, MINUS, UNION};
    match nodes[at].keyword() {
        UNION | INTERSECT => true,
        // `* EXCEPT (column)` and a column named `minus` are not.
        EXCEPT | MINUS => {
            matches!(keyword_at(nodes, at + 1), ALL | DISTINCT | BY)
                || keyword_at(nodes, at + 1) != Keyword::FROM && starts_query(&nodes[at + 1..])
        }
        _ => false,
    }
}

fn starts_filter_or_later(nodes: &[Node], at: usize) -> bool {
    matches!(nodes[at].keyword(), Keyword::WHERE | Keyword::PREWHERE)
        || starts_last_clauses(nodes, at)
}

/// Whether one of the clauses that can follow `WHERE` starts here. Many of their words are also
/// common names.
fn starts_last_clauses(nodes: &[Node], at: usize) -> bool {
    use Keyword::*;
    let (keyword, next) = (nodes[at].keyword(), keyword_at(nodes, at + 1));
    if keyword == NoKeyword || at + 1 == nodes.len() {
        return false;
    }
    let follows_operand = at == 0
        || !matches!(nodes[at - 1].keyword(), AND | AS | JOIN | ON | OR)
            && !nodes[at - 1].is_comma();
    match keyword {
        GROUP | ORDER | SORT | CLUSTER | DISTRIBUTE | CONNECT => next == BY,
        HAVING | INTO => true,
        LIMIT | QUALIFY | RETURNING => follows_operand,
        OFFSET => matches!(nodes[at + 1], Node::Token(Token::Number(..))),
        WINDOW => keyword_at(nodes, at + 2) == AS,
        FETCH => matches!(next, FIRST | NEXT),
        FOR => matches!(next, UPDATE | SHARE | NO | KEY),
        LOCK => next == IN,
        ON => {
            next == DUPLICATE && keyword_at(nodes, at + 2) == KEY
                || next == CONFLICT && nodes[at..].iter().any(|node| node.keyword() == DO)
        }
        WITH => matches!(next, DATA | NO | CHECK | LOCAL | CASCADED),
        SETTINGS => follows_operand && matches!(nodes.get(at + 2), Some(Node::Token(Token::Eq))),
        FORMAT => at > 0 && follows_operand && at + 2 == nodes.len() && !nodes[at + 1].is_group(),
        _ => false,
    }
}
