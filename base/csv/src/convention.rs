//! Decides between two ways of reading a value, such as `01/02/2026`, from the other values.

use std::borrow::Cow;

/// One of two regional formats for a kind of value.
pub trait Convention: Copy + PartialEq {
    const BOTH: [Self; 2];

    /// Returns a trimmed cell in the standard format, if it is valid under this convention.
    fn standardize(self, cell: &str) -> Option<Cow<'_, str>>;

    fn read(cell: &str) -> Interpretation<'_, Self> {
        let [one, other] = Self::BOTH;
        match (one.standardize(cell), other.standardize(cell)) {
            (None, None) => Interpretation::Invalid,
            (Some(value), None) => Interpretation::Only(one, value),
            (None, Some(value)) => Interpretation::Only(other, value),
            (Some(first), Some(second)) if first == second => Interpretation::Same(first),
            (Some(first), Some(second)) => Interpretation::Ambiguous(first, second),
        }
    }
}

/// The possible readings of a single cell.
#[derive(Debug, PartialEq)]
pub enum Interpretation<'a, C> {
    Invalid,
    Same(Cow<'a, str>),
    Only(C, Cow<'a, str>),
    Ambiguous(Cow<'a, str>, Cow<'a, str>),
}

/// The conventions that the unambiguous cells seen so far were written in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConventionEvidence<C> {
    #[default]
    None,
    For(C),
    Mixed,
}

impl<C: Convention> ConventionEvidence<C> {
    /// Returns whether the cell itself is ambiguous.
    pub fn observe(&mut self, cell: &str) -> bool {
        let interpretation = C::read(cell);
        if let Interpretation::Only(convention, _) = interpretation {
            let agrees = *self == Self::None || *self == Self::For(convention);
            *self = if agrees { Self::For(convention) } else { Self::Mixed };
        }
        matches!(interpretation, Interpretation::Ambiguous(..))
    }

    /// Returns the convention, or `default` if no cell gave evidence. `None` if the cells conflict.
    pub fn decide(self, default: Option<C>) -> Option<C> {
        match self {
            Self::None => default,
            Self::For(convention) => Some(convention),
            Self::Mixed => None,
        }
    }
}
