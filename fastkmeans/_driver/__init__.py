"""The algorithm in plain Python, on top of any engine."""
