//! Lets binaries find a prebuilt RocksDB at run time. Every crate that links RocksDB uses this
//! script, because Cargo does not pass link arguments on to dependants.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
