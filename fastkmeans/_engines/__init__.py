"""Engines: given centres, they relabel their rows and report the totals."""
