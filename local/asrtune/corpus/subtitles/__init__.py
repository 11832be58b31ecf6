"""From a subtitle file to what is said, and when: `parse`, then `words`, then `timing`."""
