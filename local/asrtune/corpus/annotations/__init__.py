"""From a linguist's or an archive's annotation file to who said what, and when.

`parse` gives the tiers of a file, `tiers` chooses those that are the transcript, and `words`
takes the transcribers' marks out of their text.
"""
