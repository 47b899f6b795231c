//! The syntax tree of a shell script.

use crate::is_identifier;

pub struct Script {
    pub items: Vec<Item>,
    pub documents: Vec<Document>,
    pub waits_by_id: bool,
}

pub enum Item {
    /// Spaces, comments, separators and the bodies of here-documents.
    Layout(Vec<Part>),
    List(List),
}

/// Pipelines joined by `&&` and `||`. There is at least one.
pub struct List {
    pub pipelines: Vec<Pipeline>,
    pub has_alternative: bool,
    pub in_background: bool,
}

pub struct Pipeline {
    /// The preceding operator and the layout after it.
    pub lead: Vec<Part>,
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Default)]
pub struct Command {
    /// The preceding `|` and the layout after it.
    pub lead: Vec<Part>,
    pub parts: Vec<Part>,
    /// The redirections after a compound command.
    pub redirections: Vec<Part>,
    /// The words as written. For a compound command, only the keyword and a `case` subject.
    pub words: Vec<String>,
    pub reads_status: bool,
}

pub enum Part {
    Text(String),
    /// `$( )` or backticks.
    Substitution(Vec<Item>),
    /// Parts whose substitutions cannot run before the command, as in `${a:-$(b)}`.
    InPlace(Vec<Part>),
    /// The body of a compound command.
    Commands {
        items: Vec<Item>,
        block: Block,
    },
    /// These hold an index into the script's here-documents.
    DocumentStart(usize),
    DocumentBody(usize),
}

/// The construct that encloses a list of commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Block {
    Condition,
    Branch,
    Loop,
    Subshell,
    Function,
}

pub struct Document {
    /// Includes the delimiter line.
    pub body: Vec<Part>,
    pub delimiter: String,
    pub is_quoted: bool,
    pub strips_tabs: bool,
}

impl Item {
    pub fn as_list(&self) -> Option<&List> {
        match self {
            Self::List(list) => Some(list),
            Self::Layout(_) => None,
        }
    }
}

impl Command {
    /// Returns the first word that is not an assignment, or an empty string.
    pub fn name(&self) -> &str {
        self.words.iter().find(|word| assigned_name(word).is_none()).map_or("", String::as_str)
    }
}

impl Part {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

pub fn assigned_name(word: &str) -> Option<&str> {
    word.split_once('=').map(|(name, _)| name).filter(|name| is_identifier(name))
}
