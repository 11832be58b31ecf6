"""What Whisper and OWSM share: a window of fixed length, and a decoder that writes its text."""
