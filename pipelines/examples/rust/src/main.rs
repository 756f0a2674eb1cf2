//! The `stylus` command, with the examples' processors.

fn main() {
    stylus_ops::main_with(stylus_examples::registry())
}
