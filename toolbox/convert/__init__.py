"""Foreign models on their way in, and ours on their way out."""
