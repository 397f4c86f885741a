//! A peer's capabilities as tools.

use pyo3::prelude::*;
use sealwire::tools::{Asked, ToolsBuilder};
use sealwire::{Node, Payload};

use crate::approvals::Withheld;
use crate::error::OrRaise;
use crate::grant::ApprovalRequest;
use crate::operation::Operation;
use crate::process::runtime;
use crate::value::Value;

/// Each with its pattern, description, conditions and what is withheld of it.
pub fn offers(node: Node, builder: ToolsBuilder) -> Operation {
    Operation::new(async move {
        let fields = |offer: sealwire::tools::Offer| {
            let withheld = Withheld::all(&node, offer.withheld).pop();
            Ok((
                offer.pattern.to_string(),
                Value::of(&offer.description)?,
                offer.conditions,
                withheld,
            ))
        };
        builder.offers().await?.into_iter().map(fields).collect::<sealwire::Result<Vec<_>>>()
    })
}

pub fn tools(node: Node, builder: ToolsBuilder) -> Operation {
    Operation::new(async move {
        let all = builder.await?;
        Ok((Vec::from_iter(all.tools.into_iter().map(Tool)), Withheld::all(&node, all.withheld)))
    })
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Tool(sealwire::tools::Tool);

/// A value, or the JSON text that a model wrote. What is neither is for the model to hear of.
fn arguments(given: &Bound<'_, PyAny>) -> PyResult<Payload> {
    match given.extract::<&str>() {
        Ok(text) if text.trim().is_empty() => Payload::from_json("{}").or_raise(),
        Ok(text) => Ok(Payload::from_json(text).unwrap_or(Payload::null())),
        Err(_) => Ok(given.extract::<Value>()?.0),
    }
}

#[pymethods]
impl Tool {
    fn fields(&self) -> PyResult<(&str, &str, String, Value, Value)> {
        let tool = &self.0;
        let input = Value::of(tool.input_schema()).or_raise()?;
        let output = Value::of(&tool.output_schema()).or_raise()?;
        Ok((tool.name(), tool.capability(), tool.description(), input, output))
    }

    fn call(&self, given: &Bound<'_, PyAny>, step: String, id: String) -> PyResult<Operation> {
        let (tool, arguments) = (self.0.clone(), arguments(given)?);
        Ok(Operation::new(async move {
            tool.call(&arguments, &step, &id).await.map(|result| (result.text, result.is_error))
        }))
    }

    fn ask(&self, given: &Bound<'_, PyAny>, step: String, id: String) -> PyResult<Operation> {
        let (tool, arguments) = (self.0.clone(), arguments(given)?);
        Ok(Operation::new(async move {
            Ok(match tool.ask(&arguments, &step, &id).await? {
                Asked::Ready => (None, None),
                Asked::Paused(paused) => (Some(Paused(*paused)), None),
                Asked::Ended(result) => (None, Some((result.text, result.is_error))),
            })
        }))
    }
}

#[pyclass(frozen, module = "sealwire._native")]
pub struct Paused(sealwire::tools::Paused);

#[pymethods]
impl Paused {
    fn request(&self) -> ApprovalRequest {
        ApprovalRequest(self.0.request().clone())
    }

    fn withdraw(&self) -> PyResult<()> {
        let _entered = runtime()?.enter();
        self.0.withdraw();
        Ok(())
    }
}
