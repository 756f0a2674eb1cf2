//! `make demo`: runs an example pipeline on generated traffic, kills a node, and checks the answer.

mod live;
mod screen;
mod status;
mod trending;

use std::process::ExitCode;

/// Every failure here ends the demo with its message.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    match trending::show() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("demo: {error}");
            ExitCode::FAILURE
        }
    }
}
