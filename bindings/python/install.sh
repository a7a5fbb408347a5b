# What `test` and `bench` share.
# shellcheck shell=bash source-path=SCRIPTDIR
source ../common.sh

# The tools stay in .tools/ between runs.
venv=$root/.tools/python-package
if ! cmp -s requirements.txt "$venv/requirements.txt"; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement requirements.txt
  cp requirements.txt "$venv"
fi
PATH=$venv/bin:$PATH
