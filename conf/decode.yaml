# Stage 4. Decoding is greedy unless a beam is set here, in --decode_config or by --set.
# beam_size: 5
