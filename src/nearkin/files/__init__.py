"""Files: tables as people save them, and saved models."""
