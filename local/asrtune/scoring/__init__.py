"""Text normalisation, error counts and reports. Imports no torch."""
