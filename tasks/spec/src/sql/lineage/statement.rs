//! Tells the kinds of statement apart, and reads those that define, load or move tables.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::dialect::ScriptDialect;
use super::effect::{Effect, Lifetime};
use super::query::{Reader, starts_query};
use super::tree::{Cursor, Node, group, split_at_first, split_at_keyword};

/// The first words of statements that move no rows between tables.
const WITHOUT_TABLES: &str = "ADD ANALYZE ATTACH CHECKPOINT CLEAR CLUSTER COMMENT COMMIT COMPUTE \
    DEALLOCATE DESC DESCRIBE DETACH DFS DISCARD END FLUSH GRANT INVALIDATE LIST LOCK MSCK NOTIFY \
    OPTIMIZE PRAGMA REINDEX RELEASE RELOAD REPAIR RESET REVOKE ROLLBACK SAVEPOINT SHOW START \
    UNCACHE UNLOCK VACUUM";
/// What can be created, altered or dropped without reading or writing a table.
const OTHER_OBJECTS: &str = "AGGREGATE CATALOG DATABASE DEFAULT DOMAIN EVENT EXTENSION FUNCTION \
    INDEX MACRO NAMESPACE POLICY PROCEDURE ROLE SCHEMA SEQUENCE SERVER SESSION STATISTICS TRIGGER \
    TYPE USER";

/// Returns a statement's effects, and whether they are all of them.
pub(super) fn effects(
    tokens: &[Token],
    is_whole: bool,
    dialect: ScriptDialect,
) -> (Vec<Effect>, bool) {
    let verb = match tokens.first() {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
        Some(Token::LParen) => "SELECT".to_owned(),
        _ => return (Vec::new(), tokens.is_empty() && is_whole),
    };
    let mut reader = Reader::new(dialect);
    let is_understood = match group(tokens).filter(|_| is_whole) {
        Some(nodes) => reader.statement(&verb, &nodes).is_some(),
        // Paths and the values of settings need not be SQL.
        None => matches!(&*verb, "ADD" | "DFS") || verb == "SET" && dialect.has_variables(),
    };
    (reader.effects, is_understood)
}

impl Reader {
    fn statement(&mut self, verb: &str, nodes: &[Node]) -> Option<()> {
        let mut cursor = Cursor(nodes.get(1..)?);
        match verb {
            "DELETE" if cursor.eat_any(&["JAR", "JARS", "FILE", "FILES", "ARCHIVE"]) => Some(()),
            "REPLACE" if cursor.eat(&["TABLE"]) => self.create_table(cursor, Lifetime::Replaced),
            "SELECT" | "INSERT" | "WITH" | "FROM" | "UPDATE" | "DELETE" | "MERGE" | "REPLACE"
            | "VALUES" | "TABLE" => self.query(nodes),
            "CREATE" => self.create(cursor),
            "ALTER" => self.alter(cursor),
            "DROP" if object(&mut cursor)?.is_none() => Some(()),
            "DROP" => {
                cursor.eat(&["IF", "EXISTS"]);
                self.effects.extend(cursor.names()?.into_iter().map(Effect::Drop));
                self.expressions(cursor.0)
            }
            "TRUNCATE" => {
                while cursor.eat_any(&["TABLE", "ONLY"]) || cursor.eat(&["IF", "EXISTS"]) {}
                self.effects.extend(cursor.names()?.into_iter().map(Effect::Delete));
                self.expressions(cursor.0)
            }
            "RENAME" if cursor.eat(&["TABLE"]) => loop {
                let from = cursor.name().filter(|_| cursor.eat(&["TO"]))?;
                self.effects.push(Effect::Rename { from, to: cursor.name()? });
                if !cursor.eat_if(Node::is_comma) {
                    return self.expressions(cursor.0);
                }
            },
            "USE" => {
                let is_catalog = cursor.0.len() > 1 && cursor.eat(&["CATALOG"]);
                if cursor.0.len() == 2 {
                    cursor.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]);
                }
                let name = cursor.name().filter(|_| cursor.0.is_empty())?;
                self.effects.push(Effect::Use((!is_catalog).then_some(name)));
                Some(())
            }
            "SET" => self.set(cursor),
            "LOAD" if cursor.eat(&["DATA"]) => {
                let mut target = Cursor(split_at_keyword(cursor.0, Keyword::INTO).1);
                target.eat(&["INTO", "TABLE"]).then_some(())?;
                self.effects.push(Effect::Write(target.name()?));
                self.expressions(target.0)
            }
            "COPY" => self.copy(cursor),
            "IMPORT" | "EXPORT" => {
                cursor.eat(&["EXTERNAL"]);
                cursor.eat(&["TABLE"]).then_some(())?;
                let effect = if verb == "IMPORT" { Effect::Write } else { Effect::Read };
                self.effects.push(effect(cursor.name()?));
                Some(())
            }
            "CACHE" => {
                cursor.eat(&["LAZY"]);
                cursor.eat(&["TABLE"]).then_some(())?;
                let name = cursor.name()?;
                let (_, query) = split_at_first(cursor.0, |nodes, at| starts_query(&nodes[at..]));
                if !query.is_empty() {
                    self.effects.push(Effect::Create(name, Lifetime::Cached));
                    self.query(query)?;
                }
                Some(())
            }
            // Only the view's definition says what it reads.
            "REFRESH" if cursor.eat(&["MATERIALIZED", "VIEW"]) => {
                cursor.eat(&["CONCURRENTLY"]);
                self.effects.push(Effect::Write(cursor.name()?));
                None
            }
            "REFRESH" => Some(()),
            // `EXPLAIN ANALYZE` runs its statement, with the options in parentheses or not.
            "EXPLAIN" => {
                let options = cursor.group().unwrap_or(cursor.0);
                (!options.iter().any(|node| node.is("ANALYZE"))).then_some(())
            }
            "BEGIN" => {
                let modes = ["WORK", "TRANSACTION", "ISOLATION", "READ", "IMMEDIATE", "EXCLUSIVE"];
                (cursor.0.is_empty() || cursor.eat_any(&modes) || cursor.eat(&["DEFERRED"]))
                    .then_some(())
            }
            _ => WITHOUT_TABLES.split_whitespace().any(|word| word == verb).then_some(()),
        }
    }

    fn set(&mut self, mut cursor: Cursor<'_>) -> Option<()> {
        cursor.eat_any(&["LOCAL", "SESSION"]);
        if cursor.eat(&["search_path"]) {
            let schema = match cursor.0 {
                [_, Node::Token(Token::SingleQuotedString(name))] => Some(name.clone()),
                [_, name] if !name.is("DEFAULT") => name.word().map(|word| word.value.clone()),
                _ => None,
            };
            self.effects.push(Effect::Use(schema.filter(|name| !name.contains(','))));
            return Some(());
        }
        // Hive's values are text, which is read where it is used.
        if self.dialect.has_variables() && !cursor.eat_any(&["VAR", "VARIABLE"]) {
            return Some(());
        }
        self.expressions(cursor.0)
    }

    fn copy(&mut self, mut cursor: Cursor<'_>) -> Option<()> {
        if let Some(query) = cursor.group() {
            return self.query(query);
        }
        let is_into = cursor.eat(&["INTO"]);
        let name = cursor.name()?;
        cursor.group();
        if cursor.eat(&["FROM"]) && (!is_into || cursor.0.first()?.is_text()) {
            self.effects.push(Effect::Write(name));
        } else {
            cursor.eat(&["TO"]).then(|| self.effects.push(Effect::Read(name)))?;
        }
        Some(())
    }

    fn create(&mut self, mut cursor: Cursor<'_>) -> Option<()> {
        let start = cursor.0;
        let Some(object) = object(&mut cursor)? else { return Some(()) };
        let has = |words: &[&str]| {
            start[..start.len() - cursor.0.len()].iter().any(|node| node.is_any(words))
        };
        let lifetime = if has(&["TEMP", "TEMPORARY", "VOLATILE"]) {
            Lifetime::Temporary
        } else if has(&["REPLACE"]) {
            Lifetime::Replaced
        } else {
            Lifetime::New
        };
        let has_query = (0..cursor.0.len()).any(|at| starts_query(&cursor.0[at..]));
        (object == Keyword::TABLE || has_query || lifetime == Lifetime::Temporary).then_some(())?;
        self.create_table(cursor, lifetime)
    }

    /// Reads what follows `CREATE TABLE` or `CREATE VIEW`.
    fn create_table(&mut self, mut cursor: Cursor<'_>, mut lifetime: Lifetime) -> Option<()> {
        if cursor.eat(&["IF", "NOT", "EXISTS"]) && lifetime == Lifetime::New {
            lifetime = Lifetime::NewOrKept;
        }
        let name = cursor.name().filter(|_| !cursor.0.is_empty())?;
        self.effects.push(Effect::Create(name, lifetime));
        if cursor.eat(&["PARTITION", "OF"]) {
            return Some(());
        }
        let (options, query) = split_at_first(cursor.0, |nodes, at| starts_query(&nodes[at..]));
        for (at, node) in options.iter().enumerate() {
            let mut next = Cursor(&options[at + 1..]);
            let follows = |words: &[&str]| at > 0 && options[at - 1].is_any(words);
            match (node, node.keyword()) {
                (Node::Group(columns), _) => {
                    for mut column in columns.split(Node::is_comma).map(Cursor) {
                        if column.eat(&["LIKE"]) {
                            self.effects.push(Effect::Read(column.name()?));
                        }
                    }
                }
                (_, Keyword::AS) if follows(&["STORED", "DEFINED"]) => {}
                (_, Keyword::AS) if next.0.is_empty() && !query.is_empty() => {}
                (_, Keyword::AS) if self.dialect != ScriptDialect::ClickHouse => return None,
                (_, Keyword::LIKE | Keyword::CLONE | Keyword::AS) => {
                    let source = next.name()?;
                    // ClickHouse's `AS` copies a table's columns, and only an engine may follow.
                    (!node.is("AS") || next.0.is_empty() || next.eat(&["ENGINE"])).then_some(())?;
                    self.effects.push(Effect::Read(source));
                }
                // A materialized view of ClickHouse fills another table.
                (_, Keyword::TO)
                    if self.dialect == ScriptDialect::ClickHouse && !query.is_empty() =>
                {
                    (!next.eat_any(&["DISK", "VOLUME"])).then_some(())?;
                    self.effects.push(Effect::Write(next.name()?));
                }
                (_, Keyword::CREATE | Keyword::INSERT) => return None,
                _ => {}
            }
        }
        if query.is_empty() { Some(()) } else { self.query(query) }
    }

    fn alter(&mut self, mut cursor: Cursor<'_>) -> Option<()> {
        if object(&mut cursor)?.is_none() {
            return Some(());
        }
        cursor.eat(&["IF", "EXISTS"]);
        cursor.eat(&["ONLY"]);
        let name = cursor.name()?;
        self.effects.push(Effect::Alter(name.clone()));
        if cursor.eat(&["ON", "CLUSTER"]) {
            cursor.eat_if(|_| true);
        }
        let (schema, table) = name.rsplit_once('.').unwrap_or(("", &name));
        let is_rename = matches!(cursor.0, [_, to, ..] if to.is_any(&["TO", "AS"]))
            || matches!(cursor.0, [_, _] | [_, _, Node::Token(Token::Period), _]);
        if is_rename && cursor.eat(&["RENAME"]) {
            use ScriptDialect::{Hive, MySql};
            cursor.eat_any(&["TO", "AS"]);
            let mut to = cursor.name()?;
            if !(to.contains('.') || schema.is_empty() || matches!(self.dialect, Hive | MySql)) {
                to = format!("{schema}.{to}");
            }
            self.effects.push(Effect::Rename { from: name, to });
        } else if cursor.eat(&["SET", "SCHEMA"]) {
            let to = format!("{}.{table}", cursor.name()?);
            self.effects.push(Effect::Rename { from: name, to });
        } else if cursor.eat(&["AS"]) {
            self.effects.push(Effect::Write(name));
            return self.query(cursor.0);
        } else if cursor.eat(&["UPDATE"]) && !cursor.eat_any(&["STATISTICS", "COLUMNS"]) {
            self.effects.push(Effect::Write(name));
        } else if cursor.eat_any(&["EXCHANGE", "SWAP", "REPLACE", "ATTACH", "MOVE"]) {
            let mut other = Cursor(
                split_at_first(cursor.0, |nodes, at| nodes[at].is_any(&["WITH", "FROM", "TO"])).1,
            );
            let is_moved = other.eat(&["TO", "TABLE"]);
            if is_moved || other.eat_any(&["WITH", "FROM"]) && other.group().is_none() {
                other.eat(&["TABLE"]);
                let other = other.name()?;
                let (from, to) = if is_moved { (name, other) } else { (other, name) };
                self.effects.extend([Effect::Read(from), Effect::Write(to)]);
            }
            return Some(());
        }
        self.expressions(cursor.0)
    }
}

/// Consumes the words up to the kind of object. Returns `TABLE`, `VIEW`, or `None` for another.
fn object(cursor: &mut Cursor<'_>) -> Option<Option<Keyword>> {
    let is_table = |node: &Node| matches!(node.keyword(), Keyword::TABLE | Keyword::VIEW);
    let is_other = |node: &Node| OTHER_OBJECTS.split_whitespace().any(|word| node.is(word));
    let at = cursor.0.iter().take(16).position(|node| is_table(node) || is_other(node))?;
    let object = &cursor.0[at];
    cursor.0 = &cursor.0[at + 1..];
    Some(is_table(object).then(|| object.keyword()))
}
