//! Finds the tables that an SQL script reads and writes.
//!
//! No one grammar accepts the statements of Hive, Spark and the databases, and most of what they
//! disagree on names no table. So a statement is taken apart at its parentheses and clauses, and
//! sqlparser parses each select list, `FROM` clause and condition. This also bounds its recursion.

mod clause;
mod dialect;
mod effect;
mod found;
mod query;
mod session;
mod statement;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

pub use self::dialect::ScriptDialect;
pub(crate) use self::effect::{Effect, Lifetime};
pub use self::found::FoundTables;
pub(crate) use self::session::{Analysis, Session};
pub(crate) use self::tree::tokenize;
pub(crate) use self::variables::{UNRESOLVED, VARYING};
use super::script::Script;
use super::tokens::Token;

/// Returns the tables of a script. Each `{{ }}` in it stands for a value that is not known.
pub fn find_tables(script: &str, dialect: ScriptDialect) -> FoundTables {
    let mut source = variables::without_templates(script);
    if !source.contains('\n') {
        source = source.replace('\r', "\n");
    }
    let (mut script, mut session) = (Script::new(&source, dialect.lexing()), Session::new(dialect));
    loop {
        match script.next() {
            Ok(Some(statement)) => {
                let Some(line) = statement.line else { continue };
                let code = statement.tokens.iter().map(|&(token, text)| match token {
                    Token::Comment => " ",
                    _ => text,
                });
                session.run(&code.collect::<String>(), statement.kind(), line);
            }
            Ok(None) => return session.finish(None),
            Err(message) => {
                session.found.set_unknown(message);
                return session.finish(None);
            }
        }
    }
}
