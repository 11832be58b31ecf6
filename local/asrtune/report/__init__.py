"""Building report.html, a single file that has no scripts and needs no network."""
