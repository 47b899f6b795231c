//! A statement's tokens, grouped by parentheses.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

use super::dialect::ScriptDialect;

/// The depth of parentheses, which bounds all recursion over the tree.
const MAX_DEPTH: usize = 200;

pub(super) enum Node {
    Token(Token),
    Group(Vec<Node>),
}

/// Returns the tokens up to the first error, without spaces, and whether there was no error.
pub(crate) fn tokenize(sql: &str, dialect: ScriptDialect) -> (Vec<Token>, bool) {
    let mut spanned = Vec::new();
    let result = Tokenizer::new(dialect.rules(), sql).tokenize_with_location_into_buf(&mut spanned);
    let mut tokens = Vec::with_capacity(spanned.len());
    for spanned in spanned {
        let mut token = spanned.token;
        // Any word can be a part of a qualified name.
        match (tokens.last_mut(), &mut token) {
            (_, Token::Whitespace(_)) => continue,
            (Some(Token::Period), Token::Word(word)) | (Some(Token::Word(word)), Token::Period) => {
                word.keyword = Keyword::NoKeyword;
            }
            _ => {}
        }
        if let Token::Word(Word { value, quote_style: None, .. }) = &mut token
            && dialect == ScriptDialect::Postgres
        {
            value.make_ascii_lowercase();
        }
        tokens.push(token);
    }
    (tokens, result.is_ok())
}

/// `None` if the parentheses do not match, or are nested too deeply.
pub(super) fn group(tokens: &[Token]) -> Option<Vec<Node>> {
    let (mut open, mut nodes) = (Vec::new(), Vec::new());
    for token in tokens {
        match token {
            Token::LParen if open.len() == MAX_DEPTH => return None,
            Token::LParen => open.push(std::mem::take(&mut nodes)),
            Token::RParen => {
                let inner = std::mem::replace(&mut nodes, open.pop()?);
                nodes.push(Node::Group(inner));
            }
            other => nodes.push(Node::Token(other.clone())),
        }
    }
    open.is_empty().then_some(nodes)
}

impl Node {
    pub fn keyword(&self) -> Keyword {
        match self {
            Self::Token(Token::Word(word)) => word.keyword,
            _ => Keyword::NoKeyword,
        }
    }

    pub fn word(&self) -> Option<&Word> {
        match self {
            Self::Token(Token::Word(word)) => Some(word),
            _ => None,
        }
    }

    /// Whether this is the unquoted word, which need not be one of sqlparser's keywords.
    pub fn is(&self, text: &str) -> bool {
        matches!(self, Self::Token(Token::Word(Word { value, quote_style: None, .. }))
            if value.eq_ignore_ascii_case(text))
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_comma(&self) -> bool {
        matches!(self, Self::Token(Token::Comma))
    }

    pub fn is_group(&self) -> bool {
        matches!(self, Self::Group(_))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Token(Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)))
    }
}

pub(super) fn keyword_at(nodes: &[Node], at: usize) -> Keyword {
    if at < nodes.len() { nodes[at].keyword() } else { Keyword::NoKeyword }
}

/// Splits before the first position that `starts` accepts. The second part may be empty.
pub(super) fn split_at_first(
    nodes: &[Node],
    starts: impl Fn(&[Node], usize) -> bool,
) -> (&[Node], &[Node]) {
    nodes.split_at((0..nodes.len()).find(|&at| starts(nodes, at)).unwrap_or(nodes.len()))
}

pub(super) fn split_at_keyword(nodes: &[Node], keyword: Keyword) -> (&[Node], &[Node]) {
    split_at_first(nodes, |nodes, at| nodes[at].keyword() == keyword)
}

/// Whether `FROM` starts a clause here, as it does not in `IS DISTINCT FROM`.
pub(super) fn is_from(nodes: &[Node], at: usize) -> bool {
    nodes[at].keyword() == Keyword::FROM
        && !(at >= 2
            && nodes[at - 1].keyword() == Keyword::DISTINCT
            && matches!(nodes[at - 2].keyword(), Keyword::IS | Keyword::NOT))
}

/// Whether the word has a role in every dialect, so that it cannot be a name without quotes.
pub(super) fn is_reserved(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        AND | AS | BETWEEN | BY | CASE | CREATE | DISTINCT | ELSE | FROM | GROUP | HAVING | IN
    ) || matches!(
        keyword,
        INSERT | INTO | JOIN | LIKE | LIMIT | NOT | NULL | ON | OR | ORDER | SELECT | SET | TABLE
    ) || matches!(keyword, THEN | UNION | USING | VALUES | WHEN | WHERE | WITH)
}

/// Whether a word can be a part of a table's name.
pub(super) fn is_name(word: &Word) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "_$".contains(character);
    match word.quote_style {
        Some(quote) => quote != '\'' && !word.value.trim().is_empty(),
        None => !is_reserved(word.keyword) && word.value.chars().all(is_plain),
    }
}

/// Reads the start of a statement word by word.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [Node]);

impl<'a> Cursor<'a> {
    /// Consumes the words of a phrase, if they all come next.
    pub fn eat(&mut self, phrase: &[&str]) -> bool {
        let is_next = phrase.len() <= self.0.len()
            && phrase.iter().zip(self.0).all(|(word, node)| node.is(word));
        if is_next {
            self.0 = &self.0[phrase.len()..];
        }
        is_next
    }

    pub fn eat_any(&mut self, words: &[&str]) -> bool {
        self.eat_if(|node| node.is_any(words))
    }

    pub fn eat_if(&mut self, is_wanted: impl Fn(&Node) -> bool) -> bool {
        let is_next = self.0.first().is_some_and(is_wanted);
        if is_next {
            self.0 = &self.0[1..];
        }
        is_next
    }

    pub fn group(&mut self) -> Option<&'a [Node]> {
        let [Node::Group(inner), rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(inner)
    }

    /// Consumes a name that may be qualified.
    pub fn name(&mut self) -> Option<String> {
        let mut name = String::new();
        loop {
            name += &self.0.first()?.word().filter(|word| is_name(word))?.value;
            self.0 = &self.0[1..];
            if !self.eat_if(|node| matches!(node, Node::Token(Token::Period))) {
                return Some(name);
            }
            name.push('.');
        }
    }

    pub fn names(&mut self) -> Option<Vec<String>> {
        let mut names = vec![self.name()?];
        while self.eat_if(Node::is_comma) {
            names.push(self.name()?);
        }
        Some(names)
    }
}
