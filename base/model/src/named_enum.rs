//! Enums whose variants are stored, serialised and shown by their names in snake case.

use strum::VariantNames;

/// Declares such an enum. The calling crate needs `serde` and `strum`.
#[macro_export]
macro_rules! named_enum {
    ($(#[$outer:meta])* pub enum $name:ident $variants:tt) => {
        $(#[$outer])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", parse_err_ty = String)]
        #[strum(parse_err_fn = $crate::named_enum::unknown_name::<Self>)]
        pub enum $name $variants

        impl $name {
            pub fn word(self) -> &'static str {
                self.into()
            }
        }
    };
}

pub fn unknown_name<T: VariantNames>(name: &str) -> String {
    format!("`{name}` is not one of {}", T::VARIANTS.join(", "))
}
