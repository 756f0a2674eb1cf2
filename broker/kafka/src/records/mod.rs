//! Record batches, between the form in which clients send or expect them and the form that is stored. Pure.

mod inflate;
pub mod intake;
mod legacy;
pub mod outflow;
