#!/bin/sh
# Spark's GPU discovery script. It prints the GPUs that nvidia-smi sees, such as
# {"name": "gpu", "addresses": ["0", "1"]}
set -eu

indices=$(nvidia-smi --query-gpu=index --format=csv,noheader)
addresses=$(printf '%s\n' "$indices" | sed -n 's/^ *\([0-9][0-9]*\) *$/"\1"/p' | paste -s -d , -)
printf '{"name": "gpu", "addresses": [%s]}\n' "$addresses"
