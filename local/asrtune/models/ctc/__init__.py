"""The CTC family: any checkpoint that AutoModelForCTC loads, with or without a CTC head."""
