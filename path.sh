# shellcheck shell=bash
# The environment of every stage. `. ./path.sh` gives it to your own shell too.

ASRTUNE_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)
ASRTUNE_BIN=$("$ASRTUNE_ROOT/local/setup.sh" "${ASRTUNE_EXTRAS-}") || return 1
export PATH="$ASRTUNE_BIN:$PATH"
export PYTHONPATH="$ASRTUNE_ROOT/local${PYTHONPATH:+:$PYTHONPATH}"

export PYTHONUTF8=1 PYTHONUNBUFFERED=1
export HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1 TOKENIZERS_PARALLELISM=false
export USE_HUB_KERNELS=0 # transformers would fetch native code from the hub
# glibc would hand each large tensor back to the kernel, and fault it in again in the next step.
export MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=1073741824

python3 -P -m asrtune.environment
