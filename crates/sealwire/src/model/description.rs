//! What a handler says of itself.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use sealwire_proto::{Pattern, Payload};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::limits::DESCRIPTION_BYTES_MAX;
use crate::{Error, Result};

/// What a handler does, and JSON Schemas of its arguments and its reply. Callers whose grants cover
/// it can read this, and show it to a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Description {
    /// In plain words.
    #[serde(rename = "description", skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Of its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_schema: Option<Value>,
    /// Of its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
}

impl Description {
    /// With no schemas.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// With the schemas of arguments of type `A` and a reply of type `R`.
    pub fn of<A: JsonSchema, R: JsonSchema>(text: impl Into<String>) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.meta_schema = None);
        let input = settings.clone().into_generator().into_root_schema_for::<A>();
        let output = settings.for_serialize().into_generator().into_root_schema_for::<R>();
        Self {
            input_schema: Some(input.into()),
            output_schema: Some(output.into()),
            ..Self::new(text)
        }
    }

    pub(crate) fn to_json(&self, pattern: &Pattern) -> Result<String> {
        let unfit =
            |problem: String| Error::Invalid(format!("the description of {pattern} {problem}"));
        let mut schemas = self.input_schema.iter().chain(&self.output_schema);
        if !schemas.all(Value::is_object) {
            return Err(unfit("has a schema that is not a JSON object".into()));
        }
        // As deep as it lies in a reply.
        Payload::value(&[[self]]).map_err(|error| unfit(format!("cannot be sent: {error}")))?;
        let json = serde_json::to_string(self).expect("its keys are text");
        match json.len() {
            ..=DESCRIPTION_BYTES_MAX => Ok(json),
            size => {
                Err(unfit(format!("has {size} bytes, and the limit is {DESCRIPTION_BYTES_MAX}")))
            }
        }
    }
}

/// One item of the reply to `sealwire.discover`, where descriptions are asked for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Described {
    pub pattern: Pattern,
    /// `None` while the member that describes it is away.
    pub about: Option<Description>,
}

/// The arguments of `sealwire.discover`, unless they are null.
#[derive(Serialize, Deserialize)]
pub(crate) struct Discovery {
    pub describe: bool,
}
