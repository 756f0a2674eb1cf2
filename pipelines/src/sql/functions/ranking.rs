//! The names of the functions that take `OVER`. DataFusion only plans them: `row_number` is run by our
//! own operators, and the others are known so that they can be refused with a reason.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, not_impl_err};
use datafusion_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion_expr::{PartitionEvaluator, Signature, TypeSignature, Volatility, WindowUDF, WindowUDFImpl};

pub(crate) const ROW_NUMBER: &str = "row_number";
const OTHERS: [&str; 7] = ["rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Named {
    name: &'static str,
    signature: Signature,
}

pub(super) fn all() -> impl Iterator<Item = WindowUDF> {
    let signature =
        || Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
    OTHERS.into_iter().chain([ROW_NUMBER]).map(move |name| Named { name, signature: signature() }.into())
}

impl WindowUDFImpl for Named {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        let data_type = arguments.get_input_field(0).map_or(DataType::Int64, |it| it.data_type().clone());
        Ok(Arc::new(Field::new(arguments.name(), data_type, true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        not_impl_err!("{} is not evaluated by DataFusion", self.name)
    }
}
