"""Code shared by Whisper and OWSM, which have a fixed-length input and an attention decoder."""
