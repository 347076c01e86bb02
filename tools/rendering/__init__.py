"""Read traces into poses, and draw them as images and GIFs."""
