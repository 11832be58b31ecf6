"""The job launcher behind Kaldi's `$cmd JOB=1:N log command` interface. Imports no torch."""
