//! Into `json` columns: `j -> 'key'`, `j['key']`, `j.key` and `j -> 0` give JSON, and `->>` gives text.

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema, Result, ScalarValue, TableReference, plan_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion_sql::sqlparser::ast::BinaryOperator;
use stylus_operators::functions::json::{GET, GET_TEXT, function};

#[derive(Debug)]
pub(super) struct JsonPlanner;

impl ExprPlanner for JsonPlanner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let name = match raw.op {
            BinaryOperator::Arrow => GET,
            BinaryOperator::LongArrow => GET_TEXT,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(PlannerResult::Planned(step_into(name, raw.left, raw.right)?))
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let step = match (raw.expr.get_type(schema)?, raw.field_access) {
            (DataType::Utf8, GetFieldAccess::NamedStructField { name }) => lit(name),
            (DataType::Utf8, GetFieldAccess::ListIndex { key }) => *key,
            _ => return plan_err!("only a json value can be indexed, by a key or by a number"),
        };
        Ok(PlannerResult::Planned(step_into(GET, raw.expr, step)?))
    }

    fn plan_compound_identifier(
        &self,
        field: &arrow::datatypes::Field,
        qualifier: Option<&TableReference>,
        keys: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        if *field.data_type() != DataType::Utf8 {
            return Ok(PlannerResult::Original(Vec::new()));
        }
        let column = Expr::Column(Column::new(qualifier.cloned(), field.name()));
        Ok(PlannerResult::Planned(keys.iter().fold(column, |json, key| function(GET).call(vec![json, lit(key)]))))
    }

    fn plan_array_literal(&self, _: Vec<Expr>, _: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        plan_err!("there are no array literals; write IN (…) to test for one of several values")
    }
}

/// Refuses the steps that other dialects have, which here would always give NULL.
fn step_into(name: &'static str, json: Expr, step: Expr) -> Result<Expr> {
    match step.as_literal() {
        Some(ScalarValue::Utf8(Some(path))) if path.starts_with("$.") || path.starts_with("$[") => {
            plan_err!("'{path}' is a path; take one step at a time, as in j -> 'a' ->> 'b'")
        }
        Some(ScalarValue::Int64(Some(..0))) => plan_err!("the elements of a json array count up from 0"),
        _ => Ok(function(name).call(vec![json, step])),
    }
}
