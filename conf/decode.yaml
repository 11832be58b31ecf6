# Stage 4. To change a value for an experiment, use --set decode.KEY=VALUE or --decode_config.

# beam_size: 1          # by default 5 for Whisper, and 1, which is greedy, for the others
ctc_weight: 0           # of OWSM's CTC scores in the search
batch_seconds: null     # of audio in a batch; null follows the device's memory
checks: yes             # whether to decode noise and long recordings for stage 5's checks
