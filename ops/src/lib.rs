//! The stylus command
