"""Fine-tune speech recognisers, and prove that they got better."""

__version__ = "0.1.0"
