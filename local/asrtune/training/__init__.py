"""The training loop and its parts. It uses models only through `models.base.AsrModel`."""
