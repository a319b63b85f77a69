#!/bin/sh
# Run the tests at one end of the supported range, in an environment of its own. Needs uv.
#
#     sh scripts/check_versions.sh oldest|newest [PYTEST ARGUMENTS]
#
# oldest: Python 3.11 and each minimum in setup.cfg. newest: Python 3.13 and the latest releases.
set -eu
cd "$(dirname "$0")/.."
case ${1:-} in
oldest) python=3.11 resolution=lowest-direct ;;
newest) python=3.13 resolution=highest ;;
*) echo "Usage: sh $0 oldest|newest [PYTEST ARGUMENTS]" >&2 && exit 2 ;;
esac
environment=${ENVIRONMENTS:-runs/environments}/$1
shift
uv venv --quiet --clear --seed --python "$python" "$environment"
# The development tools have no minimums, so only the package's own requirements are resolved this way.
uv pip compile --quiet setup.cfg --extra s3 --python "$environment" --resolution "$resolution" \
    >"$environment/versions.txt"
uv pip install --quiet --python "$environment" --constraint "$environment/versions.txt" --editable '.[dev]'
sh scripts/install_english.sh "$environment/bin/python"
"$environment/bin/python" -m pytest "$@"
