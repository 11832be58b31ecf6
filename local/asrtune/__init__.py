"""Fine-tune speech recognisers, and prove that they got better."""
