"""TFLite and Circle files."""
