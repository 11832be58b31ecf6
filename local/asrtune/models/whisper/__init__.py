"""Whisper, from tiny to large-v3 and turbo, multilingual and English-only."""
