"""The machinery of experiments: their options, sets and history, and what the stages share."""
