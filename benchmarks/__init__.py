"""The asv suite (`suite`), and scripts that time fastkmeans beside its peers."""
