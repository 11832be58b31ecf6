"""From utterances to text, with a model of any family."""
