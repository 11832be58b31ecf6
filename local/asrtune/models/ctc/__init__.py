"""Every checkpoint that transformers' AutoModelForCTC loads, with a head or without."""
