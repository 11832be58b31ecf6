#!/usr/bin/env bash
# Fine-tune a speech recogniser, and prove that it got better.
#
#   ./run.sh                            set up, and run the demo
#   ./run.sh --data my.csv --lang sv    your own corpus
#   ./run.sh --stage 3 --stop_stage 5   continue the experiment last prepared
#
# Stages: 1 prepare, 2 stats, 3 train, 4 decode, 5 score, 6 export.
# shellcheck disable=SC2034  # local/parse_options.sh reads the variables, and their comments
set -euo pipefail

stage=1          # first stage to run
stop_stage=6     # last stage to run; 0 only sets up

data=            # a table, a folder or hf:NAME, in any form of docs/data.md; repeats
train_data=      # or the splits one by one; those not given are taken from training
valid_data=      # validation set, which chooses the checkpoint
test_data=       # test set; repeat for several
lang=            # ISO 639-1 or 639-3 code; write --data de=PATH for a corpus in another
encoding=        # of the tables, if not UTF-8 or UTF-16
audio_column=    # name or number of the column of audio, where there is a doubt
text_column=     # likewise for the transcripts
text_ctc_column= # likewise for the text of OWSM's CTC branch, if it has its own
tier=            # of ELAN or Praat files: the transcript's, where there is a doubt; repeats
split_seed=      # draws another split; default 0
max_train_clips= # for a trial run, train on a sample of this size
max_eval_clips=  # likewise for the validation set and each test set

model=           # hub name or folder; default openai/whisper-small
method=          # lora or full; default lora, but full for a new CTC vocabulary
train_config=    # YAML laid over the method's preset in conf/
decode_config=   # YAML laid over conf/decode.yaml
set=             # key=value laid over both, as in epochs=3 or beam_size=5; repeats
normaliser=      # for scoring: basic (default), asrtune-1 or whisper_english
export=          # any of hub,lora,ctranslate2,ggml, or all or none; default all that fit but ggml
export_clips=    # validation clips that check each export; default 32

tag=             # the experiment's name; default MODEL_METHOD_LANG
workdir=         # where data/, dump/ and exp/ go; default the current folder
recipe=          # a folder with its own local/data.sh and conf/recipe.yaml
nj=              # parallel jobs; default one for each GPU, or each core up to 16
ngpu=            # GPUs on each node; default those of this machine
num_nodes=       # to train on; default 1
cmd_backend=     # local, slurm, sge or pbs; overrides the one in cmd.sh

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
. "$root/local/die.sh"
. "$root/local/parse_options.sh"
ASRTUNE_ROOT=$root
[[ -f $recipe/cmd.sh && -n $recipe ]] && cmd_sh=$recipe/cmd.sh || cmd_sh=$root/cmd.sh
# shellcheck source=cmd.sh
. "$cmd_sh"
. "$root/path.sh"
((stop_stage > 0)) || exit 0
. "$root/local/stages.sh"

open_experiment configure
((!fetches)) || add_stage 1 fetch "python3 -P -m asrtune.jobs" # here, where the network is
add_stage 1 prepare "$train_cmd"
((!scorers)) || add_stage 2 quality "$decode_cmd --gpu $((ngpu > 0))"
add_stage 2 stats   "$train_cmd"
add_stage 3 train   "$cuda_cmd --gpu $ngpu $nodes_option"
add_stage 4 decode  "$decode_cmd --gpu $((ngpu > 0))"
add_stage 5 score   "$train_cmd"
add_stage 6 export  "$decode_cmd"
run_stages
