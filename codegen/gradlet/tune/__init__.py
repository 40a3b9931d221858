"""`gradlet tune`: simulates new users from a data set, to choose how a model should learn."""
