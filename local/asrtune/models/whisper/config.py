"""The keys of `model_conf` for Whisper."""

from asrtune.config import Section, Share


class Settings(Section):
    lang_token: str | None = None
    dropout: Share = 0
    attention_dropout: Share = 0
    activation_dropout: Share = 0
