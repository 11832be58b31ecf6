"""How well transcripts agree with their audio, and which clips to train on."""
