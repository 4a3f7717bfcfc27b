"""Reading labels and images, and turning them into batches."""
