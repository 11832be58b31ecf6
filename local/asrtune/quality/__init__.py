"""Scoring how well transcripts agree with their audio, and filtering the training clips."""
