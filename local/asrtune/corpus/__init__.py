"""Users' corpora in, Kaldi data folders out. Imports no torch."""
