"""report.html: one file, with no script and no need of a network."""
