"""Extract speakers, words and times from ELAN, Praat, CHAT and STM annotation files.

`parse` reads the tiers of a file. `tiers` chooses those that are the transcript, and removes the
transcribers' marks from their text.
"""
