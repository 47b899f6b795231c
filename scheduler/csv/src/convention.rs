//! Decides between two ways of reading a value, such as `01/02/2026`, from the other values.

use std::borrow::Cow;

/// One of two ways in which countries write a kind of value.
pub trait Convention: Copy + PartialEq {
    const BOTH: [Self; 2];

    /// The standard spelling of a trimmed cell, if it is a value under this convention.
    fn standardize(self, cell: &str) -> Option<Cow<'_, str>>;

    fn read(cell: &str) -> Reading<'_, Self> {
        let [one, other] = Self::BOTH;
        match (one.standardize(cell), other.standardize(cell)) {
            (None, None) => Reading::Invalid,
            (Some(value), None) => Reading::Only(one, value),
            (None, Some(value)) => Reading::Only(other, value),
            (Some(first), Some(second)) if first == second => Reading::Same(first),
            (Some(first), Some(second)) => Reading::Either(first, second),
        }
    }
}

/// What a cell means on its own.
#[derive(Debug, PartialEq)]
pub enum Reading<'a, C> {
    Invalid,
    Same(Cow<'a, str>),
    Only(C, Cow<'a, str>),
    /// It is ambiguous.
    Either(Cow<'a, str>, Cow<'a, str>),
}

/// Which conventions the cells seen so far could only have been written in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Evidence<C> {
    #[default]
    None,
    For(C),
    Mixed,
}

impl<C: Convention> Evidence<C> {
    /// Returns whether the cell itself is ambiguous.
    pub fn observe(&mut self, cell: &str) -> bool {
        let reading = C::read(cell);
        if let Reading::Only(convention, _) = reading {
            let agrees = *self == Self::None || *self == Self::For(convention);
            *self = if agrees { Self::For(convention) } else { Self::Mixed };
        }
        matches!(reading, Reading::Either(..))
    }

    /// `presumed` counts only where no cell shows anything.
    pub fn decide(self, presumed: Option<C>) -> Option<C> {
        match self {
            Self::None => presumed,
            Self::For(convention) => Some(convention),
            Self::Mixed => None,
        }
    }
}
