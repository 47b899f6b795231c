//! Parses a select list, a `FROM` clause or a condition with sqlparser.
//!
//! Each call and each pair of parentheses is first reduced to one name, and the dialects' additions
//! that name no table are left out. The caller reads the subqueries inside the parentheses.

use sqlparser::ast::{TableFactor, TableWithJoins};
use sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, SparkSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Word};

use super::dialect::ScriptDialect;
use super::tree::{Cursor, Node, is_name, is_reserved, keyword_at};
use super::variables::UNRESOLVED;

/// The name that stands for a call or for parentheses.
const REDUCED: &str = "()";
/// sqlparser's frames are large, and its trees are dropped recursively. These keep both well
/// within a thread's stack.
const MAX_RECURSION: usize = 20;
const MAX_ITEM_TOKENS: usize = 10_000;

/// Spark reads files as ``parquet.`path` ``.
const FILE_FORMATS: [&str; 8] =
    ["avro", "binaryfile", "csv", "delta", "json", "orc", "parquet", "text"];

/// An item of a `FROM` clause.
pub(super) struct Source {
    /// `None` for a subquery, a function or a file.
    pub table: Option<String>,
    pub alias: Option<String>,
}

pub(super) fn check_select_list(nodes: &[Node], dialect: ScriptDialect) -> Option<()> {
    parse(nodes, dialect, |parser| {
        parser.parse_comma_separated(Parser::parse_select_item).map(drop)
    })
}

pub(super) fn check_condition(nodes: &[Node], dialect: ScriptDialect) -> Option<()> {
    parse(nodes, dialect, |parser| parser.parse_expr().map(drop))
}

pub(super) fn sources(nodes: &[Node], dialect: ScriptDialect) -> Option<Vec<Source>> {
    let items = parse(nodes, dialect, |parser| {
        parser.parse_comma_separated(Parser::parse_table_and_joins)
    })?;
    let mut sources = Vec::new();
    for TableWithJoins { relation, joins } in items {
        sources.push(source(relation)?);
        for join in joins {
            sources.push(source(join.relation)?);
        }
    }
    Some(sources)
}

fn source(factor: TableFactor) -> Option<Source> {
    let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
    let alias = alias.map(|alias| alias.name.value);
    // A variable in an alias's place may hold a join.
    if alias.as_deref() == Some(UNRESOLVED) {
        return None;
    }
    let parts: Vec<_> = name.0.iter().map(|part| part.as_ident()).collect::<Option<_>>()?;
    let is_table = match parts[..] {
        [.., last] if last.value == REDUCED => false,
        [format, path] if FILE_FORMATS.contains(&&*format.value.to_lowercase()) => {
            !path.value.contains(['/', '.'])
        }
        _ => true,
    };
    if !is_table {
        return Some(Source { table: None, alias });
    }
    for part in &parts {
        let Token::Word(mut word) = Token::make_word(&part.value, part.quote_style) else {
            continue;
        };
        if parts.len() > 1 {
            word.keyword = Keyword::NoKeyword;
        }
        is_name(&word).then_some(())?;
    }
    let parts: Vec<_> = parts.iter().map(|part| part.value.as_str()).collect();
    Some(Source { table: Some(parts.join(".")), alias })
}

/// Parses all of `nodes` by the first grammar that accepts them.
fn parse<T>(
    nodes: &[Node],
    dialect: ScriptDialect,
    read: impl Fn(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Option<T> {
    let grammars: [&dyn Dialect; 4] =
        [&GenericDialect {}, dialect.rules(), &SparkSqlDialect {}, &PostgreSqlDialect {}];
    for grammar in grammars {
        let parser = Parser::new(grammar).with_recursion_limit(MAX_RECURSION);
        let mut parser = parser.with_tokens(reduce(nodes, dialect)?);
        if let Ok(parsed) = read(&mut parser)
            && matches!(parser.peek_token_ref().token, Token::EOF)
        {
            return Some(parsed);
        }
    }
    None
}

fn reduce(nodes: &[Node], dialect: ScriptDialect) -> Option<Vec<Token>> {
    let (mut tokens, mut at, mut item_start) = (Vec::with_capacity(nodes.len()), 0, 0);
    while at < nodes.len() {
        let skipped = addition_length(nodes, at, dialect);
        if skipped > 0 {
            at += skipped;
            continue;
        }
        let is_call = at + 1 < nodes.len() && nodes[at + 1].is_group();
        match &nodes[at] {
            Node::Group(_) => tokens.push(name(REDUCED)),
            Node::Token(Token::Word(word)) => match word.keyword {
                Keyword::IN | Keyword::USING if is_call => {
                    let list = [Token::LParen, name(REDUCED), Token::RParen];
                    tokens.extend([Token::Word(word.clone())].into_iter().chain(list));
                    at += 1;
                }
                // In SQLite and ClickHouse, `IN name` reads a table, or else an array.
                Keyword::IN if nodes.get(at + 1).is_some_and(|next| next.is(UNRESOLVED)) => {
                    tokens.push(Token::Eq);
                }
                Keyword::IN if !nodes.get(at + 2).is_some_and(Node::is_group) => {
                    nodes.get(at + 1)?.word().is_none().then(|| tokens.push(Token::Eq))?;
                }
                Keyword::VALUES if is_call => {
                    tokens.push(name(REDUCED));
                    at += 1;
                    while let [Node::Token(Token::Comma), Node::Group(_), ..] = &nodes[at + 1..] {
                        at += 2;
                    }
                }
                // The size of a type.
                _ if is_call && (word.keyword == Keyword::VARYING || follows_cast(nodes, at)) => {
                    tokens.push(Token::Word(word.clone()));
                    at += 1;
                }
                Keyword::DIV | Keyword::MOD if is_infix(nodes, at) => tokens.push(Token::Div),
                keyword if is_call && !takes_operand(keyword) => {}
                _ if is_operand(nodes, at) => tokens.push(name(&word.value)),
                _ => tokens.push(Token::Word(word.clone())),
            },
            Node::Token(Token::ExclamationMark) => tokens.push(Token::make_keyword("NOT")),
            Node::Token(Token::Comma) => {
                item_start = tokens.len();
                tokens.push(Token::Comma);
            }
            Node::Token(other) => tokens.push(other.clone()),
        }
        if tokens.len() - item_start > MAX_ITEM_TOKENS {
            return None;
        }
        at += 1;
    }
    Some(tokens)
}

fn follows_cast(nodes: &[Node], at: usize) -> bool {
    at > 0 && matches!(nodes[at - 1], Node::Token(Token::DoubleColon))
}

fn is_infix(nodes: &[Node], at: usize) -> bool {
    let ends_or_starts_operand = |node: &Node| match node {
        Node::Token(token) => !is_operator(token) && !is_reserved(node.keyword()),
        Node::Group(_) => true,
    };
    at > 0
        && ends_or_starts_operand(&nodes[at - 1])
        && nodes.get(at + 1).is_some_and(ends_or_starts_operand)
}

fn name(text: &str) -> Token {
    Token::Word(Word { value: text.to_owned(), quote_style: None, keyword: Keyword::NoKeyword })
}

/// Whether parentheses after this word hold its operand, and not a function's arguments.
fn takes_operand(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(keyword, APPLY | ILIKE | INTERVAL | REGEXP | RLIKE | STRAIGHT_JOIN | TO | XOR | ZONE)
        || is_reserved(keyword) && !matches!(keyword, TABLE | INSERT)
}

/// Whether a keyword stands where only a name can, as in `SELECT top, offset`.
fn is_operand(nodes: &[Node], at: usize) -> bool {
    use Keyword::*;
    let keyword = nodes[at].keyword();
    if matches!(keyword, NoKeyword | ARRAY) || is_reserved(keyword) {
        return false;
    }
    // The clauses that these words start have been cut off.
    if matches!(
        keyword,
        CLUSTER | FORMAT | OFFSET | OPEN | OUTPUT | SORT | START | TOP | VIEW | WINDOW
    ) || keyword == SAMPLE && !matches!(nodes.get(at + 1), Some(Node::Token(Token::Number(..))))
    {
        return true;
    }
    let follows_operator = at == 0
        || match &nodes[at - 1] {
            Node::Token(Token::Word(word)) => {
                matches!(word.keyword, AND | AS | ELSE | JOIN | ON | OR | THEN | WHEN)
            }
            Node::Token(token) => is_operator(token),
            Node::Group(_) => false,
        };
    follows_operator
        && match nodes.get(at + 1) {
            Some(Node::Token(Token::Word(word))) => {
                matches!(word.keyword, AND | AS | BETWEEN | IN | IS | LIKE | OR | THEN)
            }
            Some(Node::Token(Token::Minus | Token::Plus)) => keyword != INTERVAL,
            Some(Node::Token(token)) => is_operator(token),
            Some(Node::Group(_)) => false,
            None => true,
        }
}

fn is_operator(token: &Token) -> bool {
    use Token::*;
    matches!(token, Comma | Div | Eq | Gt | GtEq | Lt | LtEq | Minus | Mul | Neq | Plus)
}

/// The length of the phrase at `at` that can be left out because it names no table, or 0.
fn addition_length(nodes: &[Node], at: usize, dialect: ScriptDialect) -> usize {
    use Keyword::*;
    let rest = &nodes[at..];
    let follows_group = at > 0 && nodes[at - 1].is_group();
    let follows_star = at > 0 && matches!(nodes[at - 1], Node::Token(Token::Mul));
    let through_group = |most: usize| {
        rest.iter().take(most).position(Node::is_group).map_or(0, |position| position + 1)
    };
    match (rest[0].keyword(), keyword_at(rest, 1)) {
        // ClickHouse's `quantile(0.5)(x)`.
        (NoKeyword, _) => usize::from(follows_group && rest[0].is_group()),
        (LATERAL, VIEW) | (ARRAY, JOIN) => until_join(rest, 2),
        (LEFT, ARRAY) => until_join(rest, 3),
        (LATERAL, _) | (CROSS, JOIN) | (GLOBAL, IN | NOT) => 1,
        (OVER, _) if follows_group || at > 0 && nodes[at - 1].is("NULLS") => rest.len().min(2),
        (FILTER | REPEATABLE | AGAINST, _) if follows_group => through_group(2),
        (IGNORE | RESPECT, NULLS) => 2,
        (WITHIN, GROUP) => through_group(3),
        (EXCEPT | EXCLUDE | REPLACE, _) if follows_star && keyword_at(rest, 1) == NoKeyword => {
            let is_modifier = rest[0].keyword() != REPLACE || at == 1;
            if is_modifier { through_group(2) } else { 0 }
        }
        (TABLESAMPLE, _) => through_group(3),
        (UNPIVOT, _) => through_group(4),
        (PIVOT | MATCH_RECOGNIZE | PARTITION | WITH, _) => through_group(2),
        (USE | FORCE | IGNORE, INDEX | KEY) => through_group(6),
        (FOR | VERSION | TIMESTAMP | SYSTEM_TIME, _) => time_travel_length(rest),
        (FINAL, _) | (ANY | ALL | ASOF, JOIN | LEFT | RIGHT | INNER) if at > 0 => {
            usize::from(dialect == ScriptDialect::ClickHouse)
        }
        _ => 0,
    }
}

/// The length of a list of columns that ends at the next join.
fn until_join(nodes: &[Node], start: usize) -> usize {
    use Keyword::*;
    let is_end = |&at: &usize| {
        let is_call = nodes.get(at + 1).is_some_and(Node::is_group);
        match nodes[at].keyword() {
            JOIN | ON | LATERAL => true,
            LEFT | RIGHT | INNER | FULL | CROSS | NATURAL | ARRAY => !is_call,
            _ => false,
        }
    };
    (start..nodes.len()).find(is_end).unwrap_or(nodes.len())
}

/// The length of `[FOR] VERSION AS OF value` or the like, or 0.
fn time_travel_length(nodes: &[Node]) -> usize {
    let mut cursor = Cursor(nodes);
    cursor.eat(&["FOR"]);
    let kinds = ["VERSION", "TIMESTAMP", "SYSTEM_TIME", "SYSTEM_VERSION"];
    if !(cursor.eat_any(&kinds) && cursor.eat(&["AS", "OF"])) {
        return 0;
    }
    cursor.eat_any(&["TIMESTAMP", "DATE"]);
    cursor.eat_if(|_| true);
    nodes.len() - cursor.0.len()
}
