# launch PACKAGE [ARGUMENTS]: runs a Python package of this folder. The pinned packages of
# requirements.txt are installed under the work folder on first use.
launch() {
    local package=$1 benches work previous='' argument
    shift
    benches=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
    source "$benches/../scripts/setup.sh"

    work=$(dirname "$benches")/target/bench
    for argument in "$@"; do
        [[ $previous == --work ]] && work=$argument
        [[ $argument == --work=* ]] && work=${argument#--work=}
        previous=$argument
    done
    mkdir -p "$work"
    work=$(cd "$work" && pwd)

    # Databend's package needs Python 3.12.
    python_env "$work/python" "$benches/requirements.txt" 12 12
    PYTHONPATH=$benches exec "$work/python/bin/python" -P -m "$package" "$@" --work "$work"
}
