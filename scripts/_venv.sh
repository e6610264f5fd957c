# Sourced by the other scripts: `use_venv EXTRAS` makes .venv if need be, and installs the project with those extras.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
    local stamp="$root/.venv/installed-$1"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing branchwise[$1] into .venv ..." >&2
        [ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python$(<"$root/.python-version")}" -m venv "$root/.venv"
        "$root/.venv/bin/python" -m pip install --quiet --editable "$root[$1]" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$root/.venv/bin:$PATH"
    unset PYTHONDONTWRITEBYTECODE  # or every worker would compile the source again
}
