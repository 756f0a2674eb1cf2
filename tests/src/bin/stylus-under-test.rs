//! The `stylus` command again. Cargo builds only a package's own binaries for its tests, so this one is never stale.

fn main() {
    stylus_ops::main()
}
