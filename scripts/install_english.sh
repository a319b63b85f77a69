#!/bin/sh
# Install spaCy's English pipelines for the given Python: from spaCy's releases on GitHub or, where that is
# out of reach, from conda-forge.
set -eu
python=$1
for name in en_core_web_sm en_core_web_md; do
    "$python" -m pip show --quiet "$name" 2>/dev/null && continue
    "$python" -m spacy download "$name" >/dev/null 2>&1 && continue
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Cannot fetch $name: 'python -m spacy download $name' failed, and there is no conda." >&2
        exit 1
    }
    scratch=$(mktemp -d)
    "$conda" create --quiet --yes --prefix "$scratch/env" --no-deps --override-channels --channel conda-forge \
        "spacy-model-$name=3.8" >/dev/null
    packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    find "$scratch/env" -type d -name "$name*" -prune -exec cp -R {} "$packages" \;
    rm -r "$scratch"
    "$python" -m pip show --quiet "$name"
done
