"""The launcher behind `$cmd JOB=1:N log command`, with Kaldi's contract. Imports no torch."""
