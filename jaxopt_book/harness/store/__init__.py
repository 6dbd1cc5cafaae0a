"""What a race keeps on disk: results, settings, checkpoints and weights."""
