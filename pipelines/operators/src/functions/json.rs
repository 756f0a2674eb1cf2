//! One step into a JSON value, giving JSON or text. What is absent, or is JSON's null, is NULL.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use jiter::{Jiter, JiterError, Peek};

pub const GET: &str = "json_get";
pub const GET_TEXT: &str = "json_get_text";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Get {
    name: &'static str,
    signature: Signature,
}

/// A member of an object, or an element of an array from 0.
#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(i64),
}

pub fn function(name: &'static str) -> ScalarUDF {
    let forms = [DataType::Int64, DataType::Utf8].map(|step| TypeSignature::Exact(vec![DataType::Utf8, step]));
    Get { name, signature: Signature::one_of(forms.into(), Volatility::Immutable) }.into()
}

impl ScalarUDFImpl for Get {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (documents, steps) = (args.args[0].to_array(args.number_rows)?, args.args[1].to_array(args.number_rows)?);
        let mut found = StringBuilder::new();
        for (row, document) in documents.as_string::<i32>().iter().enumerate() {
            let Some(document) = document.filter(|_| steps.is_valid(row)) else {
                found.append_null();
                continue;
            };
            let step = match steps.as_string_opt::<i32>() {
                Some(keys) => Step::Key(keys.value(row)),
                None => Step::Index(steps.as_primitive::<Int64Type>().value(row)),
            };
            let read = self.read(document, step, &mut found);
            read.map_err(|cause| exec_datafusion_err!("the value is not JSON: {}", cause.error_type))?;
        }
        Ok(ColumnarValue::Array(Arc::new(found.finish())))
    }
}

impl Get {
    fn read(&self, document: &str, step: Step<'_>, found: &mut StringBuilder) -> Result<(), JiterError> {
        let mut json = Jiter::new(document.as_bytes());
        match seek(&mut json, step)? {
            None | Some(Peek::Null) => found.append_null(),
            Some(Peek::String) if self.name == GET_TEXT => found.append_value(json.known_str()?),
            Some(value) => {
                let start = json.current_index();
                json.known_skip(value)?;
                found.append_option(document.get(start..json.current_index()));
            }
        }
        Ok(())
    }
}

/// Moves to the start of the value that `step` names.
fn seek(json: &mut Jiter<'_>, step: Step<'_>) -> Result<Option<Peek>, JiterError> {
    match (json.peek()?, step) {
        (Peek::Object, Step::Key(wanted)) => {
            let mut key = json.known_object()?;
            while key.is_some_and(|key| key != wanted) {
                json.next_skip()?;
                key = json.next_key()?;
            }
            if key.is_some() { json.peek().map(Some) } else { Ok(None) }
        }
        (Peek::Array, Step::Index(mut left @ 0..)) => {
            let mut element = json.known_array()?;
            while let Some(skipped) = element.filter(|_| left > 0) {
                json.known_skip(skipped)?;
                (element, left) = (json.array_step()?, left - 1);
            }
            Ok(element)
        }
        (other, _) => json.known_skip(other).map(|()| None),
    }
}
