beam_size: 10
