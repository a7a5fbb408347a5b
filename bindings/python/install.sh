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

# Builds the wheel in a cargo profile, and installs it outside the checkout.
install_package() {
  MATURIN_PEP517_ARGS="--profile $1" pip install --quiet --disable-pip-version-check \
    --no-build-isolation --target "$outside/site" .
  export PYTHONPATH=$outside/site
}
