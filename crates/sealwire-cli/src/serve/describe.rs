//! What `serve` tells callers of its commands.

use anyhow::{Context, Result, anyhow};
use jsonschema::Validator;
use sealwire::{Description, HandlerError, Pattern, Payload};
use serde_json::Value;

use crate::{exit, input};

#[derive(clap::Args)]
pub struct Descriptions {
    /// Say what a handler does, for callers and their models
    #[arg(long, value_name = "CAPABILITY=TEXT", value_parser = parse_named)]
    describe: Vec<(Pattern, String)>,
    /// A JSON Schema of a handler's arguments, or @FILE. A call that does not fit it fails, and runs nothing
    #[arg(long, value_name = "CAPABILITY=JSON", value_parser = parse_named)]
    input_schema: Vec<(Pattern, String)>,
    /// A JSON Schema of a handler's reply, or @FILE
    #[arg(long, value_name = "CAPABILITY=JSON", value_parser = parse_named)]
    output_schema: Vec<(Pattern, String)>,
}

/// An input schema, ready to check calls.
pub struct Schema(Validator);

fn parse_named(text: &str) -> Result<(Pattern, String)> {
    let (pattern, value) = text.split_once('=').context("begin it with the capability and `=`")?;
    Ok((pattern.trim().parse()?, value.trim().into()))
}

impl Descriptions {
    /// Each must be of one handler, and each handler has one of a kind.
    pub fn check<'a>(&self, handled: impl Iterator<Item = &'a Pattern> + Clone) -> Result<()> {
        for all in [&self.describe, &self.input_schema, &self.output_schema] {
            for (index, (pattern, _)) in all.iter().enumerate() {
                if !handled.clone().any(|own| own == pattern) {
                    return Err(exit::usage(format!(
                        "{pattern} is described, and no --exec names it"
                    )));
                }
                if all[..index].iter().any(|(earlier, _)| earlier == pattern) {
                    return Err(exit::usage(format!("{pattern} is described twice")));
                }
            }
        }
        Ok(())
    }

    pub fn of(&self, pattern: &Pattern) -> Result<(Description, Option<Schema>)> {
        let find = |all: &[(Pattern, String)]| {
            all.iter().find(|(own, _)| own == pattern).map(|(_, value)| value.clone())
        };
        let read = |text: String| -> Result<(Value, Schema)> {
            let schema = input::json(&text)?.decode().context("it is not JSON")??;
            let validator =
                jsonschema::validator_for(&schema).map_err(|error| anyhow!("{error}"))?;
            Ok((schema, Schema(validator)))
        };
        let schema =
            |all| find(all).map(read).transpose().with_context(|| format!("a schema of {pattern}"));
        let (input_schema, checked) = schema(&self.input_schema)?.unzip();
        let mut description = Description::new(find(&self.describe).unwrap_or_default());
        description.input_schema = input_schema;
        description.output_schema = schema(&self.output_schema)?.map(|(schema, _)| schema);
        Ok((description, checked))
    }
}

impl Schema {
    pub fn check(&self, arguments: &Payload) -> Result<(), HandlerError> {
        let problem = match arguments.decode::<Value>() {
            Some(Ok(value)) => match self.0.validate(&value) {
                Ok(()) => return Ok(()),
                Err(error) => format!("arguments{}: {}", error.instance_path(), error.masked()),
            },
            Some(Err(error)) => error.to_string(),
            None => "they are opaque bytes".into(),
        };
        Err(HandlerError::new(format!("the arguments do not fit: {problem}")).safe_to_retry())
    }
}
