# shellcheck shell=bash
# Finds the licences of what the archive carries. Sourced by `pack`.

# library_licenses LIBRARY FOLDER: copies them from the package that installed it, and fails if there are none.
library_licenses() {
    local library to=$2 prefix record package
    library=$(realpath "$1")
    prefix=${library%/lib/*}
    mkdir -p "$to"
    if record=$(grep -lsF "\"${library#"$prefix"/}\"" "$prefix"/conda-meta/*.json); then
        jq -r '"\(.name) \(.version), from conda-forge: \(.license)"' "$record" >"$to/PACKAGE"
        find "$(jq -r .extracted_package_dir "$record")"/{info,share}/licenses -type f -exec cp -t "$to" {} + 2>/dev/null || true
    elif package=$(dpkg-query --search "$library" "${library#/usr}" 2>/dev/null | head -1; true) && [[ -n $package ]]; then
        package=${package%%:*}
        dpkg-query --show "$package" >"$to/PACKAGE"
        cp "/usr/share/doc/$package/copyright" "$to" || true
    elif have rpm && package=$(rpm --query --file "$library"); then
        echo "$package" >"$to/PACKAGE"
        rpm --query --licensefiles "$package" | xargs -r cp -t "$to" || true
    else
        find "$prefix" -maxdepth 1 \( -iname 'LICENSE*' -o -iname 'COPYING*' \) -exec cp -t "$to" {} +
    fi
    [[ -n $(find "$to" -type f ! -name PACKAGE) ]] || die "found no licence for $library. Install its package again."
    # Some only name a licence whose text the system keeps.
    for text in /usr/share/common-licenses/{Apache-2.0,GPL-3}; do
        if [[ -e $text ]] && grep -qrF "${text##*/}" "$to"; then cp "$text" "$to"; fi
    done
}

# crate_licenses FOLDER: lists the crates that are compiled into the workspace, and copies their licence files.
crate_licenses() {
    local to=$1 crates crate folder
    mkdir -p "$to"
    crates=$(cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
        jq -r '.packages[] | select(.source) | ["\(.name)-\(.version)", (.manifest_path | rtrimstr("/Cargo.toml")), .license] | @tsv')
    cut -f1,3 <<<"$crates" >"$to/LIST"
    while IFS=$'\t' read -r crate folder _; do
        mkdir "$to/$crate"
        (cd "$folder" && find . -maxdepth 3 -type f \( -iname 'LICEN[CS]E*' -o -iname 'COPYING*' -o -iname 'NOTICE*' \) \
            -exec cp --parents -t "$to/$crate" {} +)
    done <<<"$crates"
    find "$to" -type d -empty -delete
}
