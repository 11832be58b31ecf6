"""Turn a subtitle file into timed transcripts, using `parse`, then `words`, then `timing`."""
