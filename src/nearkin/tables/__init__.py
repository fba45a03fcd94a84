"""Models for raw data frames: column kinds, encoding, selection and explanations."""
