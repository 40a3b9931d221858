"""What persists: the output folder, its manifest, and the records that hold checkpoints and replay memories."""
