"""Writing a dataset, images and all, into a new folder."""
