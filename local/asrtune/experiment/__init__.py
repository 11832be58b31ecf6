"""Experiments: their options, data sets and training history, and code that the stages share."""
