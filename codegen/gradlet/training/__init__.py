"""What learns, and the graphs that make it learn."""
