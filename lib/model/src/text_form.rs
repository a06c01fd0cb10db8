//! JSON and schemas for the types that users see as text.

/// Implements serde's traits and `JsonSchema` as a string, for a type that has `Display` and `FromStr`. Any further
/// arguments are added to the schema as keywords.
#[macro_export]
macro_rules! text_form {
    ($type:ty $(, $keyword:literal: $value:expr)*) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string" $(, $keyword: $value)* })
            }
        }
    };
}

text_form!(crate::Receipt);
text_form!(crate::LetterId);
text_form!(crate::GroupId);
text_form!(crate::RowKey);
text_form!(crate::EventTime, "format": "date-time");
