# Laid over the preset for the model and the method. What is left out follows the corpus.
# epochs: 5
# lr: 5.0e-4
