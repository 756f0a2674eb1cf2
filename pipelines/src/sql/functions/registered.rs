//! A user's Rust functions, as DataFusion calls them.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use stylus_typed::plan::Function;

/// Its name is all that tells it from another.
struct Registered {
    name: String,
    signature: Signature,
    function: Function,
}

pub(super) fn function(name: &str, function: &Function) -> ScalarUDF {
    let arguments = function.arguments.iter().map(|kind| kind.data_type()).collect();
    let signature = Signature::exact(arguments, Volatility::Immutable);
    Registered { name: name.into(), signature, function: function.clone() }.into()
}

impl ScalarUDFImpl for Registered {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.function.result.data_type())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = args.args.iter().map(|it| it.to_array(args.number_rows)).collect::<Result<Vec<_>>>()?;
        let values = self.function.call(&columns, args.number_rows);
        values.map(ColumnarValue::Array).map_err(|error| exec_datafusion_err!("{}: {error}", self.name))
    }
}

impl std::fmt::Debug for Registered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Registered {}

impl Hash for Registered {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
