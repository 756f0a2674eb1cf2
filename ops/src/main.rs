//! The `stylus` binary.

fn main() -> std::process::ExitCode {
    stylus_ops::main()
}
