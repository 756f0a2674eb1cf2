//! The `stylus` command again. Cargo builds only a package's own binaries for its tests, so this one is never stale.

use std::process::ExitCode;

fn main() -> ExitCode {
    stylus_ops::main()
}
