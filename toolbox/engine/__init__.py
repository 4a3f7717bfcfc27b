"""Training and scoring, on one process or many."""
