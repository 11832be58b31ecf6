"""OWSM v3.1 to v4, and OWSM-CTC, on ESPnet's own model classes."""
