//! Scans a saved `tools/list` result.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Finding, Scanner};
use crate::descriptor::{Descriptor, DescriptorError, visible};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ToolFinding {
    /// The tool's name, or `(instructions)` for the server's own text.
    pub tool: String,
    #[serde(flatten)]
    pub finding: Finding,
}

/// A file that was not scanned, or not all of it. The message is safe to show.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListingError {
    #[error("not a `tools/list` result in JSON: {}", visible(&.0.to_string()))]
    Json(serde_json::Error),
    #[error("there is no `tools` list; give a `tools/list` result, or the response that holds one")]
    NoTools,
    #[error("this is an error response: {}", visible(.0))]
    Failed(String),
}

/// A result, or the response around one. A repeated field is an error, so no list goes unread.
#[derive(Deserialize)]
#[serde(expecting = "an object with `tools`")]
struct Listing<'a> {
    #[serde(borrow)]
    tools: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    prompts: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    resources: Option<Vec<&'a RawValue>>,
    #[serde(borrow, rename = "resourceTemplates")]
    templates: Option<Vec<&'a RawValue>>,
    instructions: Option<String>,
    result: Option<Box<Listing<'a>>>,
    error: Option<serde_json::Value>,
}

/// What a scan of a file found.
#[derive(Debug, Default)]
pub struct Report {
    pub descriptors: usize,
    pub findings: Vec<ToolFinding>,
    /// The descriptors that have no pin and were not scanned, by their place in the file, from 1.
    pub refused: Vec<(usize, DescriptorError)>,
}

/// Scans one server's descriptors: a result, a JSON-RPC response, several of either (the pages of
/// a list), or a bare array. Prompts, resources and `instructions` in the file are scanned too.
pub fn scan_listing(text: &str) -> Result<Report, ListingError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parsed = Vec::new();
    if text.trim_start().starts_with('[') {
        let tools: Vec<&RawValue> = serde_json::from_str(text).map_err(ListingError::Json)?;
        parsed.extend(tools.iter().map(|raw| Descriptor::parse(raw.get())));
    } else {
        let mut listed = false;
        for listing in serde_json::Deserializer::from_str(text).into_iter::<Listing<'_>>() {
            let mut next = Some(listing.map_err(ListingError::Json)?);
            while let Some(listing) = next {
                if let Some(error) = listing.error {
                    return Err(ListingError::Failed(error.to_string()));
                }
                let lists = [listing.tools, listing.prompts, listing.resources, listing.templates];
                listed |= lists.iter().any(Option::is_some) || listing.instructions.is_some();
                let descriptors = lists.into_iter().flatten().flatten();
                parsed.extend(descriptors.map(|raw| Descriptor::parse(raw.get())));
                parsed.extend(listing.instructions.as_deref().map(Descriptor::instructions));
                next = listing.result.map(|result| *result);
            }
        }
        if !listed {
            return Err(ListingError::NoTools);
        }
    }

    let scanner = Scanner::new(parsed.iter().flatten().filter_map(Descriptor::name));
    let mut report = Report { descriptors: parsed.len(), ..Report::default() };
    for (descriptor, place) in parsed.into_iter().zip(1..) {
        match descriptor {
            Ok(descriptor) => {
                let tool = match (descriptor.name(), descriptor.value().get("instructions")) {
                    (Some(name), _) => name.into(),
                    (None, Some(_)) => "(instructions)".into(),
                    (None, None) => format!("(descriptor {place})"),
                };
                let findings = scanner.scan(&descriptor).into_iter();
                let named = findings.map(|finding| ToolFinding { tool: tool.clone(), finding });
                report.findings.extend(named);
            }
            Err(error) => report.refused.push((place, error)),
        }
    }
    Ok(report)
}
