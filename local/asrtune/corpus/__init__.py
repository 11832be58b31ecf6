"""Read users' corpora and write them as Kaldi data folders. Nothing here imports torch."""
