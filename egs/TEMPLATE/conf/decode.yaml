# Decoding is greedy unless a beam is set.
# beam_size: 5
