# Whisper has a beam of 5, and other models none, unless it is set. 1 is faster and less accurate.
# beam_size: 1
