//! Text in every language, and the macros that declare the catalogue's entries.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The language of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Language {
    #[default]
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh")]
    Chinese,
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub english: String,
    pub chinese: String,
}

/// A [`Text`], or any value that reads the same in every language.
pub trait Localize {
    fn localize(&self, language: Language) -> String;
}

impl Localize for Text {
    fn localize(&self, language: Language) -> String {
        match language {
            Language::English => self.english.clone(),
            Language::Chinese => self.chinese.clone(),
        }
    }
}

impl<T: Display> Localize for T {
    fn localize(&self, _: Language) -> String {
        self.to_string()
    }
}

impl Text {
    /// Wraps user-supplied text, which is the same in every language.
    pub fn untranslated(text: impl Into<String>) -> Self {
        let english = text.into();
        Self { chinese: english.clone(), english }
    }

    pub fn and(self, more: Self) -> Self {
        Self { english: self.english + &more.english, chinese: self.chinese + &more.chinese }
    }
}

/// Declares a function for each `key(values) = "English", "Chinese";`.
macro_rules! messages {
    ($($key:ident($($value:ident),*) = $english:literal, $chinese:literal;)*) => {$(
        pub fn $key($($value: &dyn super::Localize),*) -> Text {
            let english = {
                $(let $value = $value.localize(super::Language::English);)*
                format!($english)
            };
            $(let $value = $value.localize(super::Language::Chinese);)*
            Text { english, chinese: format!($chinese) }
        }
    )*};
}

/// Declares an enum with a variant for each `Key = "English", "Chinese";`, stored in the given case.
macro_rules! names {
    ($(#[$doc:meta])* $name:ident, $case:literal: $($key:ident = $english:literal, $chinese:literal;)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
        #[strum(serialize_all = $case)]
        pub enum $name { $($key,)* }

        impl $name {
            pub fn name(self) -> &'static str {
                self.into()
            }

            /// Translates a stored name. An unknown one is spelt out: `DiskFull` gives "Disk full".
            pub fn text_of(name: &str) -> Text {
                match name.parse() {
                    $(Ok(Self::$key) => Text { english: $english.into(), chinese: $chinese.into() },)*
                    Err(_) => Text::untranslated(super::text::humanize(name)),
                }
            }
        }
    };
}

pub(super) fn humanize(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    let mut text = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let follows_lowercase = index > 0 && characters[index - 1].is_lowercase();
        let precedes_lowercase = characters.get(index + 1).is_some_and(|next| next.is_lowercase());
        match character {
            '_' => text.push(' '),
            _ if index == 0 => text.extend(character.to_uppercase()),
            _ if character.is_uppercase() && precedes_lowercase => {
                text.extend([' '].into_iter().chain(character.to_lowercase()));
            }
            _ if character.is_uppercase() && follows_lowercase => text.extend([' ', character]),
            _ => text.push(character),
        }
    }
    text
}
