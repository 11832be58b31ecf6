"""The one training loop. It knows models only through `models.recogniser.Recogniser`."""
