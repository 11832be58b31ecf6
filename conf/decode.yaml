# Stage 4. Whisper has a beam of 5 and the others none, unless it is set here, in --decode_config or by --set.
# beam_size: 1
