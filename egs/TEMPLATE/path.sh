# shellcheck shell=bash
# This recipe's environment, and the place for `module load` or HF_HOME. `. ./path.sh` gives it to
# your own shell too. An active environment comes before the one that wrote the recipe.
