//! The `stylus` binary.

fn main() {
    stylus_ops::main()
}
