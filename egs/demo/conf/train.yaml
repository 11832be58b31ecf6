epochs: 3  # a few minutes on two cores
