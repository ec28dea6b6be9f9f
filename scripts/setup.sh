# Shell functions that install tools, all but one into a folder and without root. Source this file;
# each function does nothing when its work is already done.

scripts_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

fail() {
    echo "error: $*" >&2
    exit 1
}

# find_conda: prints the first conda client on PATH, or fails.
find_conda() {
    command -v micromamba || command -v mamba || command -v conda
}

# find_python MIN_MINOR MAX_MINOR: prints a Python 3 in that range that can make environments, or fails.
find_python() {
    local name check="import ensurepip, sys; sys.exit(not $1 <= sys.version_info.minor <= $2)"
    for name in python3 $(seq -f 'python3.%g' "$1" "$2"); do
        if "$name" -c "$check" 2>/dev/null; then
            command -v "$name"
            return
        fi
    done
    return 1
}

# conda_install DIR SPEC...: installs conda-forge packages, so that their programs are in DIR/bin.
conda_install() {
    local dir=$1 spec=${*:2} client python
    [[ $(cat "$dir/.installed" 2>/dev/null) == "$spec" ]] && return
    echo "Installing $spec from conda-forge into $dir" >&2
    rm -rf "$dir"
    if client=$(find_conda); then
        "$client" create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "${@:2}" >&2
    elif python=$(find_python 10 14); then
        # py-rattler is the conda project's own installer library, and comes from PyPI.
        "$python" -m venv "$dir-installer" &&
            "$dir-installer/bin/python" -m pip install --quiet py-rattler==0.30.0 >&2 &&
            "$dir-installer/bin/python" "$scripts_dir/conda_install.py" "$dir" "${@:2}"
    else
        false
    fi || fail "could not install $spec from conda-forge." \
        "Install micromamba, mamba or conda, or Python 3.10 to 3.14 with venv (Debian: python3-venv)."
    echo "$spec" >"$dir/.installed"
}

# python_env DIR REQUIREMENTS MIN_MINOR MAX_MINOR: makes DIR/bin/python, a Python 3 in that range
# with the packages of the file REQUIREMENTS.
python_env() {
    local dir=$1 requirements=$2 python
    cmp -s "$requirements" "$dir/.installed" && "$dir/bin/python" -c '' && return
    if ! python=$(find_python "$3" "$4"); then
        conda_install "$dir-python" "python=3.$4"
        python=$dir-python/bin/python
    fi
    echo "Installing the packages of $requirements into $dir" >&2
    "$python" -m venv --clear "$dir" &&
        "$dir/bin/python" -m pip install --quiet --no-compile --requirement "$requirements" >&2 ||
        fail "could not install the packages of $requirements."
    cp "$requirements" "$dir/.installed"
}

# system_install PACKAGE...: installs Debian packages for the whole machine, through sudo if need be.
system_install() {
    local as_root=()
    (($# > 0)) || return 0
    command -v apt-get >/dev/null || fail "install these first (by their Debian names): $*"
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing $* with apt-get" >&2
    "${as_root[@]}" apt-get update --quiet >&2 &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install --quiet --yes --no-install-recommends "$@" >&2 ||
        fail "could not install $*."
}

# debian_unpack DIR PACKAGE...: unpacks Debian packages, and what the machine lacks for them, so that
# their programs are in DIR/bin. Installing them would start services, or replace a user's MySQL.
debian_unpack() {
    local dir=$1 needed=() file
    shift
    [[ $(cat "$dir/.installed" 2>/dev/null) == "$*" ]] && return
    command -v apt-get >/dev/null || fail "the tests need Debian's $*, and apt-get is not on PATH."
    echo "Unpacking Debian's $* into $dir" >&2
    rm -rf "$dir"
    mkdir -p "$dir"/{bin,debs,lists/partial,cache}
    local apt=(apt-get --quiet=2 -o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir/cache"
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update >&2 || fail "could not read Debian's package lists."
    mapfile -t needed < <("${apt[@]}" --simulate --no-install-recommends install "$@" |
        awk '$1 == "Inst" { print $2 }')
    (cd "$dir/debs" && "${apt[@]}" download "$@" "${needed[@]}" >&2) || fail "could not download $*."
    for file in "$dir"/debs/*.deb; do
        dpkg-deb --extract "$file" "$dir/root"
    done
    rm -rf "$dir"/{debs,lists,cache}
    local libraries=$dir/root/usr/lib/$(uname -m)-linux-gnu
    for file in "$dir"/root/usr/{bin,sbin}/*; do
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$file" \
            >"$dir/bin/${file##*/}"
    done
    chmod +x "$dir"/bin/*
    echo "$*" >"$dir/.installed"
}

# npm_install DIR SPEC: installs one npm package into DIR/node_modules.
npm_install() {
    local dir=$1 spec=$2
    [[ $(cat "$dir/.installed" 2>/dev/null) == "$spec" ]] && return
    echo "Installing $spec from npm into $dir" >&2
    mkdir -p "$dir"
    npm install --silent --ignore-scripts --prefix "$dir" "$spec" >&2 || fail "could not install $spec."
    echo "$spec" >"$dir/.installed"
}
